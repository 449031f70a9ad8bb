"""The simulated kubelet's admission of a bound pod: allocate its devices, or reject it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from cluster import names
from cluster.quantity import to_milli
from lab import plugin
from lab.hardware import Device, NodeSpec
from lab.kube import Object


class RefusedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Grant:
    """One device ID, given to one container."""

    container: str
    resource: str
    device_id: str

    @property
    def uuid(self) -> str:
        return self.device_id.partition("::")[0]


def allocate(pod: Object, spec: NodeSpec, unavailable: Collection[str], rng: Random) -> list[Grant]:
    """Give each container its devices, from those that are neither allocated nor unhealthy."""
    served: dict[str, list[Device]] = defaultdict(list)
    for device in () if spec.offers_nothing else spec.devices():
        served[device.resource].append(device)
    taken = set(unavailable)
    grants: list[Grant] = []
    reusable: dict[str, list[str]] = defaultdict(list)  # of init containers that will have ended
    lasting = [container["name"] for container in lasting_containers(pod)]
    for container in [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]:
        for resource, milli in _requests(container).items():
            if resource not in served:
                continue
            count = milli // 1000
            check_replica_count(resource, count, spec)
            reused = reusable[resource][:count]
            fresh = _pick(served[resource], count - len(reused), taken, spec, rng)
            grants += [Grant(container["name"], resource, device_id) for device_id in reused + fresh]
            if container["name"] in lasting:
                del reusable[resource][:count]
            else:
                reusable[resource] += fresh
    return grants


def check_replica_count(resource: str, count: int, spec: NodeSpec) -> None:
    """Refuse several replicas in one Allocate call, where the stock plugin does."""
    if count <= 1 or spec.replicas == 1:
        return
    if spec.plugin == "gke":
        if not spec.mps or len(spec.devices()) > 1:
            raise plugin_refusal(f"invalid request for sharing GPU, at most 1 {resource} can be requested")
    elif spec.mps or spec.one_replica_only:
        raise plugin_refusal(
            f'invalid allocation request for "{resource}": '
            f"invalid request: maximum request size for shared resources is 1; found {count}"
        )


def plugin_refusal(message: str, code: str = "Unknown") -> RefusedError:
    """Return the kubelet's rejection of a pod for which a device plugin's Allocate has failed."""
    return _allocation_failed(f"rpc error: code = {code} desc = {message}")


def check_fit(wanted: Counter[str], requested: Counter[str], allocatable: Mapping[str, str]) -> None:
    """Apply the scheduler's resource check again. A resource that the node doesn't list is ignored."""
    for resource, milli in wanted.items():
        if resource in allocatable and requested[resource] + milli > to_milli(allocatable[resource]):
            raise RefusedError(
                f"OutOf{resource}", f"Pod was rejected: Node didn't have enough resource: {resource}"
            )


def effective_requests(pod: Object) -> Counter[str]:
    """Return a pod's effective request for each resource in thousandths, as the kubelet counts it."""
    running: Counter[str] = Counter()
    peak = Counter({"pods": 1000})
    for container in pod["spec"].get("initContainers", []):
        peak |= running + _requests(container)
        if container.get("restartPolicy") == "Always":
            running += _requests(container)
    return peak | sum(map(_requests, pod["spec"]["containers"]), running)


def lasting_containers(pod: Object) -> list[Object]:
    sidecars = [
        each for each in pod["spec"].get("initContainers", []) if each.get("restartPolicy") == "Always"
    ]
    return [*sidecars, *pod["spec"]["containers"]]


def named_cards(container: Object) -> list[str]:
    """Return the UUIDs that a container asks the runtime for directly, without the device plugin."""
    values = (
        each.get("value", "") for each in container.get("env", []) if each["name"] == names.VISIBLE_DEVICES
    )
    value = next(values, "")
    listed = (name.rpartition("=")[2].strip() for name in value.split(","))
    return [name for name in listed if name not in ("", "all", "none", "void")]


def _pick(devices: Sequence[Device], count: int, taken: set[str], spec: NodeSpec, rng: Random) -> list[str]:
    free = {device.uuid: [each for each in device.ids if each not in taken] for device in devices}
    in_use = {uuid: spec.replicas - len(ids) for uuid, ids in free.items()}
    cards = plugin.choose(in_use, spec.replicas, count, "any" if spec.plugin == "gke" else spec.policy, rng)
    if cards is None:
        raise _allocation_failed(
            f"requested number of devices unavailable for {devices[0].resource}. "
            f"Requested: {count}, Available: {sum(map(len, free.values()))}"
        )
    picked = [free[card].pop(rng.randrange(len(free[card]))) for card in cards]
    taken.update(picked)
    return picked


def _allocation_failed(cause: str) -> RefusedError:
    message = f"Pod was rejected: Allocate failed due to {cause}, which is unexpected"
    return RefusedError("UnexpectedAdmissionError", message)


def _requests(container: Object) -> Counter[str]:
    resources = container.get("resources", {})
    written = resources.get("limits", {}) | resources.get("requests", {})
    return +Counter({resource: to_milli(quantity) for resource, quantity in written.items()})
