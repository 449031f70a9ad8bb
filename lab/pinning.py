"""The agent's device plugin on a simulated node: the real identification, without the sockets."""

from collections.abc import Collection, Sequence

from agent.plugin.identify import (
    AllocationError,
    BoundPod,
    ContainerKey,
    ListedPod,
    cards_for,
    find_candidates,
)
from agent.pods import NodePod
from lab.admission import check_replica_count, plugin_refusal
from lab.hardware import NodeSpec
from lab.pod import SimulatedPod


def allocate(
    pod: SimulatedPod, others: Sequence[SimulatedPod], spec: NodeSpec, unhealthy_ids: Collection[str]
) -> dict[str, list[str]]:
    """Return the UUIDs that each of a pod's lasting containers gets for gpupack.io/gpu.

    There is one call for each container, and it names no pod, as with a real kubelet. Raises RefusedError.
    """
    bound = {each.uid: BoundPod.of(NodePod.model_validate(each.manifest)) for each in (*others, pod)}
    listed = [ListedPod(each.namespace, each.name, frozenset(each.pinned)) for each in others]
    answered: set[ContainerKey] = {(each.uid, c.name) for each in others for c in bound[each.uid].containers}
    healthy = {d.uuid: d for d in spec.devices() if not d.parent and set(d.ids).difference(unhealthy_ids)}
    given: dict[str, list[str]] = {}
    for container in bound[pod.uid].containers:
        own = ListedPod(pod.namespace, pod.name, frozenset(given))
        candidates = find_candidates(container.cards, [*listed, own], bound.values(), answered)
        try:
            cards = cards_for(candidates)
        except AllocationError as refusal:
            raise plugin_refusal(str(refusal), "FailedPrecondition") from None
        if not healthy.keys() >= set(cards):
            raise plugin_refusal(
                f"the GPU device plugin does not offer {' and '.join(cards)} as healthy", "FailedPrecondition"
            )
        check_replica_count(healthy[cards[0]].resource, len(cards), spec)
        answered.add(candidates[0].key)
        if container.long_running:
            given[container.name] = list(cards)
    return given
