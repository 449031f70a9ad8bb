"""`doctor` before the install, and on nodes and neighbours of every kind."""

import pytest
import yaml

from cluster.hardware import MIG_STATE, UPGRADE_STATE
from lab import helm
from lab.hardware import A100, GPU_TAINT, NodeSpec
from lab.manifests import pod
from tests.tools import scenes
from tests.tools.scenes import (
    add_daemon_set,
    add_node,
    add_settings,
    admitted,
    ago,
    holding,
    report,
    resident,
)

PLUGIN = "nvidia-device-plugin"
AGENT_LABELS = {"app.kubernetes.io/name": "gpupack", "app.kubernetes.io/component": "agent"}


def test_before_the_install_it_shows_the_nodes_and_finds_no_fault(plane, kube, gpupack):
    kube.create(NodeSpec("sliced", cards=2, replicas=4, taints=[GPU_TAINT]).manifest())
    kube.create(NodeSpec("split", A100, mig=["2g.10gb"] * 3).manifest())
    kube.create(NodeSpec("cpu", cards=0).manifest())
    try:
        plane.remove_crds()
        ran, found, top = gpupack("doctor"), gpupack("doctor", "-o", "json").json, gpupack("top")
    finally:
        plane.install_crds()

    assert (ran.code, top.code) == (0, 0)
    assert "gpupack is not installed" in ran.out
    assert "time-slicing x4" in ran.out
    assert "mig 2g.10gb" in ran.out
    assert "no fresh readings" in top.out
    assert [node["name"] for node in found["nodes"]] == ["sliced", "split"]
    assert found["nodes"][0]["taints"] == [GPU_TAINT]
    assert found["managedResources"] == ["nvidia.com/gpu", "nvidia.com/mig-2g.10gb", "gpupack.io/gpu"]
    assert found["unchecked"] == []


def test_without_an_agent_the_crash_looping_plugin_gives_the_cause(plane, kube, doctor):
    plain = {"taints": [GPU_TAINT], "nvidia_labels": False, "cards": 4}
    kube.create(NodeSpec("gpu1", **plain).manifest())
    kube.create(NodeSpec("gpu2", nvml_error="no library", **plain).manifest())
    kube.create(NodeSpec("ln2", cards=0, taints=["node-type=production:NoSchedule"]).manifest())
    assert "No pod of NVIDIA's device plugin" in doctor()["offers-none"]["message"]

    last_words = "could not load NVML library"
    scenes.add_failing_pod(plane, f"{PLUGIN}-x", "nvidia", "gpu2", "CrashLoopBackOff", last_words)
    found = doctor()

    assert [each["node"] for each in found.values() if each["node"]] == ["gpu2"]
    assert last_words in found["offers-none"]["message"]
    assert "container runtime is not NVIDIA's" in found["offers-none"]["message"]
    assert "NVIDIA Container Toolkit" in found["offers-none"]["remedy"]
    assert found["offers-none"]["command"].startswith(f"kubectl logs -n nvidia {PLUGIN}-x")


@pytest.mark.parametrize(
    ("label", "value", "age", "check", "level"),
    [
        (MIG_STATE, "failed", 0, "mig-failed", "fault"),
        (MIG_STATE, "pending", 60, "maintenance", "warning"),
        (MIG_STATE, "pending", 3600, "maintenance-stuck", "fault"),
        (UPGRADE_STATE, "upgrade-failed", 0, "upgrade-failed", "fault"),
        (UPGRADE_STATE, "drain-required", 1800, "maintenance", "warning"),
        (UPGRADE_STATE, "drain-required", 86400, "maintenance-stuck", "fault"),
    ],
)
def test_a_state_that_is_failed_or_stuck_is_a_fault(kube, doctor, label, value, age, check, level):
    spec = add_node(kube, model=A100, mig=["2g.10gb"] * 3)
    if check.startswith("maintenance"):
        report(kube, spec, error="The agent has let go of NVML")
    labelled = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {label: value}}}
    entries = kube.apply(labelled)["metadata"]["managedFields"]
    entries = [each | {"time": ago(age)} if each["operation"] == "Apply" else each for each in entries]
    # The API server drops a write that changes nothing but these times.
    kube.patch("Node", "n1", {"metadata": {"managedFields": entries, "labels": {"later": "write"}}})

    on_node = {name: each for name, each in doctor().items() if each["node"]}

    assert list(on_node) == [check]
    assert on_node[check]["level"] == level
    assert f"{label}={value}" in on_node[check]["message"]


