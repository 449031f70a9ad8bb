"""A namespace's budget, as decisions of the check and of the retries."""

from dataclasses import replace

import pytest

from cluster.names import GPU
from cluster.quota import ResourceQuota, memory_budgets
from extender.ledger.what_if import NO_CHANGE
from extender.placement.reasons import Reason
from extender.placement.rules.quota import QuotaCheck
from tests.extender.builders import SimCluster, device, gpu_pod, pinned, use
from tests.extender.test_pinning_plugin import node_of, served, shared

LIMITS, REQUESTS, COUNT = "limits.gpupack.io/memory", "requests.gpupack.io/memory", f"requests.{GPU}"


def quota(hard, name="gpu", namespace="default", **spec):
    hard = hard if isinstance(hard, dict) else {LIMITS: hard}
    metadata = {"name": name, "namespace": namespace}
    return ResourceQuota.model_validate({"metadata": metadata, "spec": {"hard": hard, **spec}})


def within(sim, *args, **more):
    sim.ledger.budgets.put(quota(*args, **more))
    return sim


def sized(count, memory="4Gi", prefix="p", **more):
    return [gpu_pod(f"{prefix}{n}", memory=memory, **more) for n in range(count)]


def roomy():
    return SimCluster().node(device("A", memory=80000, replicas=40))


@pytest.mark.parametrize("key", [LIMITS, REQUESTS])
def test_reservations_fill_a_budget_exactly_and_only_in_its_namespace(key):
    sim = within(roomy(), {key: "12Gi"})
    assert sim.count_booked(sized(5)) == 3
    assert sim.refusal(gpu_pod("tiny", memory="1Mi")) is Reason.OVER_QUOTA
    assert sim.refusal(replace(gpu_pod("other", memory="4Gi"), namespace="other")) is None
    assert sim.refusal(gpu_pod("cpu", 0)) is None


def test_every_quota_holds_and_a_deleted_one_does_not():
    sim = within(within(roomy(), "16Gi"), {REQUESTS: "8Gi"}, "tight")
    assert sim.count_booked(sized(5)) == 2
    sim.ledger.budgets.drop("default", "tight")
    assert sim.count_booked(sized(5, prefix="q")) == 2


@pytest.mark.parametrize(
    ("pod", "replicas", "mib"),
    [
        (gpu_pod("fraction", fraction="0.5"), 4, 10000),
        (gpu_pod("unsized"), 4, 5000),
        (gpu_pod("unsized-pair", 2), 4, 10000),
        (gpu_pod("pair", 2, memory="3000Mi"), 4, 6000),
        (gpu_pod("whole", memory="1Mi"), 1, 20000),
        (gpu_pod("two-whole", 2), 1, 40000),
        (gpu_pod("ignored", ignore="true"), 4, 5000),
        (pinned("pinned", 0.25), 1, 5000),
        (gpu_pod("init", 0, spec={"initContainers": [{"resources": {"limits": {GPU: "2"}}}]}), 1, 40000),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_pod_needs_what_it_will_reserve_however_it_is_written(pod, replicas, mib):
    sim = SimCluster().node(device("A", replicas=replicas), device("B", replicas=replicas))
    assert within(sim, f"{mib - 1}Mi").refusal(pod) is Reason.OVER_QUOTA
    assert within(sim, f"{mib}Mi").count_booked([pod]) == 1
    assert sim.reserved_by("default") == mib


def test_a_pod_goes_to_the_cards_that_its_budget_affords():
    sim = SimCluster().node(device("A", replicas=1, memory=80000), name="big").node(device("B", replicas=1))
    assert within(sim, "40Gi").filter(gpu_pod("p"), ["big", "n"]) == (["n"], {"big": Reason.OVER_QUOTA})


def test_a_card_of_unknown_memory_is_no_way_round():
    sim = SimCluster().node(offers={GPU: 2})
    assert within(sim, {COUNT: "1"}).refusal(gpu_pod("p")) is None
    assert within(sim, "1Gi").refusal(gpu_pod("p")) is Reason.QUOTA_UNCOUNTABLE


def test_use_beyond_a_size_and_pods_of_other_schedulers_count():
    sim = within(SimCluster().node(device("A", use("greedy", 7000))), "8000Mi")
    sim.run("greedy", memory="1Gi")
    short = QuotaCheck(sim.ledger, gpu_pod("p", memory="1Gi")).shortfall_everywhere()
    assert short.describe() == (
        f"it needs 1Gi of {LIMITS}, and other pods have 7000Mi of the 8000Mi in ResourceQuota gpu"
    )


def test_a_budget_without_a_unit_says_so():
    sim = within(roomy(), "40k")
    short = QuotaCheck(sim.ledger, gpu_pod("p", memory="1Gi")).shortfall_everywhere()
    assert short.permanent
    assert "in bytes unless it has a unit" in short.describe()


def selector(scope, operator, *values):
    return {
        "scopeSelector": {"matchExpressions": [{"scopeName": scope, "operator": operator, "values": values}]}
    }


OTHER_NAMESPACE = {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaceSelector": {}}]}


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 60}, {}),
        ({"scopes": ["NotTerminating"]}, {}, {"activeDeadlineSeconds": 60}),
        ({"scopes": ["BestEffort"]}, {}, {"resources": {"limits": {"cpu": "1"}}}),
        ({"scopes": ["PriorityClass"]}, {"priorityClassName": "low"}, {}),
        (
            selector("PriorityClass", "In", "high"),
            {"priorityClassName": "high"},
            {"priorityClassName": "low"},
        ),
        (selector("PriorityClass", "NotIn", "high"), {}, {"priorityClassName": "high"}),
        (selector("CrossNamespacePodAffinity", "Exists"), {"affinity": {"podAffinity": OTHER_NAMESPACE}}, {}),
    ],
)
def test_a_scoped_budget_limits_and_counts_only_its_own_pods(scope, inside, outside):
    sim = within(roomy(), "8Gi", **scope)
    assert sim.count_booked(sized(3, prefix="out", spec=outside)) == 3
    assert sim.count_booked(sized(3, spec=inside)) == 2
    assert memory_budgets([quota("8Gi", **scope), quota("20Gi", "all")]) == {"default": 20480}


