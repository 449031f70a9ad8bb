"""A reading's whole way: the stand-in library, pynvml, the chart's agent, the GpuNode, the extender."""

from lab.manifests import pod
from lab.wait import eventually
from tests.agent.looking import becomes, devices


def test_a_reading_in_nvml_decides_a_pods_node(installed, machine, kube):
    nodes = one, two = machine("one", replicas=4), machine("two", replicas=4)
    for node in nodes:
        node.nvml.install()
        node.kubelet.start()
    hog = one.run(None, one.nvml.cards[0], 12000)

    def refusal(name):
        [condition] = kube.get("Pod", name)["status"]["conditions"]
        return condition["message"]

    with installed.agent(one), installed.agent(two):
        becomes(lambda: [devices(node, "usedMiB") for node in nodes], [[12000], [0]])
        eventually(lambda: installed.cards("one")[0]["strayMiB"] and installed.cards("two")[0]["uuid"])
        kube.create(pod("first", policy={"memory": "16Gi"}))
        assert eventually(lambda: kube.get("Pod", "first")["spec"]["nodeName"]) == "two"

        # Kubernetes sees seven free replicas, and only NVML knows that none of them has the memory.
        kube.create(pod("second", policy={"memory": "16Gi"}))
        eventually(lambda: "memory" in refusal("second"))
        one.end(one.nvml.cards[0], hog)
        assert eventually(lambda: kube.get("Pod", "second")["spec"]["nodeName"]) == "one"
