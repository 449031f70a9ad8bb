"""Admission of an update to a bare pod, as sent by a second `kubectl apply`.

It sends the manifest's values again, over those that admission changed. A pod's spec can't change, so the API
server would refuse an update in which the user changed nothing. This puts back what admission wrote.
"""

from cluster import names
from cluster.matching import Requirement
from cluster.names import DEFAULT_SCHEDULER
from cluster.objects import Container, Json
from cluster.policy import MEMORY, Policy
from cluster.quantity import to_number
from cluster.request import is_gpu_resource
from cluster.settings import Settings
from webhook.context import Denial
from webhook.demand import requested
from webhook.foreign import detect
from webhook.foreign.translate import remove_resources
from webhook.inventory import WELL_KNOWN_LABELS
from webhook.limits import OWN_RESOURCES, SECTIONS
from webhook.patch import Patch, Path
from webhook.shapes import ANNOTATIONS, Template, read
from webhook.steering import as_json
from webhook.variables import is_ours

_FIXED = "a pod's GPU size can't change. Delete the pod and create it again"
_WHY = "keep what admission gave the pod"


def readmit_pod(raw: Json, stored: Json, settings: Settings) -> Patch:
    """Return the patch that restores what admission changed, in an update of the stored pod."""
    patch, before = Patch(raw), Patch(stored)
    new, old = read(Template, raw), read(Template, stored)
    if names.ADMITTED not in old.metadata.annotations:
        return patch

    replaced = (DEFAULT_SCHEDULER, *(system.scheduler for system in detect.translated(settings)))
    ours = (DEFAULT_SCHEDULER, settings.scheduler_name)
    if new.spec.scheduler_name in replaced and old.spec.scheduler_name in ours:
        patch.set(("spec", "schedulerName"), old.spec.scheduler_name, _WHY)

    # A client replaces these two whole, so its own entries push ours out.
    tolerations: Path = ("spec", "tolerations")
    for added in map(as_json, settings.tolerations):
        if added in (before.get(tolerations) or ()) and added not in (patch.get(tolerations) or ()):
            patch.append(tolerations, added, _WHY)
    for key in WELL_KNOWN_LABELS if settings.selector == "auto" else settings.selector:
        if key in old.spec.node_selector and key not in new.spec.node_selector:
            patch.set(("spec", "nodeSelector", key), old.spec.node_selector[key], _WHY)

    named = Requirement(key="metadata.name", operator="In", values=[new.spec.node_name])
    if any(named in term.match_fields for term in old.spec.required_terms):
        _restore(patch, before, ("spec", "nodeName"))
        _restore(patch, before, ("spec", "affinity"))
    if (
        names.LEARNED in old.metadata.annotations
        and Policy.parse(new.metadata.annotations, lenient=True).auto
    ):
        _restore(patch, before, (*ANNOTATIONS, MEMORY))

    size = Policy.parse(old.metadata.annotations, lenient=True)
    pinned = any(name in OWN_RESOURCES for name in requested(old, settings))
    translated = _keep_translation(patch, new, old, size, settings)
    if translated or names.REQUESTED in old.metadata.annotations:
        _keep_resource_name(patch, before, new, old, settings)
    old_containers = dict(old.containers())
    for path, container in new.containers():
        if (was := old_containers.get(path)) is None or was.name != container.name:
            continue
        if size.sized or pinned:
            _keep_resources(patch, path, container, was, size, settings)
        env = (*path, "env")
        if _own_variables(patch.get(env)) == _own_variables(before.get(env)) and before.get(env):
            patch.set(env, before.get(env), _WHY)
    return patch


def _keep_translation(patch: Patch, new: Template, old: Template, size: Policy, settings: Settings) -> bool:
    """Remove another system's resources again, and return whether the update is written for that system."""
    found = False
    for system in detect.translated(settings):
        if any(key in system.resources for key in system.requests(old) + system.hints(old)):
            continue  # it wasn't translated, and its resources can't change
        if any(key in system.resources for key in system.requests(new)):
            asked = system.translate(new)
            resized = (asked.policy.memory, asked.policy.fraction) != (size.memory, size.fraction)
            if asked.policy.sized and resized and not asked.exclusive:
                raise Denial(_FIXED)
        if system.requests(new) or system.hints(new) or new.spec.scheduler_name == system.scheduler:
            remove_resources(patch, new, system)
            found = True
    return found


def _keep_resource_name(
    patch: Patch, before: Patch, new: Template, old: Template, settings: Settings
) -> None:
    """Take back the whole GPUs that admission renamed, if the manifest still asks for as many."""
    held = requested(old, settings)
    counts = {path: count for each in held.values() for path, count in each.items()}
    recorded = old.metadata.annotations.get(names.REQUESTED, names.ANY_RESOURCE)
    name = names.GPU if recorded == names.ANY_RESOURCE else recorded
    asked = requested(new, settings).get(name, {})
    same = asked.keys() <= counts.keys() and max(asked.values(), default=0) == max(counts.values(), default=0)
    if name in held or not same:
        return
    for path in asked:
        for section in SECTIONS:
            if to_number(patch.get((*path, "resources", section, name)) or 0) >= 1:
                _restore(patch, before, (*path, "resources", section, name))


def _restore(patch: Patch, before: Patch, path: Path) -> None:
    if (value := before.get(path)) is None:
        patch.remove(path, _WHY)
    else:
        patch.set(path, value, _WHY)


def _keep_resources(
    patch: Patch, path: Path, new: Container, old: Container, size: Policy, settings: Settings
) -> None:
    for section in SECTIONS:
        stored = getattr(old.resources, section)
        for name, text in getattr(new.resources, section).items():
            if not is_gpu_resource(name, settings.resource_names) or text == stored.get(name):
                continue
            amount = to_number(text)
            if amount >= 1:  # a real change, which the API server refuses in its own words
                continue
            if amount and amount != size.fraction:
                raise Denial(_FIXED)
            if name in stored:
                patch.set((*path, "resources", section, name), stored[name], _WHY)
            else:
                patch.remove((*path, "resources", section, name), _WHY)


def _own_variables(env: list[Json] | None) -> list[Json]:
    """Return the variables that admission neither adds nor removes."""
    entries = (each for each in env or () if isinstance(each, dict))
    return [each for each in entries if not (is_ours(each) or each.get("name") == names.VISIBLE_DEVICES)]
