"""What `capacity` shows, which is also its JSON. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from pydantic import Field

from cluster.objects import Model
from gpupack.fleet.fit import count_fitting
from gpupack.fleet.needed import cards_needed
from gpupack.fleet.read import Fleet
from gpupack.fleet.spare import Repacking, evacuate, repack
from gpupack.fleet.trial import Placed, Trial
from gpupack.survey.client import Gap
from gpupack.survey.objects import Pod
from gpupack.survey.screen import Cell, Screen
from gpupack.survey.survey import Survey, key_of
from gpupack.survey.words import count, some


class ModelCapacity(Model):
    """The cards of one model. A MIG slice counts as a card."""

    model: str
    cards: int = 0
    in_use: int = 0
    needed: int = 0
    unusable: int = 0  # unhealthy or cordoned
    spare_nodes: list[str] = Field(default_factory=list)


class Move(Model):
    pod: str
    source: str = Field(alias="from")
    to: str


class Capacity(Model):
    models: list[ModelCapacity]
    spare_nodes: list[str]  # they could all go together
    kept_nodes: dict[str, str]  # by node: a pod that can't be moved, and why
    moves: list[Move] = Field(default_factory=list)  # with --without: the pods that find another node
    would_wait: list[str] = Field(default_factory=list)  # and those that don't
    would_end: list[str] = Field(default_factory=list)  # and those that nothing would replace, with why
    fit: int | None = None
    limited_by: dict[str, int] = Field(default_factory=dict)  # why no more fit: nodes, by reason
    notes: list[str]  # what couldn't be known
    unchecked: list[Gap]
    supposes: Literal["", "sizes", "nodes"] = Field(default="", exclude=True)  # what differs from today


def capacity_of(
    fleet: Fleet, without: list[str], sizes: Mapping[tuple[str, str], int], pod: Pod | None = None
) -> Capacity:
    """Return the capacity with these sizes in MiB and without these nodes, and the room for `pod`."""
    survey = fleet.survey
    trial = Trial(fleet)
    trial.resize(sizes)
    ending, doubts, needed = _ending_on(trial, without), _doubts_on(trial, without), cards_needed(trial)
    moved, waiting = evacuate(trial, without)
    repacking = repack(trial, {place.node for _, place in moved}) if not waiting else Repacking()
    fit, limits = _room_for(pod, fleet, without, sizes) if pod else (None, {})
    return Capacity(
        models=_by_model(survey, without, needed, repacking),
        spare_nodes=sorted(repacking.emptied),
        kept_nodes=repacking.kept,
        moves=moves_of(moved),
        would_wait=sorted(map(key_of, waiting)),
        would_end=ending,
        fit=fit,
        limited_by=limits,
        notes=[*doubts, *_notes(survey, pod)],
        unchecked=survey.gaps.all(),
        supposes="nodes" if without else "sizes" if sizes else "",
    )


def _ending_on(trial: Trial, nodes: list[str]) -> list[str]:
    """Return the pods that would end with these nodes, each as `namespace/name: why`."""
    mobility = trial.mobility
    lost = (pod for node in nodes for pod in trial.guests(node) if not mobility.comes_back(pod))
    borrowers = (pod for node in nodes for pod in trial.ledger.pods(node) if pod.request.borrows)
    return [
        *(f"{key_of(pod)}: {mobility.why_it_stays(pod)}" for pod in lost),
        *(f"{key_of(pod)}: it borrows" for pod in borrowers),
    ]


def _doubts_on(trial: Trial, nodes: list[str]) -> list[str]:
    """Return a note for each reason why pods of these nodes that would come back may not be moved."""
    pods: dict[str, list[str]] = defaultdict(list)
    for pod in (pod for node in nodes for pod in trial.guests(node)):
        if trial.mobility.comes_back(pod) and (why := trial.mobility.why_it_stays(pod)):
            pods[why].append(key_of(pod))
    return [f"gpupack would not move {some(keys)}: {why}." for why, keys in pods.items()]


def _room_for(
    pod: Pod, fleet: Fleet, without: list[str], sizes: Mapping[tuple[str, str], int]
) -> tuple[int, dict[str, int]]:
    """Return `count_fitting`'s answer on a trial of its own, from which no spare node has been emptied."""
    trial = Trial(fleet)
    trial.resize(sizes)
    evacuate(trial, without)
    return count_fitting(trial, pod)


