"""Pinning with `env` or `cdi`: bind writes an annotation, and one container reads it as a variable."""

from cluster import names
from cluster.names import DEFAULT_SCHEDULER
from cluster.objects import Json
from cluster.settings import Settings
from webhook import steering
from webhook.context import Refusal
from webhook.patch import Patch, Path
from webhook.shapes import ContainerWithEnv, Template

VARIABLE = "NVIDIA_VISIBLE_DEVICES"

_CARD_FIELD = f"metadata.annotations['{names.CARDS}']"
_FROM_ANNOTATION: Json = {
    "name": VARIABLE,
    "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": _CARD_FIELD}},
}
# CUDA images preset `all`, so a container with no value of its own would see every card.
_NO_CARD: Json = {"name": VARIABLE, "value": "void"}


def pin(patch: Patch, pod: Template, chosen: Path, settings: Settings) -> None:
    """Make the chosen container's variable read the card that bind writes, and void the others'."""
    otherwise = f"or ask for a replica with {names.GPU}: 1"
    if pod.spec.node_name:
        raise Refusal(
            "a pinned fraction gets its card when it is scheduled, and spec.nodeName skips that. "
            f"Use a nodeSelector on kubernetes.io/hostname instead, {otherwise}"
        )
    if pod.spec.scheduler_name not in ("", DEFAULT_SCHEDULER, settings.scheduler_name):
        raise Refusal(
            f"only {settings.scheduler_name} can give a pinned fraction its card, and this pod names "
            f"{pod.spec.scheduler_name}. Remove spec.schedulerName, {otherwise}"
        )
    if why := steering.bypass(pod.spec, settings):
        raise Refusal(f"this pod can't have a pinned fraction, as {why}. Ask for {names.GPU}: 1")
    for path, container in pod.containers():
        if path == chosen:
            why = f"give container {container.name} the card that the scheduler chooses"
            _set_variable(patch, path, container, _FROM_ANNOTATION, why)
        else:
            _set_variable(patch, path, container, _NO_CARD, "hide the cards from the other containers")


def unpin(patch: Patch, pod: Template) -> None:
    """Remove the variable from a copy of a pinned pod. It would be empty, and hide the plugin's card."""
    for path, container in pod.containers():
        for index in reversed(_definitions(container)):
            if _reads_card(patch, (*path, "env", index)):
                patch.remove((*path, "env", index), f"let the device plugin set {VARIABLE}")


def remove_variable(patch: Patch, path: Path, why: str) -> bool:
    """Remove a container's own definitions of the variable, and return whether it had any."""
    env = patch.get((*path, "env")) or []
    found = [index for index, entry in enumerate(env) if defines_the_variable(entry)]
    for index in reversed(found):
        patch.remove((*path, "env", index), why)
    return bool(found)


def pinned_container(patch: Patch, pod: Template) -> str | None:
    """Return the name of the container that already reads the card, in a pod that was pinned before."""
    for path, container in pod.containers():
        if any(_reads_card(patch, (*path, "env", index)) for index in _definitions(container)):
            return container.name
    return None


def defines_the_variable(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("name") == VARIABLE


def _set_variable(patch: Patch, path: Path, container: ContainerWithEnv, wanted: Json, why: str) -> None:
    if not (definitions := _definitions(container)):
        patch.append((*path, "env"), wanted, why)
    for index in definitions:
        patch.set((*path, "env", index), wanted, why)


def _definitions(container: ContainerWithEnv) -> list[int]:
    return [index for index, variable in enumerate(container.env) if defines_the_variable(variable)]


def _reads_card(patch: Patch, variable: Path) -> bool:
    return bool(patch.get((*variable, "valueFrom", "fieldRef", "fieldPath")) == _CARD_FIELD)