def test_states_at_rest_are_not_reported(kube, doctor):
    add_node(kube, labels={MIG_STATE: "success", UPGRADE_STATE: "upgrade-required"})
    assert not any(each["node"] for each in doctor().values())


def test_each_trouble_on_a_node_is_named(kube, gpupack):
    report(kube, add_node(kube, "old"), observedAt=ago(600))
    report(kube, add_node(kube, "sick", cards=2), {"healthy": False, "problem": "Xid 79"})
    report(kube, add_node(kube, "blind"), error="NVML failed")
    report(kube, add_node(kube, "busy"), holding(stray=9000))
    report(kube, add_node(kube, "lacking"), warnings=["The kubelet's socket is missing"])
    full = add_node(kube, "full", replicas=4)
    report(
        kube,
        full,
        holding(*(resident(kube, name, "full", 11000, policy={"memory": "12Gi"}) for name in "ab")),
    )
    add_node(kube, "tainted", taints=["sku=gpu:NoSchedule"])
    lost = add_node(kube, "lost")
    kube.create(
        admitted(
            "p",
            resource="gpupack.io/shared-gpu",
            nodeName="lost",
            annotations={"gpupack.io/cards": lost.card_uuid(0)},
        )
    )
    fought = add_node(kube, "fought")
    card = {"gpupack.io/cards": fought.card_uuid(0)}
    kube.create(admitted("q", resource="gpupack.io/shared-gpu", nodeName="fought", annotations=card))
    resident(kube, "rival", "fought", 0)
    kube.create(NodeSpec("silent").manifest())
    kube.create(NodeSpec("down").manifest())
    not_ready = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    kube.patch("Node", "down", not_ready, subresource="status")

    findings = gpupack("doctor", "-o", "json").json["findings"]

    assert {(each["node"], each["check"], each["level"]) for each in findings if each["node"]} == {
        ("old", "no-readings", "fault"),
        ("silent", "no-readings", "fault"),
        ("sick", "unhealthy", "fault"),
        ("blind", "nvml", "fault"),
        ("lost", "holder-lost", "fault"),
        ("fought", "contested", "fault"),
        ("fought", "over-committed", "warning"),
        ("full", "overbooked", "warning"),
        ("lacking", "agent", "warning"),
        ("tainted", "taint", "warning"),
        ("down", "node-not-ready", "warning"),
        ("busy", "stray", "note"),
    }
    assert all(each["remedy"] for each in findings if each["level"] in ("fault", "warning"))


def test_a_silent_agent_is_traced_to_its_cause(plane, kube, gpupack):
    plane.create_namespace(scenes.SYSTEM)
    add_daemon_set(kube, "gpupack-agent", namespace=scenes.SYSTEM, image="gpupack")
    for spec in NodeSpec("pulling"), NodeSpec("tainted", taints=["a=b:NoSchedule"]), NodeSpec("refused"):
        kube.create(spec.manifest())
    scenes.add_failing_pod(plane, "agent", scenes.SYSTEM, "pulling", "ImagePullBackOff", "", AGENT_LABELS)
    plane.create_namespace(scenes.SYSTEM, labels={"pod-security.kubernetes.io/enforce": "baseline"})

    findings = gpupack("doctor", "-o", "json").json["findings"]
    said = {each["node"]: str(each) for each in findings if each["check"] == "no-readings"}

    assert "image.repository" in said["pulling"]
    assert "agent.tolerations" in said["tainted"]
    assert "enforce=privileged" in said["refused"]


