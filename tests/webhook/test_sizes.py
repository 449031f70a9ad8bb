"""What admission tells a container of its size, what it warns of, and sizes that set themselves."""

from dataclasses import replace
from datetime import date

import pytest

from cluster import names
from cluster.gpunode import GpuNode
from cluster.history import Peak
from cluster.objects import Node
from cluster.policy import Policy, PolicyError
from cluster.settings import Settings
from lab.hardware import NodeSpec
from lab.manifests import container, pod
from tests.rigs.static import idle_status
from tests.webhook.samples import GPU, ONE_PINNED, admitted, context, limits_of, node, policy_of, warnings
from webhook.context import Context, Denial
from webhook.inventory import Inventory, NodeOffers, measured_offers
from webhook.pod import admit_pod

SHARED = [node(NodeSpec("n", cards=2, replicas=4), agent=512)]
SIZE = {"memory": "6Gi"}


def variables(policy=SIZE, settings=None, **fields):
    result = admitted(
        pod("p", policy=policy, containers=[container("main", **fields)]), nodes=SHARED, **settings or {}
    )
    return {each["name"]: each.get("value") for each in result["spec"]["containers"][0].get("env", ())}


def test_only_the_harmless_controls_are_set_by_default_and_none_replaces_the_pods_own():
    sizes = {"GPUPACK_MEMORY_MIB", "GPUPACK_MEMORY_FRACTION"}
    harmless = {"TF_FORCE_GPU_ALLOW_GROWTH", "CUPY_GPU_MEMORY_LIMIT", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"}
    assert variables().keys() == sizes | harmless
    assert variables(settings={"frameworkControls": False}).keys() == sizes
    assert variables(policy={}) == {}
    assert variables(env=[{"name": "CUPY_GPU_MEMORY_LIMIT", "value": "1"}])["CUPY_GPU_MEMORY_LIMIT"] == "1"


def test_a_named_framework_is_capped_unless_its_other_variable_is_set():
    both = SIZE | {"framework": "pytorch, jax"}
    assert (
        variables(both)["PYTORCH_CUDA_ALLOC_CONF"] == "per_process_memory_fraction:$(GPUPACK_MEMORY_FRACTION)"
    )
    assert variables(both)["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "$(GPUPACK_MEMORY_FRACTION)"
    own = [{"name": "XLA_CLIENT_MEM_FRACTION", "value": "0.1"}]
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in variables(both, env=own)


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"image": "vllm/vllm-openai:latest"}, "runs vLLM"),
        ({"command": ["vllm", "serve", "--gpu-memory-utilization", "0.9"]}, "takes more than its size"),
        ({"command": ["vllm", "serve", "--gpu-memory-utilization=0.2"]}, None),
        ({"command": ["vllm", "serve", "--gpu-memory-utilization=$(GPUPACK_MEMORY_FRACTION)"]}, None),
        ({"env": [{"name": "XLA_CLIENT_MEM_FRACTION", "value": ".9"}]}, "takes more than its size"),
        ({"securityContext": {"privileged": True}}, "privileged"),
        ({"envFrom": [{"configMapRef": {"name": "gpu-env"}}]}, "envFrom"),
    ],
)
def test_a_pod_that_will_take_more_than_it_is_given_is_warned(fields, warning):
    found = warnings(pod("p", policy=SIZE, containers=[container("main", **fields)]), nodes=SHARED)
    assert [warning in each for each in found] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("peak", "size"),
    [
        (None, "auto"),
        ({"mib": 4000}, "4608Mi"),
        ({"mib": 4000, "overrun": True}, "5440Mi"),
        ({"mib": 10**9}, "22112Mi"),
    ],
)
def test_auto_is_the_peak_and_a_margin_and_at_most_a_card(peak, size):
    peaks = [Peak(day=date(2026, 1, 1), **peak)] if peak else []
    result = admit_pod(
        pod("p", policy={"memory": "auto"}), replace(context(nodes=SHARED), history_of=lambda _: peaks)
    ).result
    assert (policy_of(result)["memory"], limits_of(result)) == (size, ONE_PINNED)


