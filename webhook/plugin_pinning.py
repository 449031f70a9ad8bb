"""`pinning: plugin`: which pods request gpupack.io/gpu, so that the extender chooses their cards.

A pod's resources never change, and a pinned one runs only where our scheduler and our agent both work. One
that isn't pinned is placed as safely, only less tightly. So a pod that could run without gpupack is pinned
only when the nodes show that it loses nothing by it.
"""

from cluster import names
from cluster.policy import Policy, Sharing
from webhook import fraction, kueue, pinning, steering
from webhook.context import Context, Refusal
from webhook.demand import Demand
from webhook.inventory import Supply
from webhook.patch import Patch
from webhook.shapes import ANNOTATIONS, Template

_SHARED: tuple[Sharing, ...] = ("time-slicing", "mps")
_LIMIT_VARIABLES = (names.MEMORY_LIMIT_VARIABLE, names.MEMORY_REQUEST_VARIABLE)


def pin(patch: Patch, pod: Template, demand: Demand, context: Context) -> None:
    """Replace each GPU container's request with gpupack.io/gpu, and record the resource that it named."""
    cards = "its card" if demand.cards == 1 else f"its {demand.cards} cards"
    why = f"request {names.PLUGIN_GPU}: {demand.cards} in each GPU container, so that gpupack chooses {cards}"
    counts = dict.fromkeys(demand.counts, demand.cards)
    fraction.set_requests(patch, pod, counts, names.PLUGIN_GPU, context.settings, why)
    patch.set((*ANNOTATIONS, names.REQUESTED), demand.resource, why)
    for path in counts:
        if pinning.remove_variable(patch, path, f"let the device plugin set {pinning.VARIABLE}"):
            patch.warn(f"{pinning.VARIABLE} is removed, as it would override the cards chosen for this pod")


def obstacle(pod: Template, demand: Demand, policy: Policy, context: Context) -> str:
    """Return why the pod is left to the stock device plugin, as a clause, or "" if it is to be pinned."""
    settings = context.settings
    if settings.pinning != "plugin":
        return "the setting pinning is not plugin"
    if bypass := steering.bypass(pod.spec, settings):
        return bypass
    if demand.resource.startswith(names.MIG_PREFIX) or not any(map(policy.allows_sharing, _SHARED)):
        return "it asks for a MIG slice or an unshared card"
    if kueue.counts_pod(pod.metadata):
        return "Kueue counts its resources"
    if demand.is_fraction:
        return _fraction_obstacle(pod, demand, policy, context)
    if context.scheduler != "running" and settings.scheduler_name != names.DEFAULT_SCHEDULER:
        return f"{settings.scheduler_name} is not running"
    if context.inventory.autoscaled and settings.autoscaler.placeholders == "none":
        return f"the autoscaler would add no node for {names.PLUGIN_GPU}"
    return _request_obstacle(pod, demand, policy, context)


def refuse_limit_variables(pod: Template) -> None:
    """Refuse a pod that sets NVIDIA's memory limit itself: its variables would override the agent's."""
    for _, container in pod.containers():
        for entry in container.env:
            if isinstance(entry, dict) and entry.get("name") in _LIMIT_VARIABLES:
                raise Refusal(
                    f"container {container.name!r} sets {entry['name']}, but with memoryLimit: auto gpupack "
                    f"sets that from the pod's size. Remove it, and give the size in {names.PREFIX}memory"
                )


def _fraction_obstacle(pod: Template, demand: Demand, policy: Policy, context: Context) -> str:
    inventory = context.inventory
    if not inventory.has_gpus:
        return f"the autoscaler would add no node for {names.PLUGIN_GPU}" if inventory.autoscaled else ""
    # While an agent restarts, a fraction waits for it rather than take a whole card, but takes a replica.
    if any(
        _holds(each, demand, policy)
        and (each.agent_ready or (each.agent_listed and (each.withdrawn or each.offer.sharing == "none")))
        for each in _nearest(pod, demand, policy, context)
    ):
        return ""
    return f"no node that could hold it offers {names.PLUGIN_GPU}"


def _request_obstacle(pod: Template, demand: Demand, policy: Policy, context: Context) -> str:
    """Return the obstacle for a pod that requests one of the stock plugin's resources."""
    inventory = context.inventory
    shares_any_card = policy.fraction is not None or (policy.sized and not demand.several)
    if not inventory.has_gpus:
        return "" if shares_any_card and not inventory.complete else "the cluster has no GPU node"

    *_, selected = fraction.node_filters(pod.spec, context.settings)
    # A CPU node may list the resource at 0 too. It has no card whose memory is known.
    everywhere = [
        each
        for each in inventory.supplies(policy, selected)
        if each.offer.resource == demand.resource and (each.offer.memory_mib or not each.withdrawn)
    ]
    if not shares_any_card and any(each.offer.sharing not in _SHARED for each in everywhere):
        return "it may get whole cards, which the device plugin chooses"

    def serves(supply: Supply) -> bool:
        return supply.agent_ready and _holds(supply, demand, policy)

    if not any(map(serves, _nearest(pod, demand, policy, context))):
        return f"no node that could hold it offers {names.PLUGIN_GPU}"
    # Its owner asked nothing of gpupack, so it must keep every node that it had.
    if not policy.sized and (inventory.may_have_dra or not all(map(serves, everywhere))):
        return f"some of its nodes don't offer {names.PLUGIN_GPU} for as many cards"
    return ""


def _nearest(pod: Template, demand: Demand, policy: Policy, context: Context) -> list[Supply]:
    """Return the supplies that could hold the pod, on nodes whose taints it tolerates if there are any."""
    _, *filters = fraction.node_filters(pod.spec, context.settings)
    for reaches in filters:
        supplies = [
            each
            for each in context.inventory.supplies(policy, reaches)
            if (demand.is_fraction or each.offer.resource == demand.resource) and each.offer.may_hold(policy)
        ]
        if supplies:
            return supplies
    return []


def _holds(supply: Supply, demand: Demand, policy: Policy) -> bool:
    """Return whether a node with this supply could ever run the pod pinned. MPS serves one card at a time."""
    most = {"mig": 0, "mps": 1}.get(supply.offer.sharing, supply.devices)
    return demand.cards <= most and supply.offer.may_hold(policy)
