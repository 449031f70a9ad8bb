"""The agent process as a device plugin, on the real API server. The kubelet's calls are scripted."""

import socket
import threading

import grpc
import pytest

from agent.plugin.server import SLOTS
from cluster import names
from lab.hardware import A100
from lab.manifests import container, pod
from lab.wait import consistently, eventually
from tests.agent.looking import MIB, QUICK, becomes, devices, pods, values

LIMIT = names.MEMORY_LIMIT_VARIABLE


def pinned(name, count=1, **keywords):
    return pod(name, count, resource=names.PLUGIN_GPU, **keywords)


def gpu(name, count=1, **fields):
    return container(name, count, names.PLUGIN_GPU, **fields)


def variables(reply):
    return {each.key: each.value for each in reply.envs}


def cards_in(reply):
    return variables(reply)["NVIDIA_VISIBLE_DEVICES"].split(",")


def refusal(kubelet, found, code=grpc.StatusCode.FAILED_PRECONDITION):
    with pytest.raises(grpc.RpcError) as raised:
        kubelet.allocate(found)
    assert raised.value.code() == code
    return raised.value.details()


def test_each_container_gets_the_stock_plugins_reply_for_its_pods_cards(plugin_node):
    node, kubelet, stock = plugin_node(cards=3, replicas=4)
    a, b, c = (card.uuid for card in node.nvml.cards)
    inits = [gpu("init", 2), gpu("sidecar", restartPolicy="Always")]
    wide = kubelet.bind(pinned("wide", 2, initContainers=inits), c, a)
    brief = kubelet.bind(pinned("brief", 0, initContainers=[gpu("init")]), a)
    plain = kubelet.bind(pinned("plain", policy={"memory": "2Gi"}), b)

    assert cards_in(kubelet.allocate(wide, "init", 2, init=True)) == [c, a]
    assert cards_in(kubelet.allocate(wide, "sidecar")) == [c]
    assert cards_in(kubelet.allocate(wide, "main", 2)) == [c, a]
    assert cards_in(kubelet.allocate(brief, "init", init=True)) == [a]
    reply = kubelet.allocate(plain)

    assert stock.asked[-1] == [f"{b}::0"]
    assert variables(reply) == {"NVIDIA_VISIBLE_DEVICES": b}
    assert [each.key for each in (*reply.mounts, *reply.cdi_devices)] == [
        "/mps/pipe",
        "k8s.device-plugin.nvidia.com/gpu=" + b,
    ]
    node.run(plain, node.nvml.cards[1], 1000)
    expected = [{"brief": (0, 0), "wide": (0, 0)}, {"plain": (0, 1000)}, {"wide": (0, 0)}]
    becomes(lambda: [pods(node, "replicas", "usedMiB", device=n) for n in range(3)], expected)
    assert devices(node, "resource", "replicas", "healthy") == [(names.GPU, 4, True)] * 3
    assert values(node, "pod_memory_used_bytes", "container", uuid=c) == {"sidecar": 0, "main": 0}
    assert values(node, "agent_allocations_total", "result") == {"served": 5, "refused": 0}


def test_a_refused_pod_gets_no_card_and_does_not_cost_the_next_pod_its_own(plugin_node, kube):
    node, kubelet, stock = plugin_node(cards=3)
    good, withdrawn, failed = (card.uuid for card in node.nvml.cards)

    def next_pod_is_served(name):
        assert cards_in(kubelet.allocate(kubelet.bind(pinned(name), good))) == [good]

    assert "scheduler gave it no card" in refusal(kubelet, kubelet.bind(pinned("direct")))
    next_pod_is_served("a")

    deleted = kubelet.bind(pinned("deleted"), failed)
    eventually(lambda: "deleted" in pods(node, "uid", device=2))
    kube.delete("Pod", "deleted", grace=0)
    assert cards_in(kubelet.allocate(deleted)) == ["void"]
    next_pod_is_served("b")

    node.kubelet.offered[names.GPU].remove(withdrawn)
    assert withdrawn in refusal(kubelet, kubelet.bind(pinned("withdrawn"), withdrawn))
    with node.nvml.change() as nvml:
        nvml.xids.append((failed, 79, None))
    eventually(lambda: devices(node, "xid")[2] == 79)
    assert "unhealthy since the pod was bound: Xid 79" in refusal(kubelet, kubelet.bind(pinned("x"), failed))

    stock.refusal = "maximum request size for shared resources is 1"
    assert stock.refusal in refusal(kubelet, kubelet.bind(pinned("stock"), good), grpc.StatusCode.UNKNOWN)
    stock.refusal = ""
    next_pod_is_served("c")
    assert stock.asked == [[good]] * 4


