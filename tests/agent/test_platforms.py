"""WSL2, a Jetson and a GB10: what the agent reports there, and that sized pods add up."""

from types import SimpleNamespace

import pynvml
import pytest

from agent import platforms
from agent.nvml.card import Card
from agent.observer import Observer
from agent.pods import PodCache
from agent.sources import MIB, Gpu, PodResources, Sample
from cluster.names import GPU
from cluster.objects import Node
from cluster.settings import Settings
from tests.extender.builders import NOW, SimCluster, pinned

UUID = "GPU-1"


@pytest.mark.parametrize(
    ("sample", "prefix", "expected"),
    [
        (Sample((Gpu(UUID, "NVIDIA GeForce RTX 4070", memory_bytes=12000 * MIB),)), "all", (UUID, 12000)),
        (Sample((Gpu(UUID, "NVIDIA GB10"),)), UUID, (UUID, 120 * 1024)),
        (Sample(error="NVML Shared Library Not Found"), "tegra", ("tegra", 120 * 1024)),
    ],
    ids=["WSL2", "GB10", "Jetson"],
)
def test_its_one_card_has_its_replicas_and_takes_two_halves(sample, prefix, expected):
    offers = {GPU: "4", "memory": "120Gi"}
    node, settings = Node(status={"capacity": offers, "allocatable": offers}), Settings()
    kubelet = PodResources(offered={GPU: {f"{prefix}::{number}" for number in range(4)}})
    adapted = platforms.adapted(sample, kubelet, node, settings.resource_names)
    [card] = (
        each.published()
        for each in Observer(PodCache(settings), settings).observe(*adapted, {}, node, NOW).devices
    )

    assert (card.uuid, card.memory_mib, card.resource, card.replicas, card.healthy) == (
        *expected,
        GPU,
        4,
        True,
    )
    assert SimCluster().node(card).count_booked(pinned(name, 0.5) for name in "abc") == 2


@pytest.mark.parametrize("engine", ["smUtil", "encUtil", "decUtil"])
def test_video_work_counts_as_work(monkeypatch, engine):
    sample = SimpleNamespace(
        **{"pid": 7, "timeStamp": 1, "smUtil": 0, "encUtil": 0, "decUtil": 0, engine: 60}
    )
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", lambda *_: [sample])
    assert Card(0, None)._busy(None) == {7: 60}
