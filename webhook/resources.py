"""The GPU resources with which a pod leaves admission: gpupack's own if it is pinned, else the plugin's."""

from cluster import names
from cluster.policy import FRACTION, MEMORY, Policy
from webhook import fraction, ineffective, kueue, pinning, plugin_pinning, steering
from webhook.context import Context, Refusal
from webhook.demand import Demand, recorded_resource, requested, whole_demand
from webhook.limits import OWN_RESOURCES
from webhook.patch import Patch
from webhook.shapes import ANNOTATIONS, Template


def read_demand(patch: Patch, pod: Template, policy: Policy, context: Context) -> Demand | None:
    """Return the demand in a pod's resources, or in its size if it has none. None if it mixes resources."""
    settings = context.settings
    requests = requested(pod, settings)
    if names.MARKER in requests and (others := sorted(requests.keys() - {names.MARKER})):
        raise Refusal(f"{names.MARKER} stands for a fraction, and can't go with {others[0]}")
    if names.PLUGIN_GPU in requests and not recorded_resource(pod, settings):
        if why := steering.bypass(pod.spec, settings):
            raise Refusal(
                f"this pod can't request {names.PLUGIN_GPU}, as {why}, and only {settings.scheduler_name} "
                f"can choose its card. Ask for {names.GPU}"
            )
        patch.warn(f"{names.PLUGIN_GPU} is written by gpupack. Ask for {names.GPU}, or give only a size")

    if requests and names.MARKER not in requests:
        demand = whole_demand(pod, requests, settings)
    else:
        demand = _fraction_demand(patch, pod, policy, context)
    if demand and demand.is_fraction and not policy.sized:
        resource = next(name for name in requests if name in OWN_RESOURCES)
        raise Refusal(
            f"the pod requests {resource} but has no size. Add {MEMORY} or {FRACTION}; "
            "for a copy made by kubectl debug, pass --keep-annotations"
        )
    return demand


def provide(
    patch: Patch, pod: Template, demand: Demand | None, policy: Policy, context: Context
) -> tuple[bool, str]:
    """Write the requests for a demand. Returns whether the pod is pinned, and why not with `plugin`."""
    if demand is None:
        _forget_record(patch)
        pinning.unpin(patch, pod)
        return False, "it mixes several GPU resources"

    with_gpu = [container.name for path, container in pod.containers() if path in demand.counts]
    ineffective.warn_of_container(patch, policy, with_gpu)
    if not (obstacle := plugin_pinning.obstacle(pod, demand, policy, context)):
        pinning.unpin(patch, pod)
        plugin_pinning.pin(patch, pod, demand, context)
        return True, ""

    _forget_record(patch)
    resource = _choose(patch, pod, demand, policy, context) if demand.is_fraction else demand.resource
    if resource == names.MARKER:
        _pin_by_variable(patch, pod, demand, context)
        return True, obstacle
    if not demand.as_written:
        why = f"request {resource}: {demand.cards} in container {', '.join(with_gpu)}"
        why += ", for a share of one GPU" * (policy.sized and demand.cards == 1)
        fraction.set_requests(patch, pod, demand.counts, resource, context.settings, why)
    pinning.unpin(patch, pod)
    return False, obstacle


def _forget_record(patch: Patch) -> None:
    patch.remove((*ANNOTATIONS, names.REQUESTED), f"remove {names.REQUESTED}, which only gpupack may write")


def _fraction_demand(patch: Patch, pod: Template, policy: Policy, context: Context) -> Demand:
    """Return the demand of a pod that has only a size, or the marker from an earlier admission."""
    named = policy.container
    if not named and (marked := requested(pod, context.settings).get(names.MARKER)):
        named = pinning.pinned_container(patch, pod) or dict(pod.containers())[next(iter(marked))].name
    path, name = fraction.choose_container(pod, named)
    if len(pod.spec.containers) > 1 and not (named or fraction.default_container(pod)):
        patch.warn(f"the GPU goes to the first container, {name}. To choose, set {names.PREFIX}container")
    if claims := pod.spec.resource_claims:  # only its DeviceClass tells what a claim is for
        patch.warn(
            f"this pod gets a GPU for its size, besides its resource claim {claims[0].get('name')}. "
            "If that claim is for a GPU, remove the size"
        )
    return Demand({path: 1})


def _choose(patch: Patch, pod: Template, demand: Demand, policy: Policy, context: Context) -> str:
    """Return the resource for a fraction that isn't pinned with `plugin`."""
    one_card = list(demand.counts.values()) == [1]  # all that `env` and `cdi` can deliver
    choose = fraction.choose_resource if one_card else fraction.offered_resource
    resource = choose(policy, pod.spec, context)
    if resource != names.MARKER and context.inventory.complete and not context.inventory.has_gpus:
        patch.warn(
            f"the cluster has no GPU node, so this pod requests {resource}. If the nodes will offer another "
            "name, put that first in the setting resourceNames"
        )
    return resource


def _pin_by_variable(patch: Patch, pod: Template, demand: Demand, context: Context) -> None:
    [chosen] = demand.counts
    # The kubelet of 1.30 rejects a pod whose init container requests a resource that the node lacks. The
    # variable alone decides which container gets the card, so an ordinary one can carry the marker.
    marked = ("spec", "containers", 0) if "initContainers" in chosen and pod.spec.containers else chosen
    name = dict(pod.containers())[marked].name
    why = f"request {names.MARKER}: 1 in container {name}, for a share of one GPU"
    fraction.set_requests(patch, pod, {chosen: 0, marked: 1}, names.MARKER, context.settings, why)
    pinning.pin(patch, pod, chosen, context.settings)
    if kueue.counts_pod(pod.metadata):
        patch.warn(kueue.uncovered(names.MARKER))
