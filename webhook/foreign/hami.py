"""HAMi's resources and annotations, read with HAMi's units."""

from dataclasses import replace

from cluster import names
from cluster.policy import _LARGEST_MIB, FRACTION, MEMORY, Policy, Sharing, Strategy
from cluster.quantity import to_count, to_number
from cluster.request import amount, gpu_request
from webhook.context import Denial
from webhook.foreign.system import System, Translation, parsed
from webhook.shapes import ContainerWithEnv, Template

_MIB = "nvidia.com/gpumem"
_PERCENT = "nvidia.com/gpumem-percentage"
_CORES = "nvidia.com/gpucores"
_PRIORITY = "nvidia.com/priority"
_SHARES = (_MIB, _PERCENT, _CORES)
_RESOURCES = (*_SHARES, _PRIORITY)

_MODEL_LISTS = {"nvidia.com/use-gputype": "models", "nvidia.com/nouse-gputype": "exclude-models"}
_MODE = "nvidia.com/vgpu-mode"
_MODES: dict[str, tuple[Sharing, ...] | None] = {"hami-core": None, "mig": ("mig",), "mps": ("mps",)}
_STRATEGY_KEYS = ("hami.io/gpu-scheduler-policy", "hami.io/node-scheduler-policy")  # the stronger first
_STRATEGIES: dict[str, Strategy] = {"binpack": "pack", "spread": "spread"}
_BY_UUID = "The pod may get any card; a nodeSelector can choose its node"
_UNMATCHED = {
    "nvidia.com/use-gpuuuid": _BY_UUID,
    "nvidia.com/nouse-gpuuuid": _BY_UUID,
    "nvidia.com/numa-bind": "",
    "hami.io/device-scoring-weights": "",
}


def _requests(pod: Template) -> list[str]:
    listed = (
        name
        for _, container in pod.containers()
        for name in container.resources.limits | container.resources.requests
        if name in _RESOURCES and to_count(amount(container, name))
    )
    return list(dict.fromkeys(listed))


def _hints(pod: Template) -> list[str]:
    """Return HAMi's annotations on the pod, and its resources that are 0, as the highest priority is."""
    keys = (*_MODEL_LISTS, _MODE, *_STRATEGY_KEYS, *_UNMATCHED)
    listed = {
        name for _, each in pod.containers() for name in each.resources.limits | each.resources.requests
    }
    zeros = listed.intersection(_RESOURCES).difference(_requests(pod))
    return [key for key in keys if key in pod.metadata.annotations] + sorted(zeros)


def _translate(pod: Template) -> Translation:
    result = Translation()
    _read_resources(pod, result)
    annotations = pod.metadata.annotations
    for key, ours in _MODEL_LISTS.items():
        # HAMi matches any part of a model's name.
        if listed := [f"*{name.strip()}*" for name in annotations.get(key, "").split(",") if name.strip()]:
            result.policy = result.policy.over(parsed(key, {names.PREFIX + ours: ",".join(listed)}))
    modes = annotations.get(_MODE, "")[:200].lower().replace(",", " ").split() or ["hami-core"]
    if unknown := [mode for mode in modes if mode not in _MODES]:
        raise Denial(f"{_MODE}: {unknown[0][:60]!r} is not one of {', '.join(_MODES)}")
    sharing = (
        None
        if "hami-core" in modes
        else tuple(dict.fromkeys(each for mode in modes for each in _MODES[mode] or ()))
    )
    result.policy = replace(result.policy, sharing=sharing, strategy=_strategy(pod, result))
    for key, why in _UNMATCHED.items():
        if annotations.get(key, "").strip().lower() not in ("", "false"):
            result.drop(key, why)
    return result


def _read_resources(pod: Template, result: Translation) -> None:
    """Set the counts and the size. Each container has its own size in HAMi, and gpupack's covers the pod."""
    units = set()
    for path, container in pod.containers():
        mib, percent, cores = (_amount(container, name) for name in _SHARES)
        if mib > _LARGEST_MIB:
            raise Denial(
                f"container {container.name!r}: {_MIB} can't be translated: it counts MiB, so "
                f"{amount(container, _MIB)} is more than any card has. For 4Gi, write 4096"
            )
        for name, value in ((_PERCENT, percent), (_CORES, cores)):
            if value > 100:
                raise Denial(f"container {container.name!r}: {name}: {value} must be from 0 to 100")
        if _PRIORITY in container.resources.limits | container.resources.requests:
            result.drop(_PRIORITY, "A PriorityClass decides which pod is placed first")
        if names.GPU in container.resources.limits | container.resources.requests:
            # Applied again, a pinned pod has the manifest's limit beside the stored request of 0.
            count = to_count(container.resources.limits.get(names.GPU) or amount(container, names.GPU))
        else:
            count = int(bool(mib or percent or cores))
        if count > 0:
            result.counts[path] = count
            result.exclusive |= cores == 100
            units.add(_MIB if mib else _PERCENT if percent else "a whole card")
    if len(units) > 1:
        raise Denial(
            f"the pod's containers ask for {' and '.join(sorted(units))}, which don't add up to one size "
            f"for the pod. Give each of them {_MIB}"
        )

    if _MIB in units:
        result.policy = parsed(_MIB, {MEMORY: f"{_total(pod, _MIB, result)}Mi"})
    elif _PERCENT in units:
        result.policy = parsed(_PERCENT, {FRACTION: f"{_total(pod, _PERCENT, result)}%"})
    else:
        result.exclusive_unless_sized = bool(units)
    if result.policy.sized and len(result.counts) > 1:
        result.warnings.append(
            "a size covers the whole pod, so its containers' sizes are added up on each card"
        )
    if cores := _total(pod, _CORES, result):
        result.policy = result.policy.over(Policy(compute=min(cores, 100)))
        if not result.exclusive:
            result.warnings.append(f"{_CORES} is not enforced: gpupack uses it only to rank cards")


def _strategy(pod: Template, result: Translation) -> Strategy | None:
    chosen: Strategy | None = None
    for key in _STRATEGY_KEYS:
        for word in pod.metadata.annotations.get(key, "")[:200].lower().replace(",", " ").split():
            if word not in _STRATEGIES:
                result.drop(f"{word!r} in {key}")
            elif chosen is None:
                chosen = _STRATEGIES[word]
            elif chosen != _STRATEGIES[word]:
                result.drop(f"{word!r} in {key}", f"One strategy covers nodes and cards, here {chosen}")
    return chosen


def _amount(container: ContainerWithEnv, resource: str) -> int:
    value = to_number(amount(container, resource))
    if value < 0 or value.denominator != 1:
        raise Denial(
            f"container {container.name!r}: {resource}: {amount(container, resource)} is not a whole number "
            "of 0 or more"
        )
    return int(value)


def _total(pod: Template, resource: str, result: Translation) -> int:
    """Return the most of a resource that the containers with a GPU hold at one time."""
    with_gpu = {container.name for path, container in pod.containers() if path in result.counts}
    groups = {
        group: [each for each in getattr(pod.spec, group) if each.name in with_gpu]
        for group in ("containers", "init_containers")
    }
    request = gpu_request(pod.spec.model_copy(update=groups), (resource,))
    return sum(each.count for each in request.resources)


HAMI = System("hami", "HAMi", "hami-scheduler", _RESOURCES, _requests, _hints, _translate)
