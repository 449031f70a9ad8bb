"""What the demo shows, all of it read back from the cluster's pods and GpuNodes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from cluster import names
from cluster.gpunode import Device, GpuNode
from lab.kube import Kube, Object
from lab.program import USES_MIB


@dataclass(frozen=True)
class Card:
    """A card or a MIG slice."""

    node: str
    device: Device
    needs: Mapping[str, int]  # MiB, by pod
    held: bool  # by a holder pod

    @property
    def memory_mib(self) -> int:
        return self.device.memory_mib or 0

    @property
    def stray_mib(self) -> int:
        return self.device.stray_mib or 0

    @property
    def needed_mib(self) -> int:
        return self.stray_mib + sum(self.needs.values())

    @property
    def over_committed(self) -> bool:
        return self.needed_mib > self.memory_mib

    @property
    def settled(self) -> bool:
        """Return whether the agent has seen its pods take all the memory they need, or all there is."""
        return self.device.used_mib == min(self.needed_mib, self.memory_mib)


@dataclass(frozen=True)
class Survey:
    cards: list[Card]
    pods: Mapping[str, Object]  # by name, without holders

    @classmethod
    def of(cls, kube: Kube) -> "Survey":
        pods = {pod["metadata"]["uid"]: pod for pod in kube.list("Pod")}
        holders = {
            uid for uid, pod in pods.items() if names.HOLDER_LABEL in pod["metadata"].get("labels", {})
        }
        needs = {
            uid: int(pod["metadata"].get("annotations", {}).get(USES_MIB, 0)) for uid, pod in pods.items()
        }
        cards = [
            Card(
                node.metadata.name,
                device,
                needs={pod.name: needs.get(pod.uid, 0) for pod in device.pods if pod.uid not in holders},
                held=any(pod.uid in holders for pod in device.pods),
            )
            for node in map(GpuNode.model_validate, kube.list("GpuNode"))
            for device in node.status.devices
        ]
        return cls(cards, {pod["metadata"]["name"]: pod for uid, pod in pods.items() if uid not in holders})

    @property
    def running(self) -> set[str]:
        return {name for name, pod in self.pods.items() if pod["status"]["phase"] == "Running"}

    @property
    def over_committed(self) -> list[Card]:
        return [card for card in self.cards if card.over_committed]

    @property
    def endangered(self) -> set[str]:
        """Return the names of the pods on over-committed cards."""
        return {name for card in self.over_committed for name in card.needs}

    @property
    def settled(self) -> bool:
        """Return whether every pod is running or unschedulable, and the readings have caught up."""
        reported = {name for card in self.cards for name in card.needs}
        decided = all(name in self.running or self.why_waiting(name) for name in self.pods)
        return decided and reported == self.running and all(card.settled for card in self.cards)

    def why_waiting(self, name: str) -> str:
        """Return the first sentence of the scheduler's message, or "" if the pod isn't unschedulable."""
        for condition in self.pods[name]["status"].get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                return str(condition["message"]).partition(". ")[0] + "."
        return ""


def changes(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the path, old value and new value of each difference. None stands for "absent"."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from changes(before.get(key), after.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(after, list):
        for index, (old, new) in enumerate(zip_longest(before, after)):
            yield from changes(old, new, f"{path}[{index}]")
    elif before != after:
        yield path, before, after
