"""A second `kubectl apply` of a bare pod.

It sends the manifest's values again, over those that admission changed. A pod's spec can't change, so the API
server would refuse an update in which the user changed nothing. This puts back what admission wrote.
"""

from cluster import names
from cluster.names import DEFAULT_SCHEDULER
from cluster.objects import Container, Json
from cluster.policy import Policy
from cluster.quantity import parse_quantity
from cluster.request import gpu_request, is_gpu_resource
from cluster.settings import Settings
from webhook.context import Refusal
from webhook.inventory import WELL_KNOWN_LABELS
from webhook.limits import SECTIONS
from webhook.patch import Patch, Path
from webhook.pinning import defines_the_variable
from webhook.shapes import Template, read
from webhook.steering import as_json

_WHY = "keep what admission gave the pod"


def readmit_pod(raw: Json, stored: Json, settings: Settings) -> Patch:
    patch, before = Patch(raw), Patch(stored)
    new, old = read(Template, raw), read(Template, stored)
    if names.ADMITTED not in old.metadata.annotations:
        return patch

    if (new.spec.scheduler_name, old.spec.scheduler_name) == (DEFAULT_SCHEDULER, settings.scheduler_name):
        patch.set(("spec", "schedulerName"), settings.scheduler_name, _WHY)

    # A client replaces these two whole, so its own entries push ours out.
    tolerations: Path = ("spec", "tolerations")
    for ours in map(as_json, settings.tolerations):
        if ours in (before.get(tolerations) or ()) and ours not in (patch.get(tolerations) or ()):
            patch.append(tolerations, ours, _WHY)
    for key in WELL_KNOWN_LABELS if settings.selector == "auto" else settings.selector:
        if key in old.spec.node_selector and key not in new.spec.node_selector:
            patch.set(("spec", "nodeSelector", key), old.spec.node_selector[key], _WHY)

    size = Policy.parse(old.metadata.annotations, lenient=True)
    pinned = gpu_request(old.spec, ()).pinned
    old_containers = dict(old.containers())
    for path, container in new.containers():
        if (was := old_containers.get(path)) is None or was.name != container.name:
            continue
        if size.sized:
            _keep_resources(patch, path, container, was, size, settings)
        env = (*path, "env")
        if pinned and _other_variables(patch.get(env)) == _other_variables(before.get(env)):
            patch.set(env, before.get(env), _WHY)
    return patch


def _keep_resources(
    patch: Patch, path: Path, new: Container, old: Container, size: Policy, settings: Settings
) -> None:
    for section in SECTIONS:
        stored = getattr(old.resources, section)
        for name, text in getattr(new.resources, section).items():
            if not is_gpu_resource(name, settings.resource_names) or text == stored.get(name):
                continue
            amount = parse_quantity(text)
            if amount >= 1:  # a real change, which the API server refuses in its own words
                continue
            if amount and amount != size.fraction:
                raise Refusal("a pod's GPU size can't change. Delete the pod and create it again")
            if name in stored:
                patch.set((*path, "resources", section, name), stored[name], _WHY)
            else:
                patch.remove((*path, "resources", section, name), _WHY)


def _other_variables(env: list[Json] | None) -> list[Json]:
    return [variable for variable in env or () if not defines_the_variable(variable)]
