"""Installing gpupack strands no pod that would have run without it.

On generated clusters, a pod with no annotation that plain kube-scheduler would run must run with gpupack too.
A node is excused only if sizes or measurements show a card to be short, or if it is out of service.
"""

from collections import Counter
from random import Random

import pytest

from cluster.hardware import UPGRADE_STATE
from cluster.names import PLUGIN_GPU
from cluster.settings import Placement, Settings
from lab import admission, manifests
from lab.hardware import A100, GPU, GPU_TAINT, L4, T4, NodeSpec
from tests.extender.in_memory import InMemoryCluster, size_of

WRONG_LABELS = [
    {"nvidia.com/gpu.memory": "24146608128"},
    {"nvidia.com/gpu.memory": "24"},
    {"nvidia.com/gpu.count": "8"},
    {"nvidia.com/gpu.replicas": "16"},
    {"nvidia.com/gpu.product": "Tesla-V100", "nvidia.com/gpu.memory": "32768"},
    {"feature.node.kubernetes.io/pci-10de.present": "true"},
    {UPGRADE_STATE: "drain-required"},
]
TOLERATES = [{"key": GPU, "operator": "Exists"}]
WARMED_UP = 700  # seconds


def draw_node(rng, name):
    plugin = rng.choice(["nvidia"] * 4 + ["gke"] * 2 + ["dra"])
    replicas = 1 if plugin == "dra" else rng.choice([1, 2, 4, 8])
    mig = plugin != "dra" and rng.random() < 0.15
    nvidia = plugin == "nvidia"
    # NVIDIA's DRA driver itself selects its nodes by a label of Node Feature Discovery's.
    labels = {"feature.node.kubernetes.io/pci-0302_10de.present": "true"} if plugin == "dra" else {}
    return NodeSpec(
        name,
        A100 if mig else rng.choice([T4, L4, A100]),
        cards=rng.choice([1, 1, 2, 4]),
        replicas=replicas,
        plugin=plugin,
        mps=not mig and rng.random() < 0.25,
        mig=["3g.20gb"] * 2 if mig else (),
        mig_strategy=rng.choice(["single", "mixed"]) if nvidia else "single",
        renamed=nvidia and rng.random() < 0.2,
        policy=rng.choice(["distributed", "packed"]),
        one_replica_only=rng.random() < 0.3,
        ignored_xids=[94],
        nvidia_labels=rng.random() < 0.6,
        labels=labels | (rng.choice(WRONG_LABELS) if rng.random() < 0.3 else {}),
        taints=[GPU_TAINT] if rng.random() < 0.3 else (),
    )


def draw_pod(rng, name, resource, **keywords):
    shape = rng.choice(["one"] * 4 + ["several", "two containers", "init"])
    main = manifests.container("main", 2 if shape == "several" else 1, resource=resource)
    other = [manifests.container("other", 1, resource=resource)]
    return manifests.pod(
        name,
        containers=[main, *(other if shape == "two containers" else ())],
        initContainers=other if shape == "init" else [],
        tolerations=TOLERATES if rng.random() < 0.8 else [],
        **keywords,
    )


def draw_cluster(rng):
    """Return a cluster with pods from before the install, strays, Xids and reconfigured plugins."""
    placement = Placement(allocation_policy=rng.choice(["distributed", "packed", "any"]))
    settings = Settings(pinning=rng.choice(["none", "plugin", "plugin", "plugin"]), placement=placement)
    specs = [draw_node(rng, f"n{number}") for number in range(rng.randint(1, 3))]
    cluster = InMemoryCluster(*specs, settings=settings, seed=rng.random(), released=rng.random() < 0.2)
    for name, machine in cluster.machines.items():
        node = machine.node
        if rng.random() < 0.2:
            cluster.forget_agent(name)
        for number in range(rng.randint(0, 5)):
            policy = {"memory": rng.choice(["1Gi", "4Gi", "9Gi"])} if rng.random() < 0.3 else {}
            uses = rng.choice([0, 0, 300, 2000, 6000])
            pod = draw_pod(rng, f"{name}-{number}", node.devices[0].resource, policy=policy, uses_mib=uses)
            if machine.has_free(pod):
                cluster.bind(pod, name)
        if rng.random() < 0.4:
            node.start_stray(rng.choice([300, 3000, 10000]))
        if rng.random() < 0.3:
            node.raise_xid(rng.choice([31, 94, 94, 48]))
        if rng.random() < 0.2 and node.spec.plugin != "dra" and not node.unhealthy_ids:
            node.hold_capacity = True
            node.reconfigure(replicas=rng.choice([1, 2, 8]))
        if node.spec.plugin != "dra":
            node.set_agent_plugin(settings.pinning == "plugin" and machine.has_agent)
    cluster.sync()
    return cluster


def would_run(pod, machine):
    """Return whether plain kube-scheduler passes the node, and its plugin would not fail the pod."""
    try:
        admission.allocate(pod, machine.node.spec, (), Random(0))
    except admission.RefusedError:
        return False
    # Without gpupack, each pinned pod would have taken the replicas that it asked for.
    resource = machine.node.devices[0].resource
    taken = sum(each.requests[resource] + each.requests[PLUGIN_GPU] for each in machine.node.pods())
    wanted = admission.effective_requests(pod)[resource]
    return machine.has_free(pod) and (taken + wanted) // 1000 <= sum(d.replicas for d in machine.node.devices)


def excused(pod, machine):
    node = machine.node
    if UPGRADE_STATE in node.spec.labels or node.unhealthy_ids:
        return True
    replicas = admission.effective_requests(pod)[node.devices[0].resource] // 1000
    for device in node.devices:
        # Without the agent, nothing says which card has which size.
        neighbours = node.pods_on(device.uuid) if machine.has_agent else node.pods()
        used = Counter()
        for process in node.processes():
            if process.device == device.uuid and machine.has_agent:
                used[process.pod and process.pod.name] += process.wanted_mib
        taken = used[None] + sum(max(size_of(each, device), used[each.name]) for each in neighbours)
        needed = device.memory_mib * min(replicas, device.replicas) / device.replicas / 2
        if (device.replicas > 1 or neighbours) and device.memory_mib - taken < needed:
            return True
    return False


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 200, 50)], ids=str)
def test_a_pod_that_would_run_without_gpupack_runs_with_it(seeds):
    checked = 0
    for seed in seeds:
        rng = Random(seed)
        cluster = draw_cluster(rng)
        machines = list(cluster.machines.values())
        for number in range(4):
            cluster.sync(WARMED_UP)
            resource = rng.choice(machines).node.devices[0].resource
            pod = draw_pod(rng, f"new-{number}", resource)
            if not any(would_run(pod, each) and not excused(pod, each) for each in machines):
                continue
            # A plugin may fail one pod, as it would without gpupack. Its controller makes another.
            for attempt in range(len(machines) + 1):
                pod["metadata"]["name"] = f"new-{number}-{attempt}"
                if (outcome := cluster.submit(pod)) != "failed":
                    break
            assert outcome in list(cluster.machines), f"seed {seed}, pod {number}: {outcome}"
            checked += 1
    assert checked > len(seeds)
