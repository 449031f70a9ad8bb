"""From a pod's name to its explanation."""

from pathlib import Path
from typing import TypeVar

from cluster import names
from cluster.errors import GpupackError
from cluster.objects import Object
from extender.ledger.pod import PodInfo, is_holder, is_placeholder
from gpupack.explain.background import background
from gpupack.explain.figures import describe
from gpupack.explain.in_line import add_place_in_line
from gpupack.explain.placed import why_placed
from gpupack.explain.result import Answer, Explanation, Happening, Prospect
from gpupack.explain.waiting import why_waiting
from gpupack.survey.client import Client
from gpupack.survey.objects import Event, Pod
from gpupack.survey.read import take_survey
from gpupack.survey.survey import Survey, key_of, wants_gpu
from gpupack.survey.words import some

_MOST_EVENTS = 5

T = TypeVar("T", bound=Object)


async def inquire(client: Client, name: str, namespace: str | None, config: Path | None) -> Explanation:
    """Return the explanation of the pod with this name. With no namespace, it looks in all."""
    pod = await find_named(client, Pod, name, namespace)
    survey = await take_survey(client, config, pod.metadata.namespace)
    events = await read_events(client, pod, survey)
    # If it has been bound since we first read it, it must not be found to be in its own way.
    latest = next((each for each in survey.pods if each.metadata.uid == pod.metadata.uid), pod)
    return explanation(latest, survey, events)


async def read_events(client: Client, subject: Object, survey: Survey) -> list[Event]:
    """Return an object's Events. If they can't be read, the survey records the gap."""
    meta = subject.metadata
    about = {"fieldSelector": f"involvedObject.uid={meta.uid}"}
    events = client.list(Event, namespace=meta.namespace, params=about)
    return await survey.gaps.read(f"the {type(subject).__name__.lower()}'s Events", events) or []


def explanation(pod: Pod, survey: Survey, events: list[Event]) -> Explanation:
    meta, scheduled = pod.metadata, pod.status.condition("PodScheduled")
    answer = add_place_in_line(answer_for(pod, survey), pod, survey)
    answer.details += background(pod, survey)
    return Explanation(
        **dict(answer),
        namespace=meta.namespace,
        pod=meta.name,
        phase="Terminating" if meta.deletion_timestamp else pod.status.phase,
        node=pod.spec.node_name,
        scheduler=pod.spec.scheduler_name,
        age_seconds=survey.age_of(pod),
        asks=describe(PodInfo.of(pod, survey.settings).request),
        scheduler_message=scheduled.message if scheduled and pod.waiting else "",
        events=[
            Happening(
                age_seconds=_age(e.at, survey),
                warning=e.type == "Warning",
                reason=e.reason,
                message=e.message,
            )
            for e in _notable_events(pod, events)
        ],
        unchecked=survey.gaps.all(),
    )


def _notable_events(pod: Pod, events: list[Event]) -> list[Event]:
    """Return the latest of each kind among warnings and our Events, but for what the pod itself records."""
    placement = pod.metadata.annotations.get(names.PLACEMENT)
    latest = {
        event.reason: event
        for event in sorted(events, key=lambda event: event.at)
        if (event.type == "Warning" or event.reason.startswith("Gpu"))
        and event.reason != "FailedScheduling"
        and event.message != placement
    }
    return sorted(latest.values(), key=lambda event: event.at)[-_MOST_EVENTS:]


def answer_for(pod: Pod, survey: Survey, nodes: list[Prospect] | None = None) -> Answer:
    """Return the answer for any pod. `nodes` are its prospects, if the caller has them already."""
    if is_holder(pod, survey.settings):
        return _holder(pod, survey)
    if is_placeholder(pod, survey.settings):
        summary = "It is one of gpupack's placeholders. It asks the autoscaler for a node, and never runs."
        return Answer(cause="never-fits", summary=summary)
    if not wants_gpu(pod, survey.settings):
        return Answer(cause="no-gpu-request", summary="It asks for no GPU, so gpupack has no part in it.")
    if pod.spec.node_name:
        return why_placed(pod, survey)
    if not pod.waiting:
        return Answer(cause="ended", summary="It has ended, or is being deleted, and never had a node.")
    return why_waiting(pod, survey, nodes)


def _holder(pod: Pod, survey: Survey) -> Answer:
    node = pod.spec.node_name
    held = [view for view in survey.cards_on(node) if view.card.holder == pod.metadata.name]
    return Answer(
        cause="placed",
        summary=f"It is one of gpupack's holders. It keeps a card on {node} for pinned fractions, so that "
        "the device plugin gives it to nobody else, and goes shortly after the last of them.",
        details=[
            f"On {view.name}: {some(map(key_of, view.card.pinned)) or 'no pod just now'}." for view in held
        ],
    )


def _age(since: float, survey: Survey) -> int:
    return max(int(survey.now - since), 0)


async def find_named(client: Client, kind: type[T], name: str, namespace: str | None) -> T:
    """Return the one object with this name, in a namespace or in any. Raises GpupackError otherwise."""
    noun = kind.__name__.lower()
    if namespace is not None:
        if (one := await client.get(kind, name, namespace=namespace)) is None:
            raise GpupackError(f"there is no {noun} {name} in the namespace {namespace}. Try -n or -A")
        return one
    found = await client.list(kind, params={"fieldSelector": f"metadata.name={name}"})
    if not found:
        raise GpupackError(f"there is no {noun} {name} in any namespace")
    if len(found) > 1:
        where = some(each.metadata.namespace for each in found)
        raise GpupackError(f"several namespaces have a {noun} {name}: {where}. Choose one with -n")
    return found[0]
