"""How many more of a manifest's pod would be placed, and what limits that."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import count

from cluster.errors import GpupackError
from cluster.gpunode import GpuNode
from cluster.matching import selects
from cluster.objects import Json, Namespace
from cluster.policy import PolicyError
from cluster.quantity import to_number
from cluster.request import pod_total
from extender.ledger.pod import PodInfo
from extender.placement.answers import Assignment
from gpupack.explain.resources import other_resources
from gpupack.fleet.trial import Trial
from gpupack.survey.client import Client
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey
from webhook.context import Context, Denial, Layer
from webhook.inventory import Inventory, NodeOffers, Offer, measured_offers
from webhook.patch import Malformed
from webhook.pod import admit_pod
from webhook.review import POD, group_and_kind
from webhook.workload import TEMPLATES, first_pod


async def pod_to_fit(client: Client, survey: Survey, objects: list[Json], source: str, namespace: str) -> Pod:
    """Return the pod of a file's one workload, as the webhook and then the API server would leave it."""
    found = [each for each in objects if group_and_kind(each) in (POD, *TEMPLATES)]
    if len(found) != 1:
        raise GpupackError(f"{source} has {len(found)} pods or workloads, and --fit takes one")
    [manifest], kind = found, group_and_kind(found[0])
    namespace = (manifest.get("metadata") or {}).get("namespace") or namespace
    owner = await survey.gaps.read(f"the namespace {namespace}", client.get(Namespace, namespace))
    context = Context(
        survey.settings,
        namespace,
        (Layer(f"namespace {namespace}", owner.metadata.annotations),) if owner else (),
        _inventory(survey),
        history_of=lambda workload: survey.peaks.get((namespace, workload), []),
    )
    try:
        pod = (
            admit_pod(manifest, context)
            if kind == POD
            else first_pod(manifest, kind[1], TEMPLATES[kind], context)
        ).result
    except (Denial, PolicyError, Malformed) as error:
        raise GpupackError(f"{source}: gpupack would refuse its pod: {error}") from None
    own = {key: pod["metadata"].get(key) or {} for key in ("labels", "annotations")}
    pod = {"metadata": {"generateName": "fit-", "namespace": namespace, **own}, "spec": pod["spec"]}
    stored = await survey.gaps.read("what the API server adds to the pod", client.dry_run(pod, namespace))
    return Pod.model_validate(stored[0] if stored else pod)


def count_fitting(trial: Trial, pod: Pod) -> tuple[int, dict[str, int]]:
    """Return how many such pods would be placed, and how many nodes give each reason for no more."""
    survey, engine = trial.survey, trial.engine
    template = replace(PodInfo.of(pod, survey.settings), started=survey.now, ready=True)
    if not template.request.gpus:
        raise GpupackError("its pod asks for no GPU")
    allowed, quota = min(_allowed_by_quotas(template, pod, survey), default=(math.inf, ""))
    pods = (replace(template, name=f"fit-{number}", uid=f"fit-{number}") for number in count())
    fit, limits, repelled = 0, Counter[str](), trial.repelled_from(template)
    for node in (
        name for name, state in trial.ledger.states.items() if state.pools and trial.ledger.has_host(name)
    ):
        others = [
            (each.free // each.needed, f"had too little {each.resource}")
            for each in other_resources(pod, node, survey)
        ]
        room, why = min(
            others + [(0, "had a pod whose anti-affinity keeps it away")] * (node in repelled),
            default=(math.inf, ""),
        )
        most, why = min(fit + room, allowed), f"node(s) {why}"
        while fit < most:
            if not isinstance(place := engine.assign(next(pods), node), Assignment):
                why = place.reason.text
                break
            trial.take(place)
            fit += 1
        limits[why] += 1
    return fit, {quota: limits.total()} if fit == allowed else dict(limits.most_common())


def _allowed_by_quotas(info: PodInfo, pod: Pod, survey: Survey) -> Iterator[tuple[float, str]]:
    """Yield how many more such pods each key that Kubernetes itself enforces admits, and a sentence."""
    for quota in survey.quotas:
        if quota.metadata.namespace == info.namespace and selects(quota.selector, dict(info.scopes)):
            for key, hard in quota.spec.hard.items():
                if need := _counted(pod, key):
                    left = max(to_number(hard) - to_number(quota.status.used.get(key, "0")), Fraction())
                    yield (
                        left // need,
                        f"node(s) were ruled out by {key} of ResourceQuota {quota.metadata.name}",
                    )


def _counted(pod: Pod, key: str) -> Fraction:
    """Return what one pod counts against a key of a ResourceQuota."""
    if key in ("pods", "count/pods"):
        return Fraction(1)
    if key.startswith("limits."):
        limits = (each.resources.limits.get(key.removeprefix("limits."), "0") for each in pod.spec.containers)
        return sum(map(to_number, limits), Fraction())
    return Fraction(
        pod_total(pod.spec, key.removeprefix("requests."), lambda text: math.ceil(1000 * to_number(text))),
        1000,
    )


def _inventory(survey: Survey) -> Inventory:
    def measured(node: str) -> frozenset[Offer]:
        return (
            measured_offers(GpuNode(status=survey.reports[node])) if node in survey.reports else frozenset()
        )

    patterns = survey.settings.resource_names
    return Inventory(
        ((NodeOffers.of(node, patterns), measured(name)) for name, node in survey.nodes.items()),
        complete=True,
    )
