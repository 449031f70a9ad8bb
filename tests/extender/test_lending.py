"""What is lent, who may borrow it, and who gives way."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from cluster.names import GPU, PLUGIN_GPU
from cluster.quota import ResourceQuota
from extender.controllers.autoscale.scale_down import is_needed
from extender.controllers.eviction import messages
from extender.placement.reasons import Reason
from extender.queue import reclaim
from extender.queue.room.plan import Purpose, finish
from lab.hardware import NodeSpec
from lab.manifests import container
from lab.program import USES_MIB
from lab.wait import eventually
from tests.eviction.builders import Site
from tests.extender.builders import at, device, use
from tests.extender.driver import PINNING

BORROWS = {"borrow": "true", "priority": -(2**31)}


class Lending(Site):
    """Cards of 20,000 MiB. Sizes and use are in thousands of MiB."""

    def __init__(self, cards="A", **evictions):
        super().__init__(pinned=True, **evictions)
        self.add(cards=cards, replicas=16)

    def uses(self, name, amount, *, on="A", age=3600, **more):
        self.lines[name] = on, use(name, round(amount * 1000), replicas=0, age=age, **more)
        self.report_all()

    def owner(self, name, size, used, lend="true", **more):
        self.start(name, size, lend=lend)
        self.uses(name, used, **more)
        return self

    def giving_way(self):
        return [each.pod.name for card in self.state().cards for each in reclaim.on_card(card)]


def test_only_a_borrower_takes_lent_memory():
    site = Lending().owner("notebook", 18, 2)
    assert site.why_not(12, **BORROWS) is None
    assert site.why_not(18, **BORROWS) is site.why_not(12) is Reason.NO_MEMORY


@pytest.mark.parametrize("more", [{"lend": "false"}, {"age": 60}, {"peak": 17000}], ids=str)
def test_nothing_is_lent_unasked_while_warming_up_or_below_the_peak(more):
    assert Lending().owner("notebook", 18, 2, **more).why_not(4, **BORROWS) is Reason.NO_MEMORY


def test_nothing_is_lent_on_stale_readings():
    site = Lending().owner("notebook", 18, 2)
    site.start("batch", 12, **BORROWS)
    site.now += 200
    assert (site.why_not(1, **BORROWS), site.giving_way()) == (Reason.NO_MEMORY, ["batch"])


def test_the_youngest_go_and_as_few_as_will_do():
    site = Lending().owner("notebook", 18, 2)
    for name, size, age in (("old", 4, 30), ("middle", 8, 20), ("young", 2, 10)):
        site.start(name, size, age=age, **BORROWS)
    assert site.giving_way() == []
    site.uses("notebook", 5)
    assert site.giving_way() == ["young"]
    site.uses("notebook", 9)
    assert site.giving_way() == ["middle"]


def test_a_borrower_over_its_size_goes_at_once():
    site = Lending()
    site.start("batch", 2, used=3, **BORROWS)
    assert site.giving_way() == ["batch"]


def test_borrowers_give_way_to_any_ordinary_pod_with_every_eviction_off():
    site = Lending()
    site.start("batch", 16, **BORROWS)
    site.wait("ordinary", 8, priority=-1000)
    assert site.evict() == ["batch"]


def test_a_borrower_that_is_later_marked_ignored_still_gives_way():
    site = Lending()
    site.start("batch", 16, ignore="true", **BORROWS)
    site.wait("ordinary", 8)
    assert site.evict() == ["batch"]


def test_of_equal_borrowers_the_youngest_go_for_a_waiting_pod():
    site = Lending()
    for age in (400, 300, 200, 100):
        site.start(f"age-{age}", 5, age=age, **BORROWS)
    site.wait("ordinary", 9)
    assert site.evict() == ["age-100", "age-200"]


def test_a_pod_takes_a_borrowers_card_rather_than_wait_for_a_terminating_pod():
    site = Lending("AB")
    site.start("batch", 16, **BORROWS)
    site.start("slow", 16, on="B")
    terminate(site, "slow")
    site.wait("ordinary", 8)
    assert (site.evict(), site.rooms()) == (["batch"], {"ordinary": ("n", "A")})


def test_no_ordinary_pod_is_evicted_where_a_terminating_pod_and_a_borrower_leave_enough():
    site = Lending("AB", preempt=True)
    site.start("batch", 10, **BORROWS)
    site.start("slow", 10)
    site.start("low", 20, on="B")
    terminate(site, "slow")
    site.wait("urgent", 16, priority=10)
    assert site.evict() == []
    site.end("slow")
    assert site.evict() == ["batch"]


def test_a_borrower_goes_together_with_its_idle_lender():
    site = Lending(idle=True)
    site.start("notebook", 18, lend="true", idle_timeout="1h")
    site.uses("notebook", 2, age=9000, idle_since=at(site.now - 8000))
    site.start("batch", 12, used=11, **BORROWS)
    site.wait("next", 10)
    assert site.evict() == ["batch", "notebook"]


def test_borrowers_on_either_card_keep_no_pod_from_being_moved_and_count_as_no_move():
    site = Lending(defragment=True, max_moves=1).add("m", cards="B", replicas=16)
    site.start("web", 8, traits={"controller": "web"})
    site.start("here", 12, **BORROWS)
    site.start("other", 12, on="B")
    site.start("there", 8, on="B", **BORROWS)
    site.wait("large", 16)

    [plan] = site.review()

    told = [messages.to_victim(plan, victim, None, dry_run=False) for victim in plan.victims]
    assert told == [
        "Evicted from n (evictions.defragment) to make room for large. Its replacement fits on m.",
        "Stopped on n, as a borrower gives way to any other pod. It gave way to large.",
    ]
    assert site.queue.commit(plan) == plan


def test_room_is_kept_behind_a_job_beside_a_borrower_that_never_ends():
    site = Lending()
    site.start("job", 8, traits={"finite": True})
    site.start("service", 10, **BORROWS)
    site.wait("urgent", 16, priority=10)
    assert (site.evict(), site.rooms()) == ([], {"urgent": ("n", "A")})


@pytest.mark.parametrize(("kind", "needed"), [(BORROWS, False), ({}, True)])
def test_a_borrower_on_another_node_keeps_no_node_from_scale_down(kind, needed):
    site = Lending().add("m", cards="B", replicas=16)
    site.start("web", 4)
    site.start("batch", 18, on="B", **kind)
    assert is_needed(site.engine, "n") is needed


def cores(count):
    return {"spec": {"overhead": {"cpu": str(count)}}}


def arrive(site, info, stage):
    """Take a pending pod as far as `stage` on its way to the node n."""
    site.ledger.expect_bind(info, "n")
    if stage != "chosen":
        site.engine.reserve(site.assign(info))
    if stage == "bound":
        site.ledger.put_pod(site.ledger.reservation(info.key, "n"))


@pytest.mark.parametrize("stage", ["chosen", "reserved", "bound"])
def test_a_borrower_counts_against_preemption_from_the_moment_that_its_node_is_chosen(stage):
    site = Site(pinned=True).add(allocatable={"cpu": "10"}).add("m", cards="B")
    site.start("low", 8, priority=-10, **cores(4))
    site.start("full", 19, on="B")
    site.review()
    arrive(site, site.wait("batch", 4, **cores(4), **BORROWS), stage)
    small, large = site.wait("small", 4, **cores(4)), site.wait("large", 4, **cores(8))
    site.queue.filter(small, ["m"])  # kube-scheduler has found n short of CPU

    assert finish(site.queue.borrowers_leave_enough(small))
    assert not finish(site.queue.borrowers_leave_enough(large))


def test_an_arriving_borrower_stops_no_preemption_for_room_that_an_ordinary_pod_is_about_to_take():
    site = Lending()
    arrive(site, site.wait("batch", 2, **BORROWS), "chosen")
    arrive(site, site.wait("other", 14), "chosen")
    assert not finish(site.queue.borrowers_leave_enough(site.wait("next", 8)))


@pytest.mark.parametrize(("size", "victims"), [(6, ["batch"]), (12, ["batch", "young"])])
def test_evictions_wait_until_a_borrower_is_bound(size, victims):
    site = Lending(preempt=True)
    site.start("old", 6, priority=-10, age=100)
    site.start("young", 6, priority=-10)
    arrive(site, site.wait("batch", 7, **BORROWS), "reserved")
    site.wait("next", size)
    assert site.evict() == []
    site.ledger.put_pod(site.ledger.reservation("batch", "n"))
    assert site.evict() == victims


@pytest.mark.parametrize("resource", [GPU, PLUGIN_GPU])
def test_no_pod_is_evicted_while_a_borrower_waits_for_its_holder(resource):
    site = Site(pinned=True, preempt=True).add(replicas=1).add("m", cards="B", replicas=1)
    site.start("low", on="B", priority=-10, resource=GPU, card="")
    site.wait("next", 16, resource=resource)
    arrive(site, site.wait("batch", 16, **BORROWS), "reserved")
    assert site.evict() == []


@pytest.mark.chart(**PINNING)
def test_kube_scheduler_preempts_no_pod_where_a_borrower_can_give_way(cluster, kube):
    def two_fifths_of_the_cpu(**policy):
        main = container("main")
        main["resources"].setdefault("requests", {})["cpu"] = f"{allocatable * 400}m"
        return {"policy": {"memory": "4Gi", **policy}, "containers": [main]}

    cluster.add(NodeSpec("gpu", replicas=4))
    allocatable = int(kube.get("Node", "gpu")["status"]["allocatable"]["cpu"])
    kube.add_priority_class("low", -10)
    cluster.run("ordinary", priorityClassName="low", **two_fifths_of_the_cpu())
    cluster.create("batch", **two_fifths_of_the_cpu(borrow="true"))

    cluster.run("next", **two_fifths_of_the_cpu())

    assert cluster.running() == {"ordinary", "next"}


@pytest.mark.parametrize(
    ("own", "reason"), [({}, Reason.OVER_QUOTA), ({"limits.gpupack.io/borrowed-memory": "8000Mi"}, None)]
)
def test_a_borrower_counts_against_its_own_budget_if_there_is_one(own, reason):
    site, hard = Lending(), {"limits.gpupack.io/memory": "4000Mi", **own}
    site.ledger.budgets.put(
        ResourceQuota(metadata={"name": "q", "namespace": "default"}, spec={"hard": hard})
    )
    assert (site.why_not(6, **BORROWS), site.why_not(9, **BORROWS)) == (reason, Reason.OVER_QUOTA)


def churn(site, rng, number):
    """Have one pod come, go, grow or fall idle."""
    live = sorted(site.lines)
    if (chance := rng.random()) < 0.55 or not live:
        kind = rng.choice(
            [BORROWS, BORROWS, {"lend": "true"}, {"lend": "true", "priority": 5}, {"idle_timeout": "1s"}, {}]
        )
        if len(site.ledger.pending) < 4:
            site.wait(f"p{number}", rng.choice([2, 4, 8, 14]), traits={"controller": f"c{number}"}, **kind)
    elif chance < 0.7:
        site.ledger.drop_pod(rng.choice([*site.ledger.pending] or ["none"]))
        site.end(rng.choice(live))
    else:
        name = rng.choice(live)
        amount = site.ledger.bound(name).request.policy.memory / 1000 * rng.choice([0.1, 0.5, 1, 1, 2.5])
        site.uses(name, amount, on=site.lines[name][0], idle_since=at(site.now - 100))


def test_under_churn_and_every_eviction_no_owner_goes_for_a_borrower_and_sizes_fit_their_cards():
    seen = Counter()
    for seed in range(6):
        rng = Random(seed)
        site = Lending("AB", preempt=True, over_size=True, idle=True, defragment=True, cool_down_seconds=5)
        for number in range(250):
            churn(site, rng, number)
            for waiting in list(site.ledger.pending.values()):
                if place := site.engine.place(waiting, ["n"]):
                    site.ledger.put_pod(place.pod)
                    site.uses(waiting.name, 0.2, on=place.pod.cards[0])
            seen["gave way"] += len(gone := site.giving_way())
            site.end(*gone)
            for plan in filter(None, map(site.queue.commit, site.review())):
                assert not (plan.pod and plan.pod.request.borrows)
                if plan.purpose is Purpose.OVER_SIZE:  # the card is short even without its borrowers
                    [card] = [card for card in site.state().cards if card.uuid in plan.cards]
                    assert sum(each.mib for each in card.charges if not each.borrows) > card.memory
                seen[plan.purpose] += 1
                site.end(*(victim.name for victim in plan.victims))
            assert all(card.declared <= card.memory for card in site.state().cards)
    assert (
        min(seen[each] for each in ("gave way", "reclaim", "preempt", "overSize", "idle", "defragment")) > 0
    ), seen


@pytest.mark.chart(
    settings=PINNING["settings"]
    | {"lending": {"afterSeconds": 1}, "agent": {"sampleSeconds": 0.2, "heartbeatSeconds": 2}}
)
def test_a_borrower_is_stopped_for_its_owner_whatever_its_budget_says_also_after_a_restart(
    cluster, installed, kube
):
    node = cluster.add(NodeSpec("gpu", replicas=4))
    node.hold_deletions = True
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "batch"}}}
    kube.create({"kind": "PodDisruptionBudget", "metadata": {"name": "batch"}, "spec": spec})
    cluster.run("notebook", policy={"memory": "18Gi", "lend": "true"}, uses_mib=2000)
    slow = {"labels": {"app": "batch"}, "terminationGracePeriodSeconds": 600}
    cluster.run("batch", policy={"memory": "12Gi", "borrow": "true"}, uses_mib=12000, **slow)
    installed.extender.restart()

    kube.patch("Pod", "notebook", {"metadata": {"annotations": {USES_MIB: "12000"}}})

    assert eventually(lambda: kube.get("Pod", "batch")["metadata"]["deletionGracePeriodSeconds"]) == 5
    assert "gave way to" in cluster.event("batch", "GpuReclaimed")
    assert "may have failed" in cluster.event("notebook", "GpuShortfall")
    assert "deletionTimestamp" not in kube.get("Pod", "notebook")["metadata"]


def terminate(site, name):
    site.ledger.put_pod(replace(site.ledger.bound(name), leaving=True))


def test_a_lender_that_ends_takes_no_borrower_with_it():
    site = Lending().owner("notebook", 18, 2)
    site.start("batch", 12, used=12, **BORROWS)
    terminate(site, "notebook")
    assert reclaim.on_card(next(site.state().cards)) == []


@pytest.mark.parametrize("need", [lambda site: site.uses("notebook", 8), lambda site: site.wait("next", 8)])
def test_a_terminating_borrower_loses_its_own_grace_period_once_its_memory_is_needed(need):
    site = Lending().owner("notebook", 18, 2)
    site.start("batch", 12, used=12, **BORROWS)
    terminate(site, "batch")

    def hurried():
        return [pod.name for pod in reclaim.to_hurry(site.state().cards, site.ledger.pending.values())]

    assert hurried() == []
    need(site)
    assert hurried() == ["batch"]


def test_a_quota_on_another_resource_stops_no_borrower():
    site, slice_ = Lending(), "nvidia.com/mig-1g.10gb"
    site.node(device("M", resource=slice_, replicas=1, parent="P"), name="m")
    site.run("mig", node="m", resource=slice_)
    hard = {f"requests.{slice_}": "0"}
    site.ledger.budgets.put(
        ResourceQuota(metadata={"name": "q", "namespace": "default"}, spec={"hard": hard})
    )
    site.start("batch", 2, **BORROWS)
    assert not list(reclaim.over_budget(site.ledger, "default", site.ledger.usage_on("n")))
