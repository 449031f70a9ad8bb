"""What holds for every pod and workload, whatever the settings."""

import asyncio
import copy

import jsonpatch
import orjson
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from cluster.policy import Policy, PolicyError
from cluster.settings import Settings
from lab.hardware import A100, NodeSpec
from lab.manifests import pod
from tests.webhook.peers import CORES, MEM, PERCENT
from tests.webhook.samples import (
    GPU,
    MARKER,
    PINNED,
    TOLERATION,
    WORKLOADS,
    context,
    node,
    prefixed,
    review,
    workload,
)
from webhook.context import Denial
from webhook.patch import Malformed
from webhook.pod import admit_pod
from webhook.server import Webhook
from webhook.view import NoCluster
from webhook.workload import TEMPLATES, admit_workload, first_pod

seeded = settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
VARIABLE = "NVIDIA_VISIBLE_DEVICES"


def one_of(*values):
    return st.sampled_from(values).map(copy.deepcopy)


def some(**optional):
    return st.fixed_dictionaries({}, optional=optional)


POLICY = st.lists(
    one_of(
        *[("memory", "4Gi"), ("memory", " 6GiB"), ("fraction", "25%"), ("compute", "30")],
        *[("strategy", "Spread"), ("models", "L4, a100,"), ("sharing", "mig"), ("sharing", "none,mps")],
        *[("container", "c0"), ("ignore", "false"), ("ignore", "true"), ("gpu-limit", "c0=0.5")],
    ),
    max_size=2,
).map(dict)
AMOUNTS = one_of(
    *[{GPU: "250m"}, {GPU: "1"}, {GPU: "0"}, {"cpu": "1"}, {GPU: "2000m", "cpu": "1"}, {GPU: "0.5"}],
    *[{GPU + ".shared": "1"}, {"nvidia.com/mig-1g.5gb": "1", GPU: "0"}, {GPU + "mem": "8k"}, {MARKER: "1"}],
)
RESOURCES = AMOUNTS.flatmap(
    lambda a: one_of({"limits": a}, {"limits": a, "requests": dict(a)}, {"requests": a})
)
CONTAINER = some(
    resources=one_of(None, {}),
    env=one_of(None, [], [{"name": "A", "value": "1"}], [{"name": VARIABLE, "value": "all"}, {"name": "B"}]),
    future=one_of({"a/b~c": [1]}),
)


@st.composite
def pods(draw):
    spec = draw(
        some(
            tolerations=one_of(
                None, [], [TOLERATION], [{"key": GPU, "value": "x"}], [{"operator": "Exists"}]
            ),
            nodeSelector=one_of(None, {}, {"pool": "mine"}, {"a/b": "c"}),
            schedulerName=one_of("default-scheduler", "default-scheduler", "volcano", "gpupack-scheduler"),
            nodeName=one_of("", "", "gpu1"),
            runtimeClassName=one_of("kata"),
            affinity=one_of({"nodeAffinity": {}}),
        )
    )
    for field, least in (("containers", 1), ("initContainers", 0)):
        for index, each in enumerate(draw(st.lists(CONTAINER, min_size=least, max_size=least + 1))):
            spec.setdefault(field, []).append({"name": f"{field[0]}{index}", **each})
    everyone = st.sampled_from(spec["containers"] + spec.get("initContainers", []))
    for _ in range(draw(one_of(1, 1, 2))):
        draw(everyone)["resources"] = draw(RESOURCES)
    annotations = prefixed(draw(POLICY)) | draw(one_of({}, {}, {"other/key": "x"}))
    metadata = {"annotations": annotations} if annotations else draw(some(annotations=one_of(None, {})))
    return {"kind": "Pod", "metadata": {"name": "p", "namespace": "default", **metadata}, "spec": spec}


CONTEXTS = st.builds(
    context,
    nodes=one_of(
        [], [NodeSpec("a", replicas=4, renamed=True), NodeSpec("b", A100, mig=["1g.5gb", "2g.10gb"])]
    ),
    layers=st.lists(POLICY, max_size=2),
    pinning=one_of("none", "plugin"),
    selector=one_of("auto", {"pool": "gpu"}),
    runtimeClassName=one_of("", "nvidia"),
)