def test_an_agent_that_cannot_start_is_a_fault_at_once_and_is_quoted_in_whole_words(plane, kube, gpupack):
    plane.create_namespace(scenes.SYSTEM)
    add_daemon_set(kube, "gpupack-agent", namespace=scenes.SYSTEM, image="gpupack")
    add_node(kube, "fresh")
    message = "unrecoverable " * 40 + "failed to initialize NVML"
    scenes.add_failing_pod(plane, "agent", scenes.SYSTEM, "fresh", "RunContainerError", message, AGENT_LABELS)

    findings = {each["check"]: each for each in gpupack("doctor", "-o", "json").json["findings"]}

    assert "agents" not in findings
    assert findings["agent-down"]["level"] == "fault"
    assert "RunContainerError: ... unrecoverable unrecoverable" in findings["agent-down"]["message"]
    assert findings["agent-down"]["message"].endswith("failed to initialize NVML.")
    assert "nvidia-smi" in findings["agent-down"]["remedy"]


def test_a_driver_pod_that_restarts_outside_an_upgrade_is_maintenance(kube, gpupack):
    label = "nvidia.com/gpu.deploy.device-plugin"
    add_node(kube, "paused", labels={label: "paused-for-driver-upgrade"})
    assert f"driver upgrade is under way ({label}=paused-for-driver-upgrade)" in gpupack("doctor").out


def test_what_is_true_of_many_nodes_is_said_once(kube, gpupack):
    for name in "abc":
        add_node(kube, name, taints=["sku=gpu:NoSchedule"])
    assert gpupack("doctor").out.count("a, b, c: gpupack adds no toleration for sku=gpu:NoSchedule") == 1


def test_settings_are_found_in_any_namespace_and_a_file_overrides_them(
    plane, kube, gpupack, doctor, tmp_path
):
    add_node(kube)
    add_settings(plane, "selector: {pool: gpu}", "elsewhere")
    scenes.hold_lease(plane, namespace="elsewhere")

    assert gpupack("doctor", "-o", "json").json["settingsFrom"] == "ConfigMap elsewhere/gpupack-settings"
    found = doctor()
    assert (found["selector"]["level"], found["scheduler"]["level"]) == ("fault", "ok")

    (tmp_path / "settings.yaml").write_text("selector: {}")
    assert "selector" not in doctor("--config", tmp_path / "settings.yaml")


def test_a_size_is_enforced_only_where_the_agent_reports_a_limit(plane, kube, doctor):
    report(kube, add_node(kube, "driver"), {"canLimit": True})
    report(kube, add_node(kube, "library"), hasLimiter=True)
    add_node(kube, "old-agent")  # reports neither, and doesn't warn of the missing library
    add_node(kube, "split", model=A100, mig=["2g.10gb"])
    add_settings(plane, "{memoryLimit: auto, limiterLibrary: /opt/limiter.so}")

    found = doctor()

    assert found["enforcement"]["message"] == (
        "A size is enforced by the driver on driver; enforced by the limiter library on library; "
        "only a reservation on old-agent; enforced by MIG on split."
    )
    assert found["memory-limit"]["message"] == "`memoryLimit: auto` does nothing on library, old-agent."


@pytest.mark.parametrize("text", ["newKey: 1", "{", "- a list"])
def test_installed_settings_that_cant_be_read_are_reported(plane, gpupack, text):
    add_settings(plane, text)
    found = gpupack("doctor", "-o", "json").json
    assert [gap["what"] for gap in found["unchecked"]] == ["the settings"]
    assert found["settingsFrom"] == "the defaults"


def test_an_own_scheduler_is_told_which_resources_to_list(plane, kube, doctor):
    add_node(kube, "a", replicas=2, renamed=True)
    add_node(kube, "b", model=A100, cards=2, mig=["3g.20gb"], mig_cards=1)
    add_settings(plane, "{schedulerName: default-scheduler}")

    found = doctor()

    listed = "nvidia.com/gpu, nvidia.com/gpu.shared, nvidia.com/mig-3g.20gb, gpupack.io/gpu"
    assert listed in found["managed-resources"]["message"]
    assert not [check for check in found if check.startswith("scheduler")]


