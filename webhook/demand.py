"""How many GPUs each container of a pod asks for, and under which resource name."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cluster import names
from cluster.policy import FRACTION, MEMORY, Policy
from cluster.request import gpu_request, is_gpu_resource
from cluster.settings import Settings
from webhook import fraction
from webhook.context import Denial
from webhook.limits import OWN_RESOURCES, gpu_amounts
from webhook.patch import Path
from webhook.shapes import Template

Warn = Callable[[str], object]


@dataclass(frozen=True, slots=True)
class Demand:
    counts: Mapping[Path, int]  # by container; only those that get a GPU
    resource: str = names.ANY_RESOURCE
    several: bool = False  # the pod holds more than one GPU or replica at a time
    as_written: bool = False  # the pod's resources already are exactly this
    separate: bool = False  # its containers must not share their cards

    @property
    def cards(self) -> int:
        """Return how many different cards the pod gets if it is pinned. Its containers share them."""
        return max(self.counts.values())

    @property
    def is_fraction(self) -> bool:
        """Return whether the pod named no resource, which leaves the choice to the webhook."""
        return self.resource == names.ANY_RESOURCE


def requested(pod: Template, settings: Settings) -> dict[str, dict[Path, int]]:
    """Return the pod's GPU requests other than zero: the count in each container, by resource."""
    found: dict[str, dict[Path, int]] = {}
    for path, container in pod.containers():
        for name, amount in gpu_amounts(container, settings.resource_names).items():
            if amount:
                found.setdefault(name, {})[path] = math.ceil(amount)
    return found


def whole_demand(
    pod: Template, requests: Mapping[str, Mapping[Path, int]], settings: Settings
) -> Demand | None:
    """Return the demand of a pod that requests whole GPUs, or None if it mixes several resources.

    A pod that was pinned before, and is back as a copy or after another webhook, asks for what it first did.
    """
    stock = [name for name in requests if name not in OWN_RESOURCES]
    pinned = requests.get(names.PLUGIN_GPU, {})
    if pinned and (len(stock) > 1 or any(name.startswith(names.MIG_PREFIX) for name in stock)):
        raise Denial(f"{names.PLUGIN_GPU} can't go with {' and '.join(stock)}")
    if len(stock) > 1:
        return None
    counts = {**pinned, **(requests[stock[0]] if stock else {})}
    totals = gpu_request(pod.spec, settings.resource_names).resources
    several = max(counts.values()) > 1 or any(each.count > 1 for each in totals if each.resource in stock)
    resource = stock[0] if stock else recorded_resource(pod, settings) or names.ANY_RESOURCE
    return Demand(counts, resource, several, as_written=not pinned)


def read_demand(pod: Template, policy: Policy, settings: Settings, warn: Warn) -> Demand | None:
    """Return the demand in a pod's resources, or in its size if it has none. None if it mixes resources."""
    requests = requested(pod, settings)
    if names.MARKER in requests:
        raise Denial(
            f"{names.MARKER} was for `pinning: env` and `cdi`, which are gone. Remove it and "
            f"{names.VISIBLE_DEVICES} from the pod, and keep its size"
        )
    if names.PLUGIN_GPU in requests and not recorded_resource(pod, settings):
        warn(f"{names.PLUGIN_GPU} is written by gpupack. Ask for {names.GPU}, or give only a size")
    demand = whole_demand(pod, requests, settings) if requests else _fraction_demand(pod, policy, warn)
    if demand and demand.is_fraction and not (policy.sized or policy.auto):
        raise Denial(
            f"the pod requests {names.PLUGIN_GPU} but has no size. Add {MEMORY} or {FRACTION}; "
            "for a copy made by kubectl debug, pass --keep-annotations"
        )
    return demand


def _fraction_demand(pod: Template, policy: Policy, warn: Warn) -> Demand:
    """Return the demand of a pod that has only a size."""
    path, name = fraction.choose_container(pod, policy.container)
    if len(pod.spec.containers) > 1 and not (policy.container or fraction.default_container(pod)):
        warn(f"the GPU goes to the first container, {name}. To choose, set {names.PREFIX}container")
    if claims := pod.spec.resource_claims:  # only its DeviceClass tells what a claim is for
        warn(
            f"this pod gets a GPU for its size, besides its resource claim {claims[0].get('name')}. "
            "If that claim is for a GPU, remove the size"
        )
    return Demand({path: 1})


def recorded_resource(pod: Template, settings: Settings) -> str:
    """Return the pod's `gpupack.io/requested-resource`, or "" if the webhook would never write that."""
    name = pod.metadata.annotations.get(names.REQUESTED, "")[: names.LONGEST_KEY]
    is_card = is_gpu_resource(name, settings.resource_names) and not name.startswith(names.MIG_PREFIX)
    return name if is_card or name == names.ANY_RESOURCE else ""