def lost(before, after, path=()):
    """The paths of the values in `before` that aren't in `after` any more."""
    if isinstance(before, dict):
        return [p for key in before for p in lost(before[key], (after or {}).get(key), (*path, key))]
    if isinstance(before, list):
        padded = [*(after or ()), *[None] * len(before)]
        return [p for index, item in enumerate(before) for p in lost(item, padded[index], (*path, index))]
    return [] if before in (None, "") or before == after else [path]


@seeded
@given(pods(), CONTEXTS)
def test_a_pod_s_patch_applies_only_adds_and_is_empty_the_second_time(written, situation):
    untouched = copy.deepcopy(written)
    try:
        patch = admit_pod(written, situation)
    except (Denial, PolicyError):
        event("refused")
        return
    event("patched" if patch.operations else "unchanged")
    result = jsonpatch.apply_patch(written, orjson.loads(orjson.dumps(patch.operations)))
    assert result == patch.result
    assert written == untouched
    assert admit_pod(result, situation).operations == []

    annotations = result["metadata"].get("annotations") or {}
    admitted = "gpupack.io/admitted" in annotations
    sized = admitted and Policy.parse(annotations).sized
    for path in lost(written, result):
        match path:
            case ("spec", "schedulerName"):
                assert written["spec"]["schedulerName"] == "default-scheduler"
            case ("metadata", "annotations", "gpupack.io/gpu-limit"):  # ours, and left over
                assert not admitted
            case ("spec", _, _, "resources", _, name):
                assert sized
                assert name.startswith(GPU)
            case (
                "spec",
                field,
                index,
                "env",
                *_,
            ):  # ours come first, so that the pod's own can refer to them
                own, now = (each["spec"][field][index]["env"] for each in (written, result))
                kept = [each for each in own if each["name"] != VARIABLE]
                assert [each for each in now if each in kept] == kept
            case ("spec", "nodeName"):
                assert sized
                assert written["spec"]["nodeName"] in str(result["spec"]["affinity"])
            case _:
                raise AssertionError(f"{path} was changed")
    if not admitted:
        assert result["spec"] == written["spec"]


@seeded
@given(st.sampled_from(sorted(TEMPLATES)), pods(), CONTEXTS)
def test_a_rewritten_template_is_stable_and_gives_the_pod_that_was_asked_for(kind, written, situation):
    name, at = kind[1], TEMPLATES[kind]
    manifest = workload(name, written)
    try:
        stored = jsonpatch.apply_patch(
            manifest, admit_workload(name, at, manifest, None, situation).operations
        )
        expected = first_pod(manifest, name, at, situation).result
    except (Denial, PolicyError):
        return
    assert admit_workload(name, at, stored, None, situation).operations == []
    assert admit_workload(name, at, manifest, stored, situation).result == stored

    actual = first_pod(stored, name, at, situation).result
    for each in (actual, expected):
        each["metadata"] = {
            k: v for k, v in (each["metadata"].get("annotations") or {}).items() if "limit" not in k
        }
    assert jsonpatch.make_patch(expected, actual).patch == []


FOREIGN_AMOUNTS = one_of(
    *[{MEM: "3k"}, {GPU: "2", MEM: "3k"}, {GPU: "1", PERCENT: "50"}, {GPU: "1", CORES: "100"}, {MEM: "0"}],
    *[{PINNED: "1"}, {PINNED: "2", GPU: "1"}, {"amd.com/gpu": "1"}, {GPU + ".shared": "1", MEM: "3k"}],
)
FOREIGN_KEYS = st.lists(
    one_of(
        *[
            ("gpu-fraction", "0.5"),
            ("gpu-memory", "3000"),
            ("gpu-fraction-num-devices", "2"),
            ("mps", "true"),
        ],
        *[("nvidia.com/use-gputype", "L4"), ("nvidia.com/vgpu-mode", "mps"), ("nvidia.com/vgpu-mode", "mig")],
        *[("gpupack.io/requested-resource", "any"), ("gpupack.io/requested-resource", GPU)],
        ("nvidia.com/container.c0.gpu-memory.limit", "2Gi"),
    ),
    max_size=2,
).map(dict)
NODES = [
    node(NodeSpec("gpu1", cards=2, replicas=4), agent=512),
    node(NodeSpec("b", cards=2, replicas=4, renamed=True, mps=True), agent=512),
    node(NodeSpec("c", cards=2), agent=512),
    node(NodeSpec("d", replicas=4)),
    node(NodeSpec("e", cards=2), agent=0, withdrawn=True),
    node(NodeSpec("f", A100, mig=["1g.5gb"])),
]


