"""How many GPUs each container of a pod asks for, and under which resource name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from cluster import names
from cluster.request import gpu_request, is_gpu_resource
from cluster.settings import Settings
from webhook.context import Refusal
from webhook.limits import OWN_RESOURCES, gpu_amounts
from webhook.patch import Path
from webhook.shapes import Template


@dataclass(frozen=True, slots=True)
class Demand:
    counts: Mapping[Path, int]  # by container; only those that get a GPU
    resource: str = names.ANY_RESOURCE
    several: bool = False  # the pod holds more than one GPU or replica at a time
    as_written: bool = False  # the pod's resources already are exactly this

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
        raise Refusal(f"{names.PLUGIN_GPU} can't go with {' and '.join(stock)}")
    if len(stock) > 1:
        return None
    counts = {**pinned, **(requests[stock[0]] if stock else {})}
    totals = gpu_request(pod.spec, settings.resource_names).resources
    several = max(counts.values()) > 1 or any(each.count > 1 for each in totals if each.resource in stock)
    resource = stock[0] if stock else recorded_resource(pod, settings) or names.ANY_RESOURCE
    return Demand(counts, resource, several, as_written=not pinned)


def recorded_resource(pod: Template, settings: Settings) -> str:
    """Return the pod's `gpupack.io/requested-resource`, or "" if the webhook would never write that."""
    name = pod.metadata.annotations.get(names.REQUESTED, "")[: names.LONGEST_KEY]
    is_card = is_gpu_resource(name, settings.resource_names) and not name.startswith(names.MIG_PREFIX)
    return name if is_card or name == names.ANY_RESOURCE else ""
