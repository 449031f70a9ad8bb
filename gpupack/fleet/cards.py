"""Finds one card by the names that an operator gives, and marks it on its Node."""

from dataclasses import dataclass
from pathlib import Path

from cluster import names
from cluster.errors import GpupackError
from cluster.hardware import cordoned_cards
from cluster.objects import Node
from extender.ledger.pod import PodInfo
from gpupack.survey.client import Client
from gpupack.survey.read import take_survey
from gpupack.survey.survey import NODES, REPORTS, Survey
from gpupack.survey.words import some


@dataclass(frozen=True)
class NamedCard:
    node: str
    uuid: str
    index: int | None  # None for a cordoned card that the node no longer has

    def __str__(self) -> str:
        return (
            f"{self.uuid} of {self.node}"
            if self.index is None
            else f"card {self.index} ({self.uuid}) of {self.node}"
        )


def require_gpu_nodes(survey: Survey, nodes: list[str]) -> None:
    """Raise GpupackError, with those that there are, if a name is no GPU node's."""
    survey.gaps.require(NODES)
    known = [node.metadata.name for node in survey.gpu_nodes]
    if unknown := [node for node in nodes if node not in known]:
        raise GpupackError(
            f"there is no GPU node {unknown[0]}. The GPU nodes are: {some(known, 30) or 'none'}"
        )


def find_card(survey: Survey, node: str, wanted: str) -> NamedCard:
    """Return the card with this UUID or index. A MIG slice's UUID stands for its card."""
    require_gpu_nodes(survey, [node])
    survey.gaps.require(REPORTS)
    known = {uuid.lower(): NamedCard(node, uuid, None) for uuid in cordoned_cards(survey.nodes[node])}
    for device in survey.reports[node].devices if node in survey.reports else ():
        card = NamedCard(node, device.parent or device.uuid, device.index)
        known |= dict.fromkeys((card.uuid.lower(), device.uuid.lower(), str(card.index)), card)
    if found := known.get(wanted.strip().lower()):
        return found
    cards = some((f"{card.index} ({card.uuid})" for card in known.values() if card.index is not None), 30)
    raise GpupackError(
        f"{node} has no card {wanted}. " + (f"It has: {cards}" if cards else "Its agent has reported none")
    )


async def mark(client: Client, card: NamedCard, reason: str | None) -> None:
    """Cordon a card for this reason or, with None, uncordon it."""
    await client.patch(
        Node.path(card.node), {"metadata": {"annotations": {names.CORDON_PREFIX + card.uuid: reason}}}
    )


async def find_and_mark(
    client: Client, config: Path | None, node: str, card: str, reason: str | None
) -> NamedCard:
    """Read the cluster, `mark` the card with this UUID or index, and return it."""
    found = find_card(await take_survey(client, config, client.credentials.namespace), node, card)
    await mark(client, found, reason)
    return found


def pods_on(survey: Survey, card: NamedCard) -> list[PodInfo]:
    views = (view for view in survey.cards_on(card.node) if card.uuid in (view.card.uuid, view.device.parent))
    pods: dict[str, PodInfo] = {}
    for view in views:
        claimants = filter(
            None, (survey.ledger.bound(use.uid) for use in view.device.pods if view.card.claimed)
        )
        pods |= {
            pod.uid: pod
            for pod in (*(each.pod for each in view.card.charges), *claimants)
            if not pod.is_holder
        }
    return list(pods.values())
