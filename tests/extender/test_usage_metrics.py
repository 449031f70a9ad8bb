"""The metrics of reserved and used memory, from a ledger."""

import asyncio
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from extender.server.usage_metrics import usage_metrics
from tests.extender.builders import SimCluster, device, use
from tests.extender.test_quota import within


def test_a_pod_without_a_reading_has_a_reservation_and_no_use():
    sim = within(SimCluster().node(device("A", use("running", 1000))), "40Gi")
    sim.run("running", memory="4Gi")
    sim.run("starting")
    sim.state()
    mirror = SimpleNamespace(synced=asyncio.Event())
    mirror.synced.set()
    page = asyncio.run(usage_metrics(sim.ledger, mirror)).decode()
    assert {
        (sample.name.removeprefix("gpupack_extender_"), sample.labels.get("pod")): sample.value / 2**20
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name.endswith("_bytes") and sample.value
    } == {
        ("card_reserved_bytes", None): 9096,
        ("pod_reserved_bytes", "running"): 4096,
        ("pod_reserved_bytes", "starting"): 5000,
        ("pod_used_bytes", "running"): 1000,
        ("team_reserved_bytes", None): 9096,
        ("team_used_bytes", None): 1000,
        ("budget_bytes", None): 40960,
    }
    assert 'team_reserved_cards{model="NVIDIA L4",namespace="default"} 0.4548' in page
    assert 'cards{model="NVIDIA L4",state="in_use"} 1.0' in page
