"""What admission says in a namespace with a budget."""

from dataclasses import replace

import pytest

from cluster.quota import budgets_of
from cluster.settings import Settings
from lab.hardware import NodeSpec
from lab.manifests import pod
from tests.extender.test_quota import COUNT, quota
from tests.webhook.samples import context, node
from webhook.context import Denial
from webhook.pod import admit_pod

SHARED, WHOLE = NodeSpec("a", cards=2, replicas=4), NodeSpec("b", cards=2)


def admit(manifest, hard, scopes=(), **situation):
    budgets = budgets_of(quota(hard, scopes=scopes), Settings().resource_names)
    return admit_pod(manifest, replace(context(**situation), budgets=budgets))


def never_fits(*args, **more):
    return [each for each in admit(*args, **more).warnings if "until the quota is raised" in each]


@pytest.mark.parametrize(
    ("manifest", "nodes", "mib"),
    [
        (pod("p", policy={"memory": "8Gi"}), [], 8192),
        (pod("p", policy={"memory": "8Gi"}), [SHARED, WHOLE], 8192),
        (pod("p", policy={"memory": "8Gi"}), [WHOLE], 23034),
        (pod("p", "0.5"), [SHARED], 11517),
        (pod("p"), [SHARED], 5758),
        (pod("p", 2), [WHOLE], 46068),
    ],
)
def test_a_pod_that_the_whole_budget_cannot_hold_is_warned(manifest, nodes, mib):
    assert not never_fits(manifest, f"{mib}Mi", nodes=nodes)
    assert never_fits(manifest, f"{mib * 9 // 10}Mi", nodes=nodes)


def test_a_budget_of_another_scope_gives_no_warning():
    assert not never_fits(pod("p", policy={"memory": "8Gi"}), "1Gi", scopes=["Terminating"])


def test_a_pinned_pod_is_warned_of_a_quota_that_would_have_refused_it():
    situation = {"nodes": [node(SHARED, agent=512)], "pinning": "plugin"}
    assert (
        "needs 2 of requests.nvidia.com/gpu"
        in never_fits(pod("p", 2, policy={"memory": "1Gi"}), {COUNT: "1"}, **situation)[0]
    )
    assert not never_fits(pod("p", 2, policy={"memory": "1Gi"}), {COUNT: "2"}, **situation)


def test_an_ignored_pod_is_admitted_only_if_our_scheduler_places_it():
    ignored = {"policy": {"ignore": "true"}}
    with pytest.raises(Denial, match=r"Set spec\.schedulerName: gpupack-scheduler"):
        admit(pod("p", **ignored), "8Gi")
    assert not admit(pod("p", schedulerName="gpupack-scheduler", **ignored), "8Gi").operations
    assert not admit(pod("p", **ignored), "8Gi", scheduler_name="default-scheduler").operations
