"""Turns an `Admission` into a patch. It decides nothing, and writing it again changes nothing."""

from collections.abc import Mapping

from cluster import names
from cluster.policy import MEMORY, Policy
from cluster.quantity import format_mib
from cluster.settings import Settings
from cluster.unpinned import Unpinned
from cluster.variables import container_mib, told
from webhook import precedence, steering, variables
from webhook.admission import Admission
from webhook.context import Context
from webhook.limits import SECTIONS, gpu_amounts
from webhook.patch import Patch, Path
from webhook.shapes import ANNOTATIONS, Template

_REQUIRED: Path = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
_SMALLEST_CARD_MIB, _LARGEST_CARD_MIB = 16 * 1024, 192 * 1024  # assumed while no node is known


def write(patch: Patch, admission: Admission, context: Context) -> None:
    spec = admission.pod.spec
    _policy(patch, admission, context)
    _resources(patch, admission, context.settings)
    _variables(patch, admission, context.settings)
    if admission.node:
        why = f"select the node {admission.node} by affinity, so that the pod's size is checked"
        terms = [term.model_dump(by_alias=True, exclude_defaults=True) for term in spec.required_terms]
        patch.remove(("spec", "nodeName"), why)
        patch.set((*_REQUIRED, "nodeSelectorTerms"), terms, why)
    steering.tolerate(patch, spec, context)
    if not spec.names_its_nodes:
        steering.select(patch, spec, context)
    steering.set_runtime_class(patch, spec, context)
    steering.route(patch, spec, context)
    if admission.gated:
        patch.append(
            ("spec", "schedulingGates"),
            {"name": names.GATE},
            "have it wait outside kube-scheduler until it fits",
        )
    patch.set((*ANNOTATIONS, names.ADMITTED), "true", "mark it as admitted")


def inherit(patch: Patch, policy: Policy, context: Context) -> None:
    """Write the policy's keys that the pod lacks.

    Its own values stay as typed: the next `kubectl apply` would only put them back.
    """
    for key, value in policy.annotations().items():
        if patch.get((*ANNOTATIONS, key)) is None:
            why = f"take {key}: {value} from {precedence.source_of(key, context)}"
            patch.set((*ANNOTATIONS, key), value, why)


def forget(patch: Patch, *keys: str) -> None:
    for key in keys:
        patch.remove((*ANNOTATIONS, key), f"remove {key}, which only gpupack may write")


def _policy(patch: Patch, admission: Admission, context: Context) -> None:
    if admission.learned:
        size = format_mib(admission.policy.memory or 0)
        for key, value in ((MEMORY, size), (names.LEARNED, "true")):
            patch.set((*ANNOTATIONS, key), value, f"take {MEMORY}: {size} from its workload's history")
    inherit(patch, admission.policy, context)
    if (reason := admission.unpinned) and reason.remedy:
        reason = (
            Unpinned.of(admission.pod.metadata.annotations) or reason
        )  # a second call sees our own rewrite
        patch.set(
            (*ANNOTATIONS, names.UNPINNED),
            reason.stored,
            f"leave its card to the device plugin, as {reason.why}",
        )
    else:
        forget(patch, names.UNPINNED)


def _resources(patch: Patch, admission: Admission, settings: Settings) -> None:
    demand, resource = admission.demand, admission.resource
    if demand and admission.pinned:
        cards = "its card" if demand.cards == 1 else f"its {demand.cards} cards"
        why = (
            f"request {names.PLUGIN_GPU}: {demand.cards} in each GPU container, so that gpupack chooses "
            f"{cards}"
        )
        # The old name stays, since the GPU Operator's evictions and many webhooks test only the name.
        wanted = {path: {names.PLUGIN_GPU: demand.cards, resource: 0} for path in demand.counts}
        _set_requests(patch, admission.pod, wanted, settings, why)
        patch.set((*ANNOTATIONS, names.REQUESTED), demand.resource, why)
        return
    forget(patch, names.REQUESTED)
    if demand and not demand.as_written:
        containers = ", ".join(each.name for _, each in admission.gpu_containers)
        why = f"request {resource}: {demand.cards} in container {containers}"
        why += ", for a share of one GPU" * (admission.policy.sized and demand.cards == 1)
        _set_requests(
            patch, admission.pod, {path: {resource: n} for path, n in demand.counts.items()}, settings, why
        )


def _set_requests(
    patch: Patch, pod: Template, wanted: Mapping[Path, Mapping[str, int]], settings: Settings, why: str
) -> None:
    """Replace the pod's GPU requests with these counts, by container and resource. Other zeros stay."""
    for path, container in pod.containers():
        counts = wanted.get(path, {})
        unwanted = [
            name
            for name, n in gpu_amounts(container, settings.resource_names).items()
            if n and name not in counts
        ]
        for section in SECTIONS:
            for name in unwanted:
                patch.remove((*path, "resources", section, name), why)
            for name, count in counts.items():
                patch.set((*path, "resources", section, name), str(count), why)


def _variables(patch: Patch, admission: Admission, settings: Settings) -> None:
    policy, why = admission.policy, "tell its GPU containers their size"
    if not (policy.sized or policy.auto):
        return
    for key, value in _estimate(admission).items():
        patch.set((*ANNOTATIONS, key), value, why)
    if any(variables.fills_its_size(container, policy) for _, container in admission.gpu_containers):
        patch.set((*ANNOTATIONS, names.FILLS_SIZE), "true", "note that its peak follows from its size")
    for path, container in admission.gpu_containers:
        env, has = (*path, "env"), container.variables
        for index in reversed(
            range(len(container.env)) if admission.pinned and names.VISIBLE_DEVICES in has else []
        ):
            if patch.get((*env, index, "name")) == names.VISIBLE_DEVICES:
                patch.remove((*env, index), f"let the device plugin set {names.VISIBLE_DEVICES}")
        for entry in reversed(variables.sizes()):
            if entry["name"] not in has:
                patch.prepend(env, entry, why)
        for entry in variables.controls(
            container, policy, admission.gpus.widest, settings, pinned=admission.pinned
        ):
            if entry["name"] not in has:
                patch.append(env, entry, f"set {entry['name']}, to hold the program to its size")


def _estimate(admission: Admission) -> dict[str, str]:
    """Return the size's annotations as they are safe on any card. Bind then writes the exact ones."""
    policy, offers = admission.policy, [offer for offer in admission.offers if offer.memory_mib]
    memories = [offer.memory_mib or 0 for offer in offers] or [max(_LARGEST_CARD_MIB, policy.memory or 0)]
    smallest = min(memories) if offers else _SMALLEST_CARD_MIB
    size = policy.size_on(smallest) or smallest // max((offer.replicas for offer in offers), default=1)
    return told(container_mib(size, admission.gpus.containers), max(memories) if policy.memory else smallest)