def moves_of(placed: Placed) -> list[Move]:
    return [Move(pod=key_of(pod), source=pod.node, to=place.node) for pod, place in placed]


def _by_model(
    survey: Survey, without: list[str], needed: Counter[str], repacking: Repacking
) -> list[ModelCapacity]:
    models: dict[str, ModelCapacity] = defaultdict(lambda: ModelCapacity(model=""))
    for node in (node.metadata.name for node in survey.gpu_nodes):
        for view in survey.cards_on(node):
            found = models[view.card.model]
            found.cards += node not in without
            found.in_use += view.in_use
            found.unusable += node not in without and not view.card.usable
            if node in repacking.emptied and node not in found.spare_nodes:
                found.spare_nodes.append(node)
    for model, found in models.items():
        found.model, found.needed = model, min(needed[model], found.in_use)
    return [models[model] for model in sorted(models)]


def _notes(survey: Survey, pod: Pod | None) -> Iterator[str]:
    if stale := [name for name, state in sorted(survey.ledger.states.items()) if state.pools and state.stale]:
        yield (
            f"There are no fresh readings of {some(stale)}. Which card each pod has there and "
            f"what it uses are "
            "unknown, so the figures rest on requests and labels."
        )
    if unseen := [
        n.metadata.name for n in survey.gpu_nodes if not survey.ledger.states[n.metadata.name].pools
    ]:
        yield (
            f"Not counted: {some(unseen)}, where no device plugin offers the cards, and no agent lists them."
        )
    if waiting := sum(each.waiting for each in survey.gpu_pods):
        yield f"Not counted: {count(waiting, 'waiting pod')}."
    if pod and (unchecked := pod.spec.other_filters):
        yield f"gpupack can't check the pod's {some(unchecked)}, so fewer may fit."


def render(capacity: Capacity, screen: Screen) -> None:
    rows: list[list[Cell]] = [["MODEL", "CARDS", "IN USE", "NEEDED", "UNUSABLE", "NODES THAT COULD GO"]]
    for each in capacity.models:
        figures = map(str, (each.cards, each.in_use, each.needed, each.unusable))
        spare = f"{len(each.spare_nodes)}: {some(each.spare_nodes)}" if each.spare_nodes else "0"
        rows.append([each.model or "unknown", *figures, spare])
    screen.table(rows, right=range(1, 5))
    screen.gap()
    if capacity.spare_nodes and not capacity.supposes:
        screen.remedy("To see the moves that empty them:", "gpupack compact", 0)
    elif capacity.spare_nodes and capacity.supposes == "sizes":
        screen.remedy("Apply these sizes, and then gpupack compact empties them:", "gpupack rightsize -A", 0)
    render_moves(capacity.moves, screen)
    lists = {
        "Would wait": capacity.would_wait,
        "Would end": capacity.would_end,
        "Nodes kept by one pod": [f"{node}, by {why}" for node, why in capacity.kept_nodes.items()],
    }
    for heading, lines in lists.items():
        if lines:
            screen.heading(heading)
            for line in lines[:20]:
                screen.prose(line, lead="  ")
            if len(lines) > 20:
                screen.prose(f"and {len(lines) - 20} more, which -o json lists", lead="  ")
    if capacity.fit is not None:
        screen.heading(f"{count(capacity.fit, 'more pod')} would be placed. After that:")
        for reason, nodes in capacity.limited_by.items():
            screen.prose(f"{nodes} {reason}", lead="  ")
    for note in capacity.notes:
        screen.gap()
        screen.prose(note, "yellow")
    screen.unchecked(capacity.unchecked)


def render_moves(moves: list[Move], screen: Screen) -> None:
    if moves:
        screen.gap()
        screen.table([["POD", "FROM", "FITS ON"], *([move.pod, move.source, move.to] for move in moves)])