def test_pinned_and_plain_pods_share_a_quota_on_the_count():
    sim = within(shared(), {COUNT: "3"})
    assert sim.count_booked([gpu_pod("plain"), served("pair", 2, mib=100)]) == 2
    assert sim.refusal(served("more", mib=100)) is Reason.OVER_QUOTA
    assert sim.refusal(gpu_pod("plain-too")) is Reason.OVER_QUOTA


def test_a_pinned_pod_counts_under_the_name_of_the_card_that_it_gets():
    sim = node_of(device("A", resource=f"{GPU}.shared"))
    assert within(sim, {COUNT: "0"}).refusal(served("p", mib=100)) is None
    assert within(sim, {f"{COUNT}.shared": "1"}).count_booked(served(n, mib=100) for n in "pq") == 1


def test_a_quota_on_the_count_stays_kubernetes_own_where_no_pod_is_pinned():
    assert within(roomy(), {COUNT: "1"}).count_booked(sized(3)) == 3


def test_only_evicting_the_namespaces_own_pods_frees_its_budget():
    sim = within(roomy(), "4Gi")
    sim.run("own", memory="4Gi")
    sim.ledger.put_pod(replace(gpu_pod("foreign", node="n", memory="4Gi"), namespace="other"))
    what_ifs = (NO_CHANGE.without([victim]) for victim in ("foreign", "own"))
    assert [sim.engine.fits(gpu_pod("p", memory="4Gi"), "n", each) for each in what_ifs] == [False, True]


def waiting_on_twenty_nodes():
    sim, nodes = within(SimCluster().node(device("Z"), name="elsewhere"), "4Gi"), [f"n{n}" for n in range(20)]
    for name in nodes:
        sim.node(device(name), name=name)
    sim.run("first", node="elsewhere", memory="4Gi")
    for pod in sized(30):
        sim.ledger.put_pod(pod)
        assert set(sim.filter(pod, nodes)[1].values()) == {Reason.OVER_QUOTA}
    assert sim.retried() == []
    return sim


def test_a_pod_that_ends_on_another_node_wakes_as_many_pods_as_the_budget_holds():
    sim = waiting_on_twenty_nodes()
    sim.ledger.drop_pod("first")
    assert sim.retried() + sim.retried() == ["p0"]
    sim.now += 5  # it never came
    assert sim.retried() == ["p1"]


def test_raising_or_deleting_the_quota_wakes_pods():
    sim = waiting_on_twenty_nodes()
    assert within(sim, "16Gi").retried() == ["p0", "p1", "p10"]  # of equal age, by name
    sim.ledger.budgets.drop("default", "gpu")
    assert len(sim.retried()) == 27
