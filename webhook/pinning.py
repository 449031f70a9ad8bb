"""Which pods request gpupack.io/gpu, so that the extender chooses their cards. Pure.

Only a pod with a size is pinned, and only if it loses nothing by that: `cluster/unpinned.py` lists the ways
in which it could. One that isn't pinned is placed as safely, only less tightly.
"""

from cluster import names
from cluster.objects import Container
from cluster.policy import Policy, Sharing
from cluster.quantity import to_number
from cluster.request import amount
from cluster.unpinned import Unpinned
from webhook import fraction, kueue, steering
from webhook.context import Context
from webhook.demand import Demand
from webhook.inventory import Supply
from webhook.shapes import Template

_SHARED: tuple[Sharing, ...] = ("time-slicing", "mps")


def why_unpinned(pod: Template, demand: Demand | None, policy: Policy, context: Context) -> Unpinned | None:
    """Return why the pod is left to the stock device plugin, or None if it is to be pinned."""
    settings = context.settings
    if settings.pinning == "none":
        return Unpinned.OFF
    if demand and context.inventory.needs_pinning and _could_be_pinned(pod, demand, policy, context):
        return None  # it could run in no other way, so it has nothing to lose
    if not (policy.sized or policy.auto):
        return Unpinned.NO_SIZE
    if demand is None:
        return Unpinned.MIXED
    plain_init = [
        path for path, each in pod.containers() if "initContainers" in path and not each.restart_policy
    ]
    tests = {
        Unpinned.OWN_DEVICE: has_own_device(demand, policy),
        Unpinned.NOT_OURS: steering.bypass(pod.spec, settings),
        Unpinned.SEPARATE: demand.separate,
        Unpinned.KUEUE: kueue.counts_pod(pod),
        Unpinned.AUTOSCALER: context.inventory.autoscaled and settings.autoscaler.placeholders == "none",
        Unpinned.INIT_CONTAINER: not demand.is_fraction and any(path in demand.counts for path in plain_init),
    }
    found = next((reason for reason, applies in tests.items() if applies), None)
    return found or context.reads_stock_name or _by_nodes(pod, demand, policy, context)


def has_own_device(demand: Demand, policy: Policy) -> bool:
    """Return whether the pod asks for a MIG slice or an unshared card."""
    return demand.resource.startswith(names.MIG_PREFIX) or not any(map(policy.allows_sharing, _SHARED))


def _could_be_pinned(pod: Template, demand: Demand, policy: Policy, context: Context) -> bool:
    would_share = policy.sized and has_own_device(demand, policy)
    is_ours = not steering.bypass(pod.spec, context.settings)
    return (
        (demand.is_fraction or demand.resource == names.GPU)
        and is_ours
        and not (demand.separate or would_share)
    )


def _by_nodes(pod: Template, demand: Demand, policy: Policy, context: Context) -> Unpinned | None:
    inventory = context.inventory
    shares_any_card = policy.sized and (
        demand.is_fraction or policy.fraction is not None or not demand.several
    )
    if not inventory.has_gpus:
        if not shares_any_card:
            return Unpinned.NO_GPU_NODE if policy.sized else Unpinned.NO_HISTORY
        waits_for_a_node = demand.is_fraction or inventory.autoscaled or not inventory.complete
        return None if waits_for_a_node else Unpinned.NO_GPU_NODE
    supplies = _nearest(pod, demand, policy, context)
    if not shares_any_card and any(each.offer.sharing not in _SHARED for each in supplies):
        return Unpinned.WHOLE_CARDS if policy.sized else Unpinned.NO_HISTORY
    serving = [each for each in supplies if each.has_agent and _holds(each, demand)]
    if not serving:
        return Unpinned.NO_AGENT
    if _has_whole_cpus(pod, demand) and any(each.offer.static_cpus is not False for each in serving):
        return Unpinned.NUMA
    if all(each.offer.exclusive for each in serving):
        return Unpinned.EXCLUSIVE
    # A pod that named its resource must keep every node that it had.
    lost = [each for each in supplies if each not in serving and _could_run_unpinned(each, demand)]
    return Unpinned.OTHER_NODES if lost and not demand.is_fraction else None


def _nearest(pod: Template, demand: Demand, policy: Policy, context: Context) -> list[Supply]:
    """Return the supplies that could hold the pod, on nodes whose taints it tolerates if there are any."""
    _, *filters = fraction.node_filters(pod.spec, context.settings)
    for reaches in filters:
        supplies = [
            each
            for each in context.inventory.supplies(policy, reaches)
            if (demand.is_fraction or each.offer.resource == demand.resource) and each.offer.may_hold(policy)
            # A CPU node may list the resource at 0 too. It has no agent, and no card whose memory is known.
            if each.has_agent or each.offer.memory_mib or not each.withdrawn
        ]
        if supplies:
            return supplies
    return []


def _holds(supply: Supply, demand: Demand) -> bool:
    """Return whether a node with this supply could ever run the pod pinned. MPS serves one card at a time."""
    return demand.cards <= {"mig": 0, "mps": 1}.get(supply.offer.sharing, supply.devices)


def _could_run_unpinned(supply: Supply, demand: Demand) -> bool:
    """Return whether the stock plugin could give the pod as many different devices as it asks for."""
    return demand.cards <= (1 if supply.offer.sharing == "mps" else supply.devices)


def _has_whole_cpus(pod: Template, demand: Demand) -> bool:
    """Return whether the pod is Guaranteed, and a container with a GPU has a whole number of CPUs."""

    def is_fixed(container: Container, resource: str) -> bool:
        limit = to_number(container.resources.limits.get(resource, "0"))
        return limit > 0 and limit == to_number(amount(container, resource))

    containers = dict(pod.containers())
    guaranteed = all(is_fixed(each, name) for each in containers.values() for name in ("cpu", "memory"))
    return guaranteed and any(
        to_number(amount(containers[path], "cpu")).denominator == 1 for path in demand.counts
    )
