"""The decisions of the loops that run between the scheduler's calls, with no cluster."""

import asyncio
import socket
import time
from dataclasses import replace

from cluster.names import GPU
from cluster.objects import Lease
from extender.controllers.holders.planner import HolderPlanner
from extender.ledger.pod import PodInfo
from extender.watches.leadership import Leadership
from tests.extender.builders import NOW, SETTINGS, SimCluster, at, device, pinned, use


def review_at(sim, planner, seconds):
    sim.now = NOW + seconds
    return planner.review()


def test_a_holder_with_pods_outlasts_the_device_plugins_absence():
    holder = replace(PodInfo.holder("holder", "n", SETTINGS), uid="holder")
    sim = SimCluster().node(device("A", use("holder"), replicas=1), device("B", replicas=1))
    sim.ledger.put_pod(holder)
    sim.ledger.put_pod(pinned("p", 0.3, node="n", card="A"))
    planner = HolderPlanner(sim.ledger)
    sim.node(offers={GPU: 0})
    assert not any(review_at(sim, planner, seconds).delete for seconds in (0, 60))

    sim.ledger.drop_pod("p")
    review_at(sim, planner, 61)
    assert [each.name for each in review_at(sim, planner, 90).delete] == ["holder"]


def test_a_holders_failure_is_not_held_against_a_node_that_comes_back_much_later():
    sim = SimCluster().node(device("A", replicas=1))
    planner = HolderPlanner(sim.ledger)
    planner.failed("n")
    sim.ledger.drop_host("n")
    for seconds in (0, 3600):
        review_at(sim, planner, seconds)
    assert not sim.node(device("A", replicas=1)).state().holder_failed


def test_a_lease_that_comes_back_is_a_new_term_even_without_an_acquire_time():
    async def scenario():
        leadership = Leadership(None, ("default", "leader"), lambda: asyncio.sleep(0))

        def give_to(host):
            spec = {"holderIdentity": f"{host}_1234", "renewTime": at(time.time() + 600)}
            leadership._put(Lease.model_validate({"spec": spec}))

        async def leads():
            while not leadership.active:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

        taking_over = asyncio.create_task(leadership._take_over())
        for _ in range(2):
            give_to("another")
            give_to(socket.gethostname())
            assert not leadership.active
            await asyncio.wait_for(leads(), 30)
        taking_over.cancel()

    asyncio.run(scenario())
