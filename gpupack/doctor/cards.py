"""Checks of one node's cards: their health, and their page of the ledger."""

from collections.abc import Iterator

from extender.ledger._state import NodeState
from gpupack.doctor.result import Finding, fault, note, warning
from gpupack.survey.survey import Survey, key_of
from gpupack.survey.words import sentence, size

_NOTABLE_STRAY_MIB = 512


def check_health(node: str, survey: Survey) -> Iterator[Finding]:
    unhealthy = [seat for seat in survey.seats(node) if not seat.card.healthy]
    for seat in unhealthy:
        problem = f": {seat.device.problem}" if seat.device.problem else ""
        message = sentence(f"{seat.name.capitalize()} ({seat.card.uuid}) is unhealthy{problem}")
        yield fault("unhealthy", message, "Drain the node and reboot it. docs/agent.md has the other ways.")
    for resource, offer in survey.ledger.states[node].host.offers.items():
        if not unhealthy and (withdrawn := offer.capacity - offer.allocatable) > 0:
            message = f"The device plugin has withdrawn {withdrawn} of its {offer.capacity} {resource}."
            yield warning("withdrawn", message, "Look for an Xid in its log. A restart offers them again.")


def check_books(node: str, survey: Survey) -> Iterator[Finding]:
    state = survey.ledger.states[node]
    for seat in survey.seats(node):
        card, which = seat.card, seat.name.capitalize()
        if card.memory and card.free < 0 and card.replicas + len(card.pinned) > 1:
            message = f"{which} is overbooked by {size(-card.free)}, so its pods may run out of memory."
            remedy = "See which use more than they asked for."
            yield warning("overbooked", message, remedy, f"gpupack top -A {node}")
        if state.stale:
            continue
        if (stray := seat.stray_mib or 0) >= _NOTABLE_STRAY_MIB:
            message = f"{which} has {size(stray)} in use that belongs to no pod, and so is not free."
            yield note("stray", message, "nvidia-smi on the node names the process.")
        if (taken := sum(use.used_mib or 0 for use in seat.guests)) >= _NOTABLE_STRAY_MIB:
            message = f"{which} has {size(taken)} in use by pods that were not given it, and so is not free."
            finding = note("unrequested", message, "Most often their image sets NVIDIA_VISIBLE_DEVICES=all.")
            finding.pods = [f"{use.namespace}/{use.name}" for use in seat.guests]
            yield finding
    if state.unheld and not state.stale:
        yield _unheld(state, survey)


def _unheld(state: NodeState, survey: Survey) -> Finding:
    charges = (charge for card in state.cards if card.uuid in state.unheld for charge in card.charges)
    if pods := [charge.pod for charge in charges if charge.replicas and not charge.pod.is_holder]:
        message = "A card with pinned pods lost its holder, and the device plugin gave it to another pod."
        finding = fault("contested", message, "Delete that pod, or the fractions, to have them placed again.")
    else:
        pods = [pod for pod in survey.ledger.pods(state.name) if pod.card in state.unheld]
        message = "A card with pinned pods has no holder, so the device plugin could give it to another pod."
        remedy = "gpupack takes it back within seconds. If it can't, the node's Events say why."
        finding = fault("holder-lost", message, remedy, f"kubectl describe node {state.name}")
    return finding.model_copy(update={"pods": sorted(map(key_of, pods))})
