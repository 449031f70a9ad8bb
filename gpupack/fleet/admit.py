"""The pod that a manifest would become in this cluster, and whether the API server would refuse it."""

import asyncio
import re
from contextlib import suppress

from cluster.api import ApiError
from cluster.errors import GpupackError
from cluster.gpunode import GpuNode
from cluster.objects import ConfigMap, Json, Namespace
from cluster.policy import PolicyError
from gpupack.survey.client import Client
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey
from gpupack.survey.workloads import kind_named
from webhook.context import Context, Denial, Layer
from webhook.inventory import AUTOSCALER_STATUS, KARPENTER_API, Inventory, NodeOffers, Offer, measured_offers
from webhook.name_readers import ClusterResourceQuota, LimitRange, by_namespace
from webhook.patch import Malformed, lookup
from webhook.pod import admit_pod
from webhook.review import POD, group_and_kind
from webhook.shapes import read
from webhook.workload import TEMPLATES, first_pod

# The refusals of a LimitRange, of a quota that needs a request, of Pod Security and of an invalid spec, which
# the API server tells apart only by its sentence. Any other may be about this user, or about a pod that has
# no controller.
_CERTAIN = re.compile(
    r"(usage|ratio) per (Container|Pod)|failed quota|violates PodSecurity|is invalid: \[?spec\."
)
_CLAIMS = ("spec", "volumeClaimTemplates")


async def pod_to_fit(client: Client, survey: Survey, objects: list[Json], source: str, namespace: str) -> Pod:
    """Return the pod of a file's one workload, as the webhook and then the API server would leave it."""
    found = [each for each in objects if group_and_kind(each) in (POD, *TEMPLATES)]
    if len(found) != 1:
        raise GpupackError(f"{source} has {len(found)} pods or workloads, and --fit takes one")
    [manifest], kind = found, group_and_kind(found[0])
    namespace = (manifest.get("metadata") or {}).get("namespace") or namespace
    context = await _context(client, survey, namespace)
    try:
        pod = (
            admit_pod(manifest, context)
            if kind == POD
            else first_pod(manifest, kind[1], TEMPLATES[kind], context)
        ).result
        pod = _as_created(pod, manifest, namespace)
        unstored = read(Pod, pod)
    except (Denial, PolicyError, Malformed) as error:
        raise GpupackError(f"{source}: gpupack would refuse its pod: {error}") from None
    stored = await survey.gaps.read("what the API server adds to the pod", _dry_run(client, pod, source))
    return Pod.model_validate(stored) if stored else unstored


async def require_admission(client: Client, pod: Pod) -> None:
    """Raise GpupackError if the API server is sure to refuse the next pod of a running pod's controller."""
    owner, namespace = pod.metadata.controller, pod.metadata.namespace
    if owner and (kind := kind_named(owner.kind)):
        with suppress(ApiError):
            manifest = await client.read(kind.path(owner.name, namespace=namespace))
            template = manifest["spec"].get("template") or {}
            source = f"stopped before {pod.metadata.key} of {owner.kind} {owner.name}"
            await _dry_run(client, _as_created(template, manifest, namespace), source)


def _as_created(template: Json, workload: Json, namespace: str) -> Json:
    """Return the pod for a template, with a volume for each of a StatefulSet's claims."""
    own = {key: lookup(template, ("metadata", key), dict) or {} for key in ("labels", "annotations")}
    if not (spec := lookup(template, ("spec",), dict)):
        raise Malformed("it has no pod template with a spec")
    for index in range(len(lookup(workload, _CLAIMS, list) or ())):
        name = lookup(workload, (*_CLAIMS, index, "metadata", "name"), str)
        others = [each for each in spec.get("volumes") or () if each.get("name") != name]
        spec = spec | {"volumes": [*others, {"name": name, "persistentVolumeClaim": {"claimName": name}}]}
    return {"metadata": {"generateName": "fit-", "namespace": namespace, **own}, "spec": spec}


async def _dry_run(client: Client, pod: Json, source: str) -> Json:
    try:
        stored, _ = await client.dry_run(pod, pod["metadata"]["namespace"])
    except ApiError as error:
        if _CERTAIN.search(str(error)):
            raise GpupackError(f"{source}: the API server would refuse its pod: {error}") from None
        raise
    return stored


async def _context(client: Client, survey: Survey, namespace: str) -> Context:
    """Return what the webhook would know when it admits a pod of that namespace."""
    read = survey.gaps.read
    owner, ranges, quotas, karpenter, status = await asyncio.gather(
        read(f"the namespace {namespace}", client.get(Namespace, namespace)),
        read("LimitRanges", client.list(LimitRange, namespace=namespace)),
        read("ClusterResourceQuotas", client.list(ClusterResourceQuota)),
        read("Karpenter's API", client.read(KARPENTER_API)),
        read(
            "Cluster Autoscaler's status",
            client.list(ConfigMap, params={"fieldSelector": f"metadata.name={AUTOSCALER_STATUS}"}),
        ),
    )
    return Context(
        survey.settings,
        namespace,
        (Layer(f"namespace {namespace}", owner.metadata.annotations),) if owner else (),
        _inventory(survey, autoscaled=bool(karpenter or status)),
        reads_stock_name=by_namespace(ranges or (), quotas or (), survey.settings).get(namespace),
        history_of=lambda workload: survey.peaks.get((namespace, workload), []),
    )


def _inventory(survey: Survey, *, autoscaled: bool) -> Inventory:
    def measured(node: str) -> frozenset[Offer]:
        return (
            measured_offers(GpuNode(status=survey.reports[node])) if node in survey.reports else frozenset()
        )

    patterns = survey.settings.resource_names
    return Inventory(
        ((NodeOffers.of(node, patterns), measured(name)) for name, node in survey.nodes.items()),
        autoscaled=autoscaled,
        complete=True,
    )
