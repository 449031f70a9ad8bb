"""Admission of a set of manifests with no cluster, for `gpupack mutate`.

The manifests stand in for one: Namespaces among them give policy, and Nodes and GpuNodes say what is offered.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from cluster import names
from cluster.errors import GpupackError
from cluster.gpunode import GpuNode
from cluster.objects import Json, Namespace, Node
from cluster.settings import Settings
from cluster.unpinned import Unpinned
from webhook import precedence
from webhook.context import Context, Layer
from webhook.foreign import detect
from webhook.fraction import NotOffered
from webhook.inventory import Inventory, NodeOffers, measured_offers
from webhook.name_readers import LimitRange
from webhook.patch import Malformed, Patch, lookup, shortened
from webhook.review import POD, AdmissionRequest, group_and_kind, review
from webhook.shapes import Template, read
from webhook.workload import TEMPLATES, first_pod


@dataclass(frozen=True, slots=True)
class Preview:
    title: str  # such as "Deployment web"
    patch: Patch
    for_its_pods: list[str] = field(default_factory=list)
    error: str = ""


def preview(manifests: Sequence[Json], settings: Settings, namespace: str) -> list[Preview]:
    """Return a preview for each manifest but the nodes."""
    nodes, measured, layers, limited = {}, {}, {}, {}
    for manifest in manifests:
        with _naming(manifest):
            match manifest["kind"]:
                case "Node":
                    node = read(Node, manifest)
                    nodes[node.metadata.name] = NodeOffers.of(node, settings.resource_names)
                case "GpuNode":
                    report = read(GpuNode, manifest)
                    measured[report.metadata.name] = measured_offers(report)
                case "LimitRange" if read(LimitRange, manifest).names_a_gpu(settings):
                    limited[_metadata(manifest, "namespace") or namespace] = Unpinned.LIMIT_RANGE
                case "Namespace":
                    metadata = read(Namespace, _as_text(manifest, [])).metadata
                    layers[metadata.name] = (Layer(f"namespace {metadata.name}", metadata.annotations),)
    inventory = Inventory((facts, measured.get(name, frozenset())) for name, facts in nodes.items())

    previews = []
    for manifest in manifests:
        if manifest["kind"] in ("Node", "GpuNode"):
            continue
        its_namespace = _metadata(manifest, "namespace") or namespace
        context = Context(
            settings,
            its_namespace,
            layers.get(its_namespace, ()),
            inventory,
            reads_stock_name=limited.get(its_namespace),
        )
        previews.append(_preview(manifest, context, knows_nodes=bool(nodes)))
    return previews


def _preview(manifest: Json, context: Context, *, knows_nodes: bool) -> Preview:
    title, kind = _title(manifest), group_and_kind(manifest)
    if kind == ("", "Namespace"):
        return _namespace(manifest)
    if kind != POD and kind not in TEMPLATES:
        return _not_reviewed(manifest)
    if context.settings.exempts(context.namespace):
        result = Preview(title, Patch(manifest))
        result.patch.warn(f"not checked, as gpupack leaves the namespace {context.namespace} alone")
        return result
    unquoted: list[str] = []
    quoted = _as_text(manifest, unquoted)
    try:
        decision = review(AdmissionRequest(uid="", object=quoted), context)
    except Malformed as error:
        return Preview(title, Patch(manifest), error=str(error))
    result = Preview(title, decision.patch)
    for key in unquoted:
        result.patch.warn(f"put the value of {key} in quotes: the API server takes only text there")

    refusal = decision.refusal
    if refusal is None:
        written = read(Template, lookup(quoted, TEMPLATES.get(kind, ())) or {})
        for note in detect.notes(written, context.settings):
            result.patch.warn(note)
    if refusal is None and kind in TEMPLATES:
        try:
            pod = first_pod(result.patch.result, kind[1], TEMPLATES[kind], context)
        except NotOffered:  # it has been warned of
            return result
        return replace(result, for_its_pods=pod.reasons)
    if isinstance(refusal, NotOffered) and not knows_nodes:
        result.patch.warn(
            "its MIG profile depends on the nodes. To see the patch, also pass the output of "
            "kubectl get nodes,gpunodes -o yaml"
        )
        return result
    return replace(result, error=shortened(str(refusal or "")))


def _namespace(manifest: Json) -> Preview:
    """Check a Namespace's policy. The webhook never sees one, so only its first GPU pod shows a mistake."""
    result = Preview(_title(manifest), Patch(manifest))
    annotations = read(Namespace, _as_text(manifest, [])).metadata.annotations
    precedence.read_leniently(result.patch, annotations, "for its pods")
    precedence.warn_of_typos(result.patch, annotations)
    return result


def _not_reviewed(manifest: Json) -> Preview:
    """Warn if an object of another kind has containers. "Unchanged" alone would suggest it was checked."""
    result = Preview(_title(manifest), Patch(manifest))
    if _has_containers(manifest):
        kinds = ", ".join(kind for _, kind in (POD, *TEMPLATES))
        result.patch.warn(
            f"not checked, as gpupack doesn't review {manifest['apiVersion']} {manifest['kind']}, only the "
            f"pods made from it. It reviews Kubernetes' own {kinds}"
        )
    return result


def _has_containers(tree: Any) -> bool:
    if isinstance(tree, dict):
        return isinstance(tree.get("containers"), list) or _has_containers(list(tree.values()))
    return isinstance(tree, list) and any(map(_has_containers, tree))


def _as_text(tree: Any, unquoted: list[str]) -> Any:
    """Return a copy with every annotation's value as text. Adds the keys of the others to `unquoted`."""
    if not isinstance(tree, dict):
        return tree
    copy = {key: _as_text(value, unquoted) for key, value in tree.items()}
    if not isinstance(annotations := copy.get("annotations"), dict):
        return copy
    for key, value in annotations.items():
        if isinstance(value, bool | int | float):
            annotations[key] = json.dumps(value)
            unquoted.append(key)
        elif value is None and key.startswith(names.PREFIX):  # the API server reads it as ""
            annotations[key] = ""
    return copy


@contextmanager
def _naming(manifest: Json) -> Iterator[None]:
    try:
        yield
    except (Malformed, ValueError) as error:
        raise GpupackError(f"{_title(manifest)}: {error}") from None


def _title(manifest: Json) -> str:
    return f"{manifest['kind']} {_metadata(manifest, 'name') or _metadata(manifest, 'generateName')}".strip()


def _metadata(manifest: Json, key: str) -> str:
    metadata = manifest.get("metadata")
    return str(metadata.get(key) or "") if isinstance(metadata, dict) else ""
