"""Decides all that a GPU pod gets, as one value. `write.py` then turns it into a patch. Pure."""

from dataclasses import dataclass, replace

from cluster import names
from cluster.history import suggested_mib, workload_of
from cluster.matching import Affinity, NodeAffinity, NodeTerms, Requirement, Selector
from cluster.policy import BORROW, FRACTION, MEMORY, Policy
from cluster.quantity import to_count
from cluster.request import GpuRequest, ResourceCount, amount, gpu_request
from cluster.settings import Settings
from cluster.unpinned import Unpinned
from webhook import fraction, precedence, steering, variables
from webhook.context import Context, Denial
from webhook.demand import Demand, Warn, read_demand
from webhook.inventory import Offer
from webhook.patch import Path
from webhook.pinning import has_own_device, why_unpinned
from webhook.shapes import ContainerWithEnv, Spec, Template

# The API server's limit, less what we add. A pod that is over it could never be updated again.
_MOST_ANNOTATION_BYTES = 256 * 1024 - 4096


@dataclass(frozen=True, slots=True)
class Admission:
    pod: Template  # as it came, but with no nodeName if `node` is set
    policy: Policy  # with what it inherits, and with `auto` replaced by the size if there is a history
    learned: bool  # that has happened
    demand: Demand | None  # None if it mixes several resources, which stay as they are
    resource: str  # the stock one that it requests or, if it is pinned, keeps at 0
    unpinned: Unpinned | None
    node: str  # its nodeName, which becomes a node affinity so that the pod is checked
    gpus: GpuRequest  # as it will be stored
    offers: list[Offer]  # of the nodes that could take it
    gated: bool  # it waits outside kube-scheduler until it fits, as the queue is long

    @property
    def pinned(self) -> bool:
        return self.unpinned is None

    @property
    def gpu_containers(self) -> list[tuple[Path, ContainerWithEnv]]:
        wanted = {each.resource for each in self.gpus.resources}
        return [
            (path, each)
            for path, each in self.pod.containers()
            if (
                path in self.demand.counts
                if self.demand
                else any(to_count(amount(each, name)) for name in wanted)
            )
        ]


def decide(pod: Template, policy: Policy, demand: Demand | None, context: Context, warn: Warn) -> Admission:
    """Return what a GPU pod gets, or raise `Denial`. `demand` is None if its resources state it."""
    settings, node = context.settings, ""
    _refuse_mistakes(pod, policy, context)
    demand = demand or read_demand(pod, policy, settings, warn)
    if pod.spec.node_name and (policy.sized or policy.auto) and names.MIRROR not in pod.metadata.annotations:
        node, pod = pod.spec.node_name, pod.model_copy(update={"spec": _by_affinity(pod.spec)})
    *_, selected = fraction.node_filters(pod.spec, settings)
    offers = [each.offer for each in context.inventory.supplies(policy, selected)]
    size = _learned_size(pod, policy, offers, context) if policy.auto else None
    policy = replace(policy, memory=size, auto=None) if size else policy
    unpinned = why_unpinned(pod, demand, policy, context)
    _refuse_unchecked(pod, demand, policy, unpinned, context)
    resource = demand.resource if demand else ""
    if demand and demand.is_fraction:
        resource = (
            fraction.offered_resource(policy, pod.spec, context)
            if unpinned
            else fraction.usual_resource(settings)
        )
    gpus = _as_stored(pod, demand, resource, settings, pinned=unpinned is None)
    holding = [offer for offer in offers if offer.may_hold(policy) and gpus.draws_on(offer.resource)]
    if demand and policy.sized and settings.limiter_library and unpinned is None:
        _refuse_own_preload(pod, demand)
    gated = context.queue_is_long and _may_be_gated(pod.spec, context, pinned=unpinned is None)
    return Admission(pod, policy, bool(size), demand, resource, unpinned, node, gpus, holding, gated)


def _may_be_gated(spec: Spec, context: Context, *, pinned: bool) -> bool:
    """Return whether only the extender need see the pod. An autoscaler ignores a gated one."""
    if steering.bypass(spec, context.settings) or steering.in_gang(spec) or spec.scheduling_gates:
        return False
    return pinned or not (context.inventory.autoscaled or context.inventory.may_have_dra)


def _by_affinity(spec: Spec) -> Spec:
    """Return the spec with its nodeName as a requirement in each term of its node affinity."""
    named = Requirement(key="metadata.name", operator="In", values=[spec.node_name])
    terms = [
        term.model_copy(update={"match_fields": [*term.match_fields, named]}) for term in spec.required_terms
    ]
    required = NodeTerms(node_selector_terms=terms or [Selector(match_fields=[named])])
    return spec.model_copy(
        update={"node_name": "", "affinity": Affinity(node_affinity=NodeAffinity(required=required))}
    )


