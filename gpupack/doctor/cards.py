"""Checks of one node's cards: their health, and their memory."""

import shlex
from collections.abc import Iterator

from cluster.hardware import cordoned_cards
from extender.ledger.state import NodeState
from gpupack.doctor.result import Finding, fault, note, warning
from gpupack.survey.survey import Survey, key_of
from gpupack.survey.words import sentence, size

_NOTABLE_STRAY_MIB = 512


def check_health(node: str, survey: Survey) -> Iterator[Finding]:
    unhealthy = [view for view in survey.cards_on(node) if not view.card.healthy]
    for view in unhealthy:
        problem = f": {view.device.problem}" if view.device.problem else ""
        message = sentence(f"{view.name.capitalize()} ({view.card.uuid}) is unhealthy{problem}")
        remedy = "Move its pods, and reset the card or reboot the node. The node's other cards work on."
        yield fault(
            "unhealthy", message, remedy, shlex.join(("gpupack", "drain", node, "--card", view.card.uuid))
        )
    for uuid, why in cordoned_cards(survey.nodes[node]).items():
        command = shlex.join(("gpupack", "uncordon", node, "--card", uuid))
        yield note(
            "card-cordoned", sentence(f"{uuid} is cordoned: {why}"), "Once it is fit for work:", command
        )
    for resource, offer in survey.ledger.states[node].host.offers.items():
        if not unhealthy and (withdrawn := offer.capacity - offer.allocatable) > 0:
            message = f"The device plugin has withdrawn {withdrawn} of its {offer.capacity} {resource}."
            yield warning("withdrawn", message, "Look for an Xid in its log. A restart offers them again.")


def check_books(node: str, survey: Survey) -> Iterator[Finding]:
    state = survey.ledger.states[node]
    for view in survey.cards_on(node):
        card, which = view.card, view.name.capitalize()
        see_top = f"gpupack top -A {node}"
        if card.overbooked:
            message = f"{which} is overbooked: its pods ask for {size(card.declared)} of {size(card.memory)}."
            yield warning("overbooked", message, "Delete one of its pods, to have it placed again.", see_top)
        elif (free := view.free_mib or 0) < 0:
            message = f"{which} is over-committed by {size(-free)}, so its pods may run out of memory."
            yield warning("over-committed", message, "See what uses more than it asked for.", see_top)
        if state.stale:
            continue
        if (stray := view.device.stray_mib or 0) >= _NOTABLE_STRAY_MIB:
            message = f"{which} has {size(stray)} in use outside any pod, which is not free."
            yield note("stray", message, "nvidia-smi on the node names the process.")
        if (taken := sum(use.used_mib or 0 for use in view.uncounted_pods)) >= _NOTABLE_STRAY_MIB:
            message = f"{which} has {size(taken)} in use by pods that were not given it, and so is not free."
            finding = note("unrequested", message, "They are privileged, or have NVIDIA_VISIBLE_DEVICES=all.")
            finding.pods = [f"{use.namespace}/{use.name}" for use in view.uncounted_pods]
            yield finding
    if state.unheld and not state.stale:
        yield _unheld(state, survey)


def _unheld(state: NodeState, survey: Survey) -> Finding:
    charges = (charge for card in state.cards if state.is_contested(card) for charge in card.charges)
    if pods := [charge.pod for charge in charges if charge.replicas and not charge.pod.is_holder]:
        message = "A card with pinned pods lost its holder, and the device plugin gave it to another pod."
        finding = fault("contested", message, "Delete that pod, or the fractions, to have them placed again.")
    else:
        pods = [pod for pod in survey.ledger.pods(state.name) if state.unheld.intersection(pod.cards)]
        message = "A card with pinned pods has no holder, so the device plugin could give it to another pod."
        remedy = "gpupack takes it back within seconds. If it can't, the node's Events say why."
        finding = fault("holder-lost", message, remedy, f"kubectl describe node {state.name}")
    return finding.model_copy(update={"pods": sorted(map(key_of, pods))})