def test_with_two_candidates_it_waits_and_then_refuses(plugin_node, kube):
    node, kubelet, stock = plugin_node(cards=2)
    first, second = (card.uuid for card in node.nvml.cards)

    def fail(name):
        kube.patch("Pod", name, {"status": {"phase": "Failed"}}, subresource="status")

    kubelet.bind(pinned("rejected"), first)
    node.kubelet.pods.add(("default", "rejected"))  # by the kubelet, before it came to devices
    assert "default/a, default/rejected" in refusal(kubelet, kubelet.bind(pinned("a"), second))
    assert stock.asked == []

    fail("a")
    b = kubelet.bind(pinned("b"), second)
    (status := threading.Timer(0.3, fail, ["rejected"])).start()
    assert cards_in(kubelet.allocate(b)) == [second]
    status.join()


def test_a_pod_never_gets_the_card_of_another_with_its_name(plugin_node, kube):
    node, kubelet, _ = plugin_node(cards=2)
    first, second = (card.uuid for card in node.nvml.cards)
    old = kubelet.bind(pinned("db-0"), first)
    eventually(lambda: "db-0" in pods(node, "uid"))
    kube.delete("Pod", "db-0", grace=0)
    new = kubelet.bind(pinned("db-0"), second)

    assert first not in cards_in(kubelet.allocate(old))  # it never runs, and its memory is no longer reserved
    node.kubelet.allocations.clear()
    assert cards_in(kubelet.allocate(new)) == [second]


def test_it_offers_only_while_the_stock_plugin_answers_and_registers_with_each_kubelet(plugin_node):
    node, kubelet, stock = plugin_node(replicas=2)
    [card] = node.nvml.cards
    assert kubelet.healthy == SLOTS

    stock.stop()
    becomes(lambda: kubelet.healthy, 0)
    eventually(lambda: "offers no gpupack.io/gpu" in str(node.status()["warnings"]))
    assert values(node, "agent_device_plugin_up", "node") == {"gpu1": 0}

    # It comes back, with other sharing, during a call.
    waiting = kubelet.bind(pinned("a"), card.uuid)
    node.kubelet.offered = {names.GPU: [card.uuid]}
    (restart := threading.Timer(0.3, stock.start)).start()
    assert cards_in(kubelet.allocate(waiting)) == [card.uuid]
    restart.join()
    assert stock.asked == [[card.uuid]]
    becomes(lambda: (kubelet.healthy, node.status()["warnings"]), (SLOTS, []))

    # A restarted kubelet must find the devices healthy before the stock plugin is back.
    kubelet.stop()
    eventually(lambda: not (kubelet.folder / "gpupack.sock").exists())
    stock.stop()
    eventually(lambda: "answers on neither" in str(node.status()["warnings"]))
    kubelet.start()
    kubelet.wait_for_offer()
    stock.start()
    assert cards_in(kubelet.allocate(kubelet.bind(pinned("b"), card.uuid))) == [card.uuid]

    node.agent.kill()
    becomes(lambda: kubelet.healthy, 0)
    node.agent.start()
    kubelet.wait_for_offer()
    assert cards_in(kubelet.allocate(kubelet.bind(pinned("c"), card.uuid))) == [card.uuid]


def test_a_kubelet_that_stalls_finds_the_resource_still_on_offer(plugin_node):
    node, kubelet, _ = plugin_node()
    node.kubelet.stop()
    becomes(lambda: values(node, "agent_kubelet_up", "node"), {"gpu1": 0})
    (answering := threading.Timer(0.3, node.kubelet.start)).start()
    assert kubelet.healthy == SLOTS
    [card] = node.nvml.cards
    assert cards_in(kubelet.allocate(kubelet.bind(pinned("a"), card.uuid))) == [card.uuid]
    answering.join()


def test_gkes_plugin_is_found_by_its_newest_live_socket_and_asked_by_minor_number(plugin_node):
    node, kubelet, stock = plugin_node(cards=2, replicas=2, socket="nvidiaGPU-1700000001.sock")
    with socket.socket(socket.AF_UNIX) as left_behind:
        left_behind.bind(str(kubelet.folder / "nvidiaGPU-1700000002.sock"))
    node.kubelet.offered = {names.GPU: [f"nvidia{minor}/vgpu{n}" for minor in (0, 1) for n in (0, 1)]}

    kubelet.allocate(kubelet.bind(pinned("a"), node.nvml.cards[0].uuid))

    assert stock.asked == [["nvidia1/vgpu0"]]  # the stand-in's minor numbers run backwards


