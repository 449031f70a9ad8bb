"""Helm's uninstall and a second install, in a namespace that keeps the scheduler's Lease."""

import time

from cluster.objects import timestamp
from lab.helm import NAMESPACE, RELEASE
from lab.manifests import pod
from lab.wait import eventually

SCHEDULER = "gpupack-scheduler"


def test_gpu_pods_are_routed_as_soon_as_a_reinstall_returns(stack, kube):
    values = stack.sandbox.write(
        "reinstall.json", stack.shell(f"helm get values {RELEASE} -n {NAMESPACE} -o json")
    )
    stack.shell(f"helm uninstall {RELEASE} -n {NAMESPACE}")
    eventually(lambda: not kube.list("Pod", NAMESPACE), 120, "gpupack's pods to end")
    a_minute_ago = f"{timestamp(time.time() - 60)[:-1]}.000000Z"
    kube.patch(
        "Lease", SCHEDULER, {"spec": {"holderIdentity": "gone_1", "renewTime": a_minute_ago}}, NAMESPACE
    )

    stack.shell(f"helm install {RELEASE} deploy/chart -n {NAMESPACE} -f {values} --wait")
    assert kube.create(pod("trial"), dry_run=True)["spec"]["schedulerName"] == SCHEDULER