@st.composite
def any_pods(draw):
    """With requests for other GPU systems, and what a pinned pod carries."""
    written = draw(pods())
    written["metadata"]["annotations"] = (written["metadata"].get("annotations") or {}) | draw(FOREIGN_KEYS)
    if draw(st.booleans()):
        draw(st.sampled_from(written["spec"]["containers"]))["resources"] = {"limits": draw(FOREIGN_AMOUNTS)}
    written["spec"] |= draw(
        one_of({}, {}, {"schedulerName": "hami-scheduler"}, {"schedulerName": "kai-scheduler"})
    )
    return written


ANY_CONTEXTS = st.builds(
    context,
    nodes=st.lists(st.sampled_from(NODES), max_size=3),
    layers=st.lists(POLICY, max_size=1),
    pinning=one_of("plugin", "plugin", "none"),
    translate=one_of([], ["hami"], ["hami", "kai"]),
    cluster=one_of({}, {"complete": True}, {"complete": True, "autoscaled": True}),
)


@seeded
@given(any_pods(), ANY_CONTEXTS)
def test_a_pinned_or_translated_pod_is_whole_and_unchanged_the_second_time(written, situation):
    try:
        patch = admit_pod(written, situation)
    except (Denial, PolicyError):
        event("refused")
        return
    result = jsonpatch.apply_patch(written, orjson.loads(orjson.dumps(patch.operations)))
    assert admit_pod(result, situation).operations == []

    spec, annotations = result["spec"], result["metadata"]["annotations"]
    limits = [
        (c.get("resources") or {}).get("limits", {})
        for c in spec["containers"] + spec.get("initContainers", [])
    ]
    cards = {each[PINNED] for each in limits if PINNED in each}
    event("pinned" if cards else "not pinned")
    assert bool(cards) == ("gpupack.io/requested-resource" in annotations)
    if cards:
        assert len(cards) == 1
        assert (spec["schedulerName"], spec.get("nodeName", "")) == ("gpupack-scheduler", "")
        assert all(
            each.get(name, "0") == "0" for each in limits for name in (GPU, GPU + ".shared", MARKER, MEM)
        )


def paths(tree, path=()):
    yield path
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield from paths(tree[key], (*path, key))


def test_a_wrong_type_anywhere_in_a_review_is_answered_or_called_malformed():
    written = pod("p", "0.5", policy={"admitted": "true"}, tolerations=[TOLERATION], nodeSelector={"a": "b"})
    written["metadata"] |= {"managedFields": [{"fieldsV1": {"f:metadata": {}}}], "ownerReferences": [{}]}
    written["spec"]["containers"][0]["env"] = [{"name": VARIABLE, "valueFrom": {"fieldRef": {}}}]
    stored = admit_pod(written, context()).result
    reviews = [review(written), review(written, operation="UPDATE", oldObject=stored)]
    reviews += [review(workload(kind, written), oldObject=workload(kind, stored)) for kind in WORKLOADS[3:]]

    async def outcomes():
        seen = set()
        for configured in (
            Settings(),
            Settings(pinning="none"),
            Settings(pinning="plugin", translate=["hami", "kai"]),
        ):
            webhook = Webhook(NoCluster(configured, ""), configured)
            for whole in reviews:
                for path in paths(whole):
                    for junk in (None, 1.5, "x", [], [None], ["x"], {}, {"x": []}):
                        broken = jsonpatch.apply_patch(whole, [replacing(path, junk)])
                        try:
                            seen.add((await webhook.answer(orjson.dumps(broken)))["response"]["allowed"])
                        except Malformed:
                            seen.add("malformed")
        return seen

    assert asyncio.run(outcomes()) == {True, False, "malformed"}


def replacing(path, value):
    pointer = "".join("/" + str(step).replace("/", "~1") for step in path)
    return {"op": "replace", "path": pointer, "value": value}
