"""Real Kueue, with the manual's queue and Job."""

import copy

from lab.hardware import NodeSpec
from lab.wait import consistently, eventually
from tests.manual import manifests_in
from tests.rigs.ecosystem.kueue import start_kueue


def test_a_queued_job_is_admitted_and_placed_by_memory(own_plane, install):
    kueue, kube = start_kueue(own_plane), own_plane.kube
    own_plane.start_controllers()
    cluster = install(pinning="plugin")
    full, _ = cluster.add(NodeSpec("full", replicas=4), NodeSpec("roomy", replicas=4))
    full.start_stray(20000)
    eventually(lambda: cluster.cards("full")[0]["strayMiB"])
    *queue, job = manifests_in("autoscaling.md", "Kueue")
    for each in queue:
        kube.apply(each)
    for name in "abc":
        kube.create(copy.deepcopy(job) | {"metadata": job["metadata"] | {"name": name}})

    def admitted():
        return sorted(each["metadata"]["name"] for each in kube.list("Job") if not each["spec"]["suspend"])

    try:
        eventually(lambda: len(cluster.running()) == 2)  # the queue's quota is two replicas
    finally:
        print(kueue.logs()[-4000:])
    consistently(lambda: len(admitted()) == 2, 3)
    assert {pod["spec"]["nodeName"] for pod in kube.list("Pod", "default")} == {"roomy"}
    assert {cluster.charge(name)["MiB"] for name in cluster.running()} == {8192}

    kube.delete("Job", admitted()[0])
    eventually(lambda: len(kube.list("Job")) == len(admitted()) == len(cluster.running()) == 2)
