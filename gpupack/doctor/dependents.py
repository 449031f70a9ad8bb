"""`doctor --dependents`: the workloads whose next pods would differ without gpupack."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from cluster import names
from cluster.matching import Toleration, is_condition, taint_text, unselected, untolerated
from cluster.names import DEFAULT_SCHEDULER
from cluster.objects import Model
from cluster.policy import Policy
from cluster.request import gpu_request
from gpupack.survey.client import Client, Gap
from gpupack.survey.objects import Pod
from gpupack.survey.read import take_survey
from gpupack.survey.screen import Screen, styled
from gpupack.survey.survey import Survey, pods_in, wants_gpu
from gpupack.survey.words import count, some
from gpupack.survey.workloads import KINDS, Workload
from webhook.foreign.detect import asked_system
from webhook.precedence import names_a_size

Check = Literal[
    "translated", "no-gpu", "own-resource", "scheduler", "toleration", "no-template", "shared", "size"
]

# By check, gravest first: whether the workload would stop working, what would happen, and the remedy.
_CHECKS: dict[Check, tuple[bool, str, str]] = {
    "translated": (
        True,
        "Written for HAMi or KAI, so they would wait or get no GPU.",
        "Rewrite their requests, or bring that system back.",
    ),
    "no-gpu": (
        True,
        "They have only a size or a fraction, so they would get no GPU.",
        "Ask for nvidia.com/gpu: 1, with the size in gpupack.io/memory.",
    ),
    "own-resource": (
        True,
        "They request a resource that only gpupack offers.",
        "Ask for nvidia.com/gpu instead.",
    ),
    "scheduler": (
        True,
        "They name gpupack's scheduler, so they would never be placed.",
        "Remove schedulerName.",
    ),
    "toleration": (
        True,
        "Only gpupack's tolerations let them onto some GPU nodes.",
        "Add the toleration to their templates.",
    ),
    "no-template": (
        False,
        "They have a size or are pinned, and come from no template that can be read here.",
        "See that their manifests request a GPU, and tolerate the GPU nodes' taints.",
    ),
    "shared": (
        False,
        "They are pinned now. Each would take a replica, or a whole card where none is shared.",
        "See that there are enough.",
    ),
    "size": (False, "They would run, but be placed without regard to their size.", ""),
}


class Dependent(Model):
    namespace: str
    workload: str  # `Kind/name`
    check: Check
    breaks: bool  # its next pods would get no GPU, or might find no node
    detail: str = ""
    message: str
    remedy: str


class Dependents(Model):
    """What `doctor --dependents` finds, which is also its JSON."""

    dependents: list[Dependent]
    unchecked: list[Gap]


async def read_dependents(client: Client, config: Path | None, namespace: str | None) -> Dependents:
    """Return the dependents in one namespace, or in all that the user may read."""
    survey = await take_survey(client, config, namespace or client.credentials.namespace)
    survey.gaps.require(pods_in(survey.only_namespace))
    namespace = namespace or survey.only_namespace
    workloads: list[Workload] = []
    for kind in KINDS:
        workloads += await survey.gaps.read(f"{kind.__name__}s", client.list(kind, namespace=namespace)) or ()
    return find_dependents(workloads, survey, namespace)


def find_dependents(workloads: list[Workload], survey: Survey, namespace: str = "") -> Dependents:
    """Return a row for each way in which a workload, or a pod that has none, relies on gpupack."""
    by_uid = {each.metadata.uid: each for each in workloads}
    pods: dict[str, list[Pod]] = defaultdict(list)  # by their topmost workload's UID, or ""
    for pod in survey.gpu_pods:
        if not pod.finished and namespace in ("", pod.metadata.namespace):
            top = _topmost(pod, by_uid)
            pods[top.metadata.uid if top else ""].append(pod)

    found = {
        (each.metadata.namespace, each.title, check): detail
        for each in workloads
        if _topmost(each, by_uid) is None and not each.finished and survey.covers(each.metadata.namespace)
        for check, detail in _dependencies(each.template, pods[each.metadata.uid], survey)
    }
    for pod in pods[""]:
        if names_a_size(pod.metadata.annotations) or _is_pinned(pod):
            found[pod.metadata.namespace, pod.workload, "no-template"] = ""
    rows = [
        Dependent(
            namespace=where,
            workload=title,
            check=check,
            detail=detail,
            breaks=breaks,
            message=message,
            remedy=remedy,
        )
        for (where, title, check), detail in sorted(found.items())
        for breaks, message, remedy in [_CHECKS[check]]
    ]
    return Dependents(dependents=rows, unchecked=survey.gaps.all())


def render_dependents(found: Dependents, screen: Screen) -> None:
    for check, (breaks, message, remedy) in _CHECKS.items():
        if rows := [each for each in found.dependents if each.check == check]:
            screen.gap()
            screen.prose(message, "bold", lead=styled("✗ ", "bold red") if breaks else "· ")
            for row in rows:
                screen.line(f"    {row.namespace}/{row.workload}", f"  {row.detail}".rstrip())
            screen.remedy(remedy, "", 2)
    screen.unchecked(found.unchecked)
    screen.gap()
    if broken := {(each.namespace, each.workload) for each in found.dependents if each.breaks}:
        screen.prose(f"Change {count(len(broken), 'workload')} before you uninstall gpupack.", "bold red")
    else:
        screen.prose("No template that could be read needs gpupack to get a GPU.", "bold green")


def _topmost(owned: Workload | Pod, by_uid: dict[str, Workload]) -> Workload | None:
    """Return an object's controller or, if that has one, its controller. No kind is nested deeper."""

    def controller(of: Workload | Pod) -> Workload | None:
        return by_uid.get(of.metadata.controller.uid) if of.metadata.controller else None

    owner = controller(owned)
    return owner and (controller(owner) or owner)


def _dependencies(template: Pod, pods: list[Pod], survey: Survey) -> Iterator[tuple[Check, str]]:
    """Yield each check that a workload's template, or what became of its pods, fails, with its detail."""
    settings, annotations = survey.settings, template.metadata.annotations
    if template.spec.scheduler_name == settings.scheduler_name != DEFAULT_SCHEDULER:
        yield "scheduler", ""
    if Policy.parse(annotations, lenient=True).ignore:
        return
    request = gpu_request(template.spec, settings.resource_names)
    if (system := asked_system(template)) and system.name in settings.translate:
        yield "translated", system.title
    elif not wants_gpu(template, settings):
        return
    elif request.pinned:
        yield "own-resource", names.MARKER if request.by_variable else names.PLUGIN_GPU
    elif not request:
        yield "no-gpu", ""
    elif any(map(_is_pinned, pods)):
        yield "shared", ""
    elif any(names_a_size(each.metadata.annotations) for each in (template, *pods)):
        yield "size", ""
    if taints := _taints_we_tolerate(template, survey):
        yield "toleration", some(taints)


def _taints_we_tolerate(template: Pod, survey: Survey) -> list[str]:
    """Return the taints that keep a template off GPU nodes which, with our tolerations, it can use."""
    own = template.spec.tolerations
    added = [Toleration.model_validate(each.model_dump()) for each in survey.settings.tolerations]
    return [
        taint_text(taint)
        for node in survey.gpu_nodes
        if (taints := [taint for taint in untolerated(node, own) if not is_condition(taint)])
        and not unselected(node, template.spec)
        and all(map(is_condition, untolerated(node, [*own, *added])))
        for taint in taints
    ]


def _is_pinned(pod: Pod) -> bool:
    return gpu_request(pod.spec, ()).pinned