@pytest.mark.parametrize(
    "given",
    [
        {"env": {"SHARED_DEVICES_ALLOCATION_POLICY": "packed"}},
        {"args": ["--shared-devices-allocation-policy=packed"]},
        {"args": ["--shared-devices-allocation-policy", "packed"]},
        {
            "volumes": [{"name": "configs", "configMap": {"name": "plugin"}}],
            "env": {"DEFAULT_CONFIG": "even"},
        },
    ],
)
def test_the_plugins_allocation_policy_must_match_the_settings(plane, kube, doctor, given):
    add_node(kube, cards=2, replicas=4, labels={"nvidia.com/device-plugin.config": "tight"})
    files = {"tight": "flags: {plugin: {sharedDevicesAllocationPolicy: packed}}", "even": "version: v1"}
    kube.create({"kind": "ConfigMap", "metadata": {"name": "plugin", "namespace": "default"}, "data": files})
    add_daemon_set(kube, PLUGIN, namespace="default", **given)
    add_daemon_set(kube, f"{PLUGIN}-gpu-feature-discovery")

    assert doctor()["allocation-policy"]["level"] == "ok"  # by default, nothing rests on it
    add_settings(plane, "placement: {allocationPolicy: distributed}")
    mismatch = doctor()["allocation-policy"]
    assert mismatch["level"] == "fault"
    assert "allocationPolicy: packed" in mismatch["remedy"]

    add_settings(plane, "placement: {allocationPolicy: packed}")
    assert doctor()["allocation-policy"]["level"] == "ok"


CDI = {"env": {"DEVICE_LIST_STRATEGY": "cdi-annotations,cdi-cri"}}


@pytest.mark.parametrize(
    ("daemons", "runtime"),
    [
        ({PLUGIN: {}}, "legacy"),
        ({PLUGIN: CDI}, "cdi"),
        ({PLUGIN: CDI, "toolkit": {"image": "toolkit", "env": {"ENABLE_NRI_PLUGIN": "true"}}}, "nri"),
        ({"nvidia-gpu-device-plugin": {"image": "gke.example/nvidia-gpu-device-plugin:1"}}, "host"),
    ],
)
def test_it_writes_values_that_the_chart_takes(kube, gpupack, daemons, runtime):
    add_node(kube, taints=["pool=ml:NoSchedule"], labels={"karpenter.sh/nodepool": "gpu"})
    add_node(kube, "n2", taints=["pool=ml:NoSchedule", "team=a:NoSchedule"])
    kube.create({"kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"})
    for name, options in daemons.items():
        add_daemon_set(kube, name, **options)

    values = yaml.safe_load(gpupack("doctor", "-o", "values").out)

    assert values["agent"]["runtime"] == runtime
    assert [each["key"] for each in values["agent"]["tolerations"]] == ["nvidia.com/gpu", "pool", "team"]
    assert [each["key"] for each in values["settings"]["tolerations"]] == ["nvidia.com/gpu", "pool"]
    assert values["settings"]["autoscaler"] == {"placeholders": "karpenter"}
    assert helm.render(values)


def test_a_runtime_class_in_the_settings_must_exist(plane, kube, doctor):
    add_node(kube)
    add_settings(plane, "runtimeClassName: nvidia")
    assert doctor()["runtime-class"]["level"] == "fault"


def test_it_notices_other_gpu_schedulers_and_autoscalers(kube, gpupack):
    add_node(kube, pins=True)
    assert " is here" not in gpupack("doctor").out

    add_node(kube, "n2", labels={"karpenter.sh/nodepool": "gpu"})
    add_daemon_set(kube, "hami-device-plugin", image="hami")
    kube.create(pod("job", schedulerName="volcano"))
    ran = gpupack("doctor")

    assert ran.code == 0
    for said in ("HAMi is here", "Karpenter is here", "The scheduler volcano has 1 GPU pod"):
        assert said in ran.out


def test_stranded_pods_are_listed_by_cause_and_by_namespace(plane, kube, doctor):
    plane.create_namespace("team")
    add_node(kube, pins=True)
    scenes.hold_lease(plane)
    resident(kube, "first", "n1", 1000)
    kube.create(admitted("queued"))
    kube.create(admitted("huge", namespace="team", policy={"memory": "99Gi"}))

    found = doctor()
    assert (found["stranded"]["pods"], found["waiting"]["pods"]) == (["team/huge"], ["default/queued"])
    assert all(each["level"] != "fault" for each in found.values())

    scenes.hold_lease(plane, renewed=600)
    found = doctor("-n", "team")
    assert found["scheduler-down"]["level"] == "fault"
    assert found["stranded-scheduler"]["pods"] == ["team/huge"]
