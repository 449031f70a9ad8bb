"""A real kubelet, containerd and containers. The cards, NVML and the device plugin are stand-ins."""

from lab.http import metric
from lab.manifests import container, pod
from lab.wait import eventually
from tests.agent.looking import MIB, becomes
from tests.rigs.nvml.state import Process
from tests.rigs.realnode.image import IMAGE

VISIBLE = "NVIDIA_VISIBLE_DEVICES"


def real_pod(name, gpus, **spec):
    containers = [container("main", gpus, image=IMAGE), container("helper", 0, image=IMAGE)]
    return pod(name, containers=containers, automountServiceAccountToken=False, **spec)


def running(kube, name, namespace="default"):
    def started():
        found = kube.get("Pod", name, namespace)
        assert all(each["ready"] for each in found["status"]["containerStatuses"]), found["status"]
        return found

    return eventually(started, what=f"pod {name} to run")


def reported(kube):
    """Each pod's card, replicas and memory."""
    devices = kube.get("GpuNode", "real")["status"]["devices"]
    return {
        each["name"]: (device["uuid"], each["replicas"], each.get("usedMiB"))
        for device in devices
        for each in device["pods"]
    }


def use(node, found, mib, container="main"):
    """Has NVML list the container's process on the card that its environment names."""
    uuid = node.environment(found)[VISIBLE]
    with node.nvml.change() as nvml:
        next(card for card in nvml.cards if card.uuid == uuid).processes.append(
            Process(node.pid(found, container), mib)
        )
    return uuid


def test_the_agent_reads_the_real_socket_traces_real_pids_and_outlives_a_kubelet_restart(real_node, kube):
    node = real_node(cards=2, replicas=2)
    metrics = f"{node.agent_url}/metrics"
    kube.create(real_pod("first", 1, nodeName="real"))
    first = running(kube, "first")
    becomes(lambda: reported(kube), {"first": (node.environment(first)[VISIBLE], 1, 0)})

    card = use(node, first, 3000)
    use(node, first, 500, "helper")
    becomes(lambda: reported(kube), {"first": (card, 1, 3500)})
    for name, mib in {"main": 3000, "helper": 500}.items():
        assert metric(metrics, "gpupack_pod_memory_used_bytes", pod="first", container=name) == mib * MIB

    node.kubelet.kill()
    becomes(lambda: metric(metrics, "gpupack_agent_kubelet_up"), 0)
    assert reported(kube) == {"first": (card, 1, 3500)}
    node.start_kubelet()
    kube.create(real_pod("second", 1, nodeName="real"))
    other = node.environment(running(kube, "second"))[VISIBLE]
    becomes(lambda: reported(kube), {"first": (card, 1, 3500), "second": (other, 1, 0)})
    assert kube.get("GpuNode", "real")["status"]["warnings"] == []

    # The kubelet leaves an unhealthy ID out of its list, and it counts as a replica all the same.
    node.plugin.withdraw(f"{node.nvml.cards[1].uuid}::1")
    becomes(
        lambda: [
            (each["replicas"], each["healthy"]) for each in kube.get("GpuNode", "real")["status"]["devices"]
        ],
        [(2, True), (2, False)],
    )