@pytest.mark.parametrize(
    ("policy", "settings", "why"),
    [
        ({}, {}, "needs a size"),
        (SIZE | {"lend": "true"}, {}, "lend"),
        (SIZE, {"pinning": "none"}, "needs a pinned pod"),
        (SIZE, {"evictions": {"dryRun": True}}, "dryRun"),
    ],
)
def test_a_borrower_that_could_not_give_way_is_refused(policy, settings, why):
    with pytest.raises((Denial, PolicyError), match=why):
        admitted(pod("p", policy=policy | {"borrow": "true"}), nodes=SHARED, **settings)


def test_containers_that_each_ask_for_a_gpu_and_no_size_keep_their_own():
    result = admitted(pod("p", containers=[container("a"), container("b")]), nodes=SHARED)
    assert limits_of(result, 0) == limits_of(result, 1) == {GPU: "1"}


@pytest.mark.parametrize(
    ("plugin", "others", "plain_is_pinned"),
    [({}, [], True), ({"extendedResource": True}, [], False), ({}, SHARED, False)],
)
def test_on_dra_nodes_a_plain_pod_is_pinned_where_nothing_else_serves_its_resource(
    plugin, others, plain_is_pinned
):
    spec = NodeSpec("dra", cards=2, plugin="dra", nvidia_labels=False)
    report = GpuNode(status=idle_status(spec) | {"plugin": {"kind": "dra", **plugin}})
    nodes = [(node(spec, agent=512), measured_offers(report)), *((each, frozenset()) for each in others)]
    facts = (
        (NodeOffers.of(Node.model_validate(each), Settings().resource_names), offers)
        for each, offers in nodes
    )
    situation = Context(Settings(), "default", inventory=Inventory(facts, complete=True))
    assert limits_of(admit_pod(pod("p", policy=SIZE), situation).result) == ONE_PINNED
    assert (limits_of(admit_pod(pod("p"), situation).result) == ONE_PINNED) == plain_is_pinned


def test_a_container_may_not_replace_the_limiters_preload():
    def preloading(value):
        return variables(
            settings={"limiterLibrary": "/opt/l.so"}, env=[{"name": "LD_PRELOAD", "value": value}]
        )

    assert preloading(f"/a.so:{names.LIMITER}")
    with pytest.raises(Denial, match="replaces the limiter's"):
        preloading("/a.so")


def test_a_second_call_admits_what_the_first_did_for_another_scheduler():
    first = admit_pod(pod("p", schedulerName="volcano"), given := context(defaults=SIZE)).result
    assert admit_pod(first, given).result == first


@pytest.mark.parametrize(("filled", "size"), [(False, 9216), (True, 8000)])
def test_auto_adds_no_margin_to_the_peak_of_a_pod_that_filled_its_size(filled, size):
    known = replace(context(), history_of=lambda _: [Peak(day=date(2026, 1, 1), peakMiB=8000, filled=filled)])
    result = admit_pod(pod("p", policy={"memory": "auto"}), known).result
    assert Policy.parse(result["metadata"]["annotations"]).memory == size


@pytest.mark.parametrize(
    ("policy", "fields", "fills"),
    [
        (SIZE | {"framework": "pytorch"}, {}, False),
        (SIZE | {"framework": "jax"}, {}, True),
        ({"memory": "auto", "framework": "jax"}, {}, False),
        (SIZE, {"args": ["--part=$(GPUPACK_MEMORY_FRACTION)"]}, True),
        (SIZE, {"command": ["sh", "-c", "serve --cache $GPUPACK_MEMORY_MIB"]}, True),
        (SIZE, {"env": [{"name": "PART", "value": "$(GPUPACK_MEMORY_FRACTION)"}]}, True),
    ],
)
def test_a_program_that_fills_its_size_is_marked_also_at_a_second_call(policy, fields, fills):
    given = context(nodes=SHARED)
    first = admit_pod(pod("p", policy=policy, containers=[container("main", **fields)]), given).result
    for result in (first, admit_pod(first, given).result):
        assert (names.FILLS_SIZE in result["metadata"]["annotations"]) is fills


def test_no_framework_is_capped_until_auto_has_a_size():
    found = variables({"memory": "auto", "framework": "pytorch, jax"})
    assert found.keys() == {"GPUPACK_MEMORY_MIB", "GPUPACK_MEMORY_FRACTION", "XLA_PYTHON_CLIENT_PREALLOCATE"}
