"""From a pod's name to its explanation."""

from pathlib import Path

from cluster import names
from cluster.errors import GpupackError
from extender.ledger._pod import PodInfo, is_holder
from gpupack.explain.figures import describe
from gpupack.explain.placed import why_placed
from gpupack.explain.result import Answer, Explanation, Happening
from gpupack.explain.waiting import why_waiting
from gpupack.survey.client import Client
from gpupack.survey.objects import Event, Pod
from gpupack.survey.read import take_survey
from gpupack.survey.survey import Survey, key_of, wants_gpu
from gpupack.survey.words import some

_MOST_EVENTS = 5


async def inquire(client: Client, name: str, namespace: str | None, config: Path | None) -> Explanation:
    """With no namespace, looks in all of them."""
    pod = await _find(client, name, namespace)
    meta = pod.metadata
    survey = await take_survey(client, config, meta.namespace)
    about = {"fieldSelector": f"involvedObject.uid={meta.uid}"}
    events = await survey.gaps.read(
        "the pod's Events", client.list(Event, namespace=meta.namespace, params=about)
    )
    # If it has been bound since we first read it, it must not be found to be in its own way.
    latest = next((each for each in survey.pods if each.metadata.uid == meta.uid), pod)
    return explanation(latest, survey, events or [])


def explanation(pod: Pod, survey: Survey, events: list[Event]) -> Explanation:
    meta, scheduled = pod.metadata, pod.status.condition("PodScheduled")
    return Explanation(
        **dict(_answer(pod, survey)),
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
            for e in _news(pod, events)
        ],
        unchecked=survey.gaps.all(),
    )


def _news(pod: Pod, events: list[Event]) -> list[Event]:
    """The latest of each kind, among gpupack's Events and warnings that the pod itself doesn't repeat."""
    placement = pod.metadata.annotations.get(names.PLACEMENT)
    latest = {
        event.reason: event
        for event in sorted(events, key=lambda event: event.at)
        if (event.type == "Warning" or event.reason.startswith("Gpu"))
        and event.reason != "FailedScheduling"
        and event.message != placement
    }
    return sorted(latest.values(), key=lambda event: event.at)[-_MOST_EVENTS:]


def _answer(pod: Pod, survey: Survey) -> Answer:
    if is_holder(pod, survey.settings):
        return _holder(pod, survey)
    if not wants_gpu(pod, survey.settings):
        return Answer(cause="no-gpu-request", summary="It asks for no GPU, so gpupack has no part in it.")
    if pod.spec.node_name:
        return why_placed(pod, survey)
    if not pod.waiting:
        return Answer(cause="ended", summary="It has ended, or is being deleted, and never had a node.")
    return why_waiting(pod, survey)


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


async def _find(client: Client, name: str, namespace: str | None) -> Pod:
    if namespace is not None:
        if (pod := await client.get(Pod, name, namespace=namespace)) is None:
            raise GpupackError(f"there is no pod {name} in the namespace {namespace}. Try -n or -A")
        return pod
    pods = await client.list(Pod, params={"fieldSelector": f"metadata.name={name}"})
    if not pods:
        raise GpupackError(f"there is no pod {name} in any namespace")
    if len(pods) > 1:
        found = some(pod.metadata.namespace for pod in pods)
        raise GpupackError(f"several namespaces have a pod {name}: {found}. Choose one with -n")
    return pods[0]
