"""KAI Scheduler's annotations, read with KAI's units."""

import re
from dataclasses import replace

from cluster import names
from cluster.policy import FRACTION, MEMORY, Policy
from cluster.quantity import to_count
from cluster.request import amount
from webhook.context import Denial
from webhook.foreign.system import System, Translation, parsed
from webhook.patch import Path
from webhook.shapes import Template

_FRACTION = "gpu-fraction"
_MIB = "gpu-memory"
_CARDS = "gpu-fraction-num-devices"
_CONTAINER = "gpu-fraction-container-name"
_MPS = "mps"
_QUEUE_LABELS = ("kai.scheduler/queue", "runai/queue")
_CONTAINER_MEMORY = re.compile(r"nvidia\.com/container\.(.+)\.gpu-memory\.(request|limit)")
_CONTAINER_MODE = re.compile(r"nvidia\.com/container\..+\.gpu-compute\.mode")


def _requests(pod: Template) -> list[str]:
    annotations = pod.metadata.annotations
    return [key for key in annotations if key in (_FRACTION, _MIB) or _CONTAINER_MEMORY.fullmatch(key)]


def _hints(pod: Template) -> list[str]:
    keys = [key for key in pod.metadata.annotations if key in (_CARDS, _CONTAINER)]
    return keys + [key for key in _QUEUE_LABELS if key in pod.metadata.labels]


def _translate(pod: Template) -> Translation:
    result, annotations = Translation(), pod.metadata.annotations
    for key in _QUEUE_LABELS:
        if key in pod.metadata.labels:
            result.drop(f"the label {key}", "A ResourceQuota or Kueue can limit a team")
    for key, value in annotations.items():
        if _CONTAINER_MODE.fullmatch(key) and value.strip() != "time-slicing":
            result.drop(
                f"{value[:60]!r} in {key}", "The device plugin's configuration decides how cards are shared"
            )

    keys = _requests(pod)
    wants_mps = annotations.get(_MPS, "").strip().lower() == "true"
    if not keys:
        for key in [key for key in (_CARDS, _CONTAINER) if key in annotations] + [_MPS] * wants_mps:
            result.warnings.append(f"the annotation {key} has no effect without {_FRACTION} or {_MIB}")
        return result
    if len(keys) > 1 and (pod_wide := [key for key in keys if key in (_FRACTION, _MIB)]):
        other = next(key for key in keys if key != pod_wide[0])
        raise Denial(f"the annotations {pod_wide[0]} and {other} both give a size. Keep one of them")

    if keys[0] in (_FRACTION, _MIB):
        result.policy = _fraction(pod) if keys[0] == _FRACTION else _mib(pod)
        first = pod.spec.containers[0].name if pod.spec.containers else ""
        paths = [_path(pod, annotations.get(_CONTAINER, "").strip() or first, _CONTAINER)]
    else:
        paths = _read_container_sizes(pod, keys, result)
    for path, container in pod.containers():
        if path not in paths and to_count(amount(container, names.GPU)):
            raise Denial(
                f"{keys[0]} asks for a share of a GPU, and the container {container.name!r} for {names.GPU}. "
                "A size covers the whole pod: keep one of them"
            )
    result.counts = dict.fromkeys(paths, _positive(pod, _CARDS, "cards") if _CARDS in annotations else 1)
    if wants_mps:
        result.policy = replace(result.policy, sharing=("mps",))
    return result


def _fraction(pod: Template) -> Policy:
    text = pod.metadata.annotations[_FRACTION]
    policy = Policy.parse({FRACTION: text}, lenient=True)
    if policy.fraction in (None, 1) or "%" in text:
        raise Denial(f'{_FRACTION}: {text[:60]!r} is not a decimal between 0 and 1. Example: "0.25"')
    return policy


def _mib(pod: Template) -> Policy:
    return parsed(_MIB, {MEMORY: f"{_positive(pod, _MIB, 'MiB, with no unit')}Mi"})


def _read_container_sizes(pod: Template, keys: list[str], result: Translation) -> list[Path]:
    """Set the size to the sum of the containers' requests, and return those containers."""
    sizes: dict[Path, dict[str, int]] = {}
    for key in keys:
        name, bound = _CONTAINER_MEMORY.findall(key)[0]
        mib = parsed(key, {MEMORY: pod.metadata.annotations[key]}).memory or 0
        sizes.setdefault(_path(pod, name, key), {})[bound] = mib
    total = 0
    for bounds in sizes.values():
        request, limit = bounds.get("request") or bounds["limit"], bounds.get("limit") or bounds["request"]
        if request > limit:
            raise Denial(f"a container's gpu-memory.request, {request}Mi, is above its limit, {limit}Mi")
        if request < limit:
            result.drop("a gpu-memory.limit above the request", "The request is the size, and the only cap")
        total += request
    result.policy = parsed(keys[0], {MEMORY: f"{total}Mi"})
    return list(sizes)


def _positive(pod: Template, key: str, unit: str) -> int:
    text = pod.metadata.annotations[key]
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or int(text.strip()) == 0:
        raise Denial(f"{key}: {text[:60]!r} is not a positive whole number of {unit}")
    return int(text.strip())


def _path(pod: Template, name: str, key: str) -> Path:
    paths = {container.name: path for path, container in pod.containers()}
    if name not in paths:
        raise Denial(f"{key}: the pod has no container {name[:63]!r}. It has {', '.join(paths) or 'none'}")
    return paths[name]


KAI = System("kai", "KAI Scheduler", "kai-scheduler", (), _requests, _hints, _translate)