def _learned_size(pod: Template, policy: Policy, offers: list[Offer], context: Context) -> int | None:
    """Return the size that the workload's history suggests, and at most what the largest card holds."""
    peaks, models = context.history_of(workload_of(pod.metadata)), {offer.model for offer in offers}
    peaks = [peak for peak in peaks if peak.model in models] or peaks
    size = suggested_mib(peaks)
    largest = max((offer.largest_size for offer in offers), default=None)
    return min(size, largest) if size and largest else size


def _as_stored(
    pod: Template, demand: Demand | None, resource: str, settings: Settings, *, pinned: bool
) -> GpuRequest:
    if demand is None:
        return gpu_request(pod.spec, settings.resource_names)
    running = [
        path
        for path, each in pod.containers()
        if path in demand.counts and (each.restart_policy or "containers" in path)
    ]
    together = max(len(running), 1)
    if pinned:
        return GpuRequest((), demand.cards, "" if demand.is_fraction else resource, together)
    count = max(sum(demand.counts[path] for path in running), demand.cards)
    return GpuRequest((ResourceCount(resource, count, demand.cards),), containers=together)


def _refuse_mistakes(pod: Template, policy: Policy, context: Context) -> None:
    annotations = pod.metadata.annotations
    if context.unread:
        raise Denial(f"{context.unread}. It may hold the pod's size, so try again")
    if (
        sum(len(f"{key}{value}".encode(errors="replace")) for key, value in annotations.items())
        > _MOST_ANNOTATION_BYTES
    ):
        raise Denial("the pod's annotations leave no room for gpupack's. Keep them under 252 KiB in all")
    if not (policy.sized or policy.auto) and (typo := precedence.misspelt_size(annotations)):
        raise Denial(typo)
    for _, container in pod.containers() if context.settings.memory_limit == "auto" else ():
        if name := variables.own_limit_variable(container):
            raise Denial(
                f"container {container.name!r} sets {name}, but with memoryLimit: auto gpupack sets that "
                f"from the pod's size. Remove it, and give the size in {MEMORY}"
            )


def _refuse_own_preload(pod: Template, demand: Demand) -> None:
    """Refuse a container that would lose the limiter, and still be told a fraction of its limit."""
    for path, each in pod.containers():
        if path in demand.counts and names.LIMITER not in each.variables.get("LD_PRELOAD", names.LIMITER):
            raise Denial(
                f"container {each.name!r} sets LD_PRELOAD, which replaces the limiter's. Add "
                f"{names.LIMITER} to it"
            )


def _asks_for_its_size(pod: Template, policy: Policy, context: Context) -> bool:
    """Return whether the pod or its workload names the size. An earlier call may have written an inherited
    one.
    """
    own = [pod.metadata.annotations, *(each.annotations for each in context.layers if not each.is_namespace)]
    defaults = {names.PREFIX + key: value for key, value in context.settings.defaults.items()}
    given = (
        Policy.parse(each, lenient=True)
        for each in (defaults, *(each.annotations for each in context.layers if each.is_namespace))
    )
    is_inherited = any(
        each.auto or (each.memory, each.fraction) == (policy.memory, policy.fraction) for each in given
    )
    return any(map(precedence.names_a_size, own)) and not (is_inherited and names.ADMITTED in own[0])


def _refuse_unchecked(
    pod: Template, demand: Demand | None, policy: Policy, unpinned: Unpinned | None, context: Context
) -> None:
    """Refuse a pod that asks for a size, which nothing would check, and a borrower that couldn't give way."""
    ours, annotations = context.settings.scheduler_name, pod.metadata.annotations
    why = steering.bypass(pod.spec, context.settings)
    if (
        why
        and policy.sized
        and _asks_for_its_size(pod, policy, context)
        and names.MIRROR not in annotations
        and not (demand and has_own_device(demand, policy))
    ):
        raise Denial(
            f"nothing would check this pod's size, as {why}, so it could overfill a card. Set "
            f"spec.schedulerName: {ours}. Or, to have it placed unchecked, ask for {names.GPU} and add "
            f'{names.PREFIX}ignore: "true"'
        )
    if not policy.borrow:
        return
    if not policy.sized:
        hint = (
            "Its workload has no history yet, so give it one"
            if policy.auto
            else f"Add {MEMORY} or {FRACTION}"
        )
        raise Denial(f"{BORROW} needs a size. {hint}")
    if unpinned:
        raise Denial(
            f"{BORROW} needs a pinned pod, and this one can't be, as {unpinned.why}. "
            f"{unpinned.remedy or 'Remove the annotation'}"
        )
    if context.settings.evictions.dry_run:
        raise Denial(
            f"{BORROW} needs gpupack to evict the pod, and the setting evictions.dryRun forbids that"
        )