def test_a_mig_node_offers_nothing_and_a_slice_is_its_pods_limit(plugin_node):
    node, kubelet, _ = plugin_node(model=A100, mig=["1g.5gb"] * 2)
    for size, piece in zip(["2Gi", "4864Mi"], node.nvml.cards[0].slices, strict=True):
        manifest = pod(size.lower(), resource="nvidia.com/mig-1g.5gb", policy={"memory": size})
        node.admit(manifest, piece.uuid)

    becomes(lambda: pods(node, "limitMiB", "limitedBy"), {"2gi": (4864, "mig")})
    becomes(lambda: values(node, "pod_memory_size_enforced", "pod"), {"2gi": 0, "4864mi": 1})
    consistently(lambda: not (kubelet.folder / "gpupack.sock").exists(), 0.5)
    assert node.status()["warnings"] == []


def test_a_size_is_sent_as_the_limit_and_shown_as_enforced_only_once_it_is_read_back(plugin_node):
    node, kubelet, _ = plugin_node(replicas=4, memory_limit="auto", driver_615=True, cgroup_v2=True)
    [card] = node.nvml.cards
    policies = {"sized": {"memory": "6Gi"}, "old-toolkit": {"fraction": "0.25"}, "unsized": {}}
    made = {name: kubelet.bind(pinned(name, policy=policy), card.uuid) for name, policy in policies.items()}

    assert [variables(kubelet.allocate(each)).get(LIMIT) for each in made.values()] == ["6144", "5625", None]
    becomes(lambda: values(node, "pod_memory_size_enforced", "pod"), {"sized": 0, "old-toolkit": 0})

    node.nvml.set_limit(card, node.cgroup_root / node.cgroup(made["sized"]), 6144)  # as the hook would
    process, *_ = (node.run(each, card, 1000) for each in made.values())
    limits = {
        "sized": (1000, 6144, "driver"),
        "old-toolkit": (1000, None, None),
        "unsized": (1000, None, None),
    }
    becomes(lambda: pods(node, "usedMiB", "limitMiB", "limitedBy"), limits)
    assert values(node, "pod_memory_size_enforced", "pod") == {"sized": 1, "old-toolkit": 0}
    assert values(node, "pod_memory_limit_bytes", "by") == {"driver": 6144 * MIB}

    node.end(card, process)
    becomes(lambda: pods(node, "usedMiB", "limitMiB")["sized"], (0, 6144))


@pytest.mark.parametrize("lacking", [{"driver_615": False}, {"cgroup_v2": False}, {"memory_limit": "none"}])
def test_no_limit_is_sent_where_the_hook_would_stop_the_container(plugin_node, lacking):
    able = {"memory_limit": "auto", "driver_615": True, "cgroup_v2": True}
    node, kubelet, _ = plugin_node(**able | lacking)
    [card] = node.nvml.cards
    reply = kubelet.allocate(kubelet.bind(pinned("a", policy={"memory": "6Gi"}), card.uuid))
    assert variables(reply) == {"NVIDIA_VISIBLE_DEVICES": card.uuid}


def test_pinned_pods_stay_on_their_cards_after_pinning_is_turned_off(machine, kube):
    node = machine(cards=2, replicas=4, mps=True)
    node.settings["pinning"] = "none"
    node.start(**QUICK)
    kube.create(pinned("a", policy={"memory": "6Gi"}))
    kube.bind("a", "gpu1", annotations={names.CARDS: node.nvml.cards[1].uuid})
    becomes(lambda: pods(node, "replicas", "limitMiB", "limitedBy", device=1), {"a": (0, 5625, "mps")})


def test_a_sized_pod_gets_the_admins_limiter_with_its_size(plugin_node):
    node, kubelet, _ = plugin_node(cards=1, limiter="/opt/limiter.so")
    eventually(lambda: "has no file /opt/limiter.so" in str(node.status()["warnings"]))
    (folder := node.proc_root / "1/root/opt").mkdir(parents=True)
    (folder / "limiter.so").touch()
    eventually(lambda: node.status()["hasLimiter"])
    reply = kubelet.allocate(kubelet.bind(pinned("a", policy={"memory": "6Gi"}), node.nvml.cards[0].uuid))
    variables = {each.key: each.value for each in reply.envs}
    assert (variables["LD_PRELOAD"], variables["CUDA_DEVICE_MEMORY_LIMIT"]) == (names.LIMITER, "6144m")
    assert (names.LIMITER, "/opt/limiter.so") in [(each.key, each.value) for each in reply.mounts]
