"""The demo's cluster and pods."""

from cluster import names
from lab import manifests
from lab.hardware import A100, GPU_TAINT, L4, NodeSpec
from lab.kube import Object

GIB = 1024  # MiB
SHARED = names.GPU + names.SHARED_SUFFIX

NODES = (
    *(NodeSpec(f"shared-{n}", L4, replicas=4, renamed=True, taints=[GPU_TAINT]) for n in (1, 2, 3)),
    NodeSpec("whole", L4, cards=3, taints=[GPU_TAINT]),
    NodeSpec("mig", A100, mig=["3g.20gb", "2g.10gb", "2g.10gb"], taints=[GPU_TAINT]),
)
STRAY_NODE, STRAY_MIB = "shared-1", 14 * GIB
LARGE_NODE = NodeSpec("large", L4, cards=4, replicas=8, renamed=True, taints=[GPU_TAINT])  # it joins later
RUNAWAY_NODE = NodeSpec("notebooks", L4, replicas=4, renamed=True, taints=[GPU_TAINT])  # likewise
RUNAWAY_MIB = 19 * GIB
LENDING_NODE = NodeSpec("lending", L4, replicas=4, renamed=True, taints=[GPU_TAINT])  # likewise
OWNERS_MIB = 9 * GIB
VALUES = {"settings": {"lending": {"afterSeconds": 1}, "agent": {"heartbeatSeconds": 3}}}  # so as not to wait


def workload() -> list[Object]:
    """Return pods that all fit, if they are put on the right cards."""
    return [
        *(_sized(f"llm-{n}", SHARED, 10) for n in (1, 2, 3, 4)),
        *(_sized(f"speech-{n}", SHARED, 3) for n in (1, 2)),
        _sized("train", names.GPU, 19),
        _sized("rerank", names.MIG_PREFIX + "3g.20gb", 16),
        _sized("embed", names.MIG_PREFIX + "2g.10gb", 7),
    ]


def latecomer() -> Object:
    """Return a pod that fits only once the stray process has ended."""
    return _sized("vision", SHARED, 8)


def fractions() -> list[Object]:
    return [_on("whole", manifests.pod(f"notebook-{n}", "0.25", uses_mib=5 * GIB)) for n in (1, 2, 3, 4)]


def waves() -> list[list[Object]]:
    """Return small pods and then large ones for the large node. All fit if the small ones share a card."""
    return [
        [_on(LARGE_NODE.name, _sized(f"ocr-{n}", SHARED, 5)) for n in (1, 2, 3, 4)],
        [_on(LARGE_NODE.name, _sized(f"chat-{n}", SHARED, 19)) for n in (1, 2, 3)],
    ]


def neighbours() -> list[Object]:
    """Return a pod that will grow far beyond its size, and the pod beside it."""
    return [_on(RUNAWAY_NODE.name, _sized(name, SHARED, gib)) for name, gib in (("runaway", 4), ("api", 8))]


def lender_and_borrower() -> list[Object]:
    owner = manifests.pod(
        "notebook", resource=SHARED, policy={"memory": "18Gi", "lend": "true"}, uses_mib=2 * GIB
    )
    batch = manifests.pod(
        "batch", resource=SHARED, policy={"memory": "12Gi", "borrow": "true"}, uses_mib=12 * GIB
    )
    return [_on(LENDING_NODE.name, pod) for pod in (owner, batch)]


def tolerating(pod: Object) -> Object:
    """Add by hand what the webhook would, so that plain kube-scheduler can use the GPU nodes."""
    return pod | {"spec": pod["spec"] | {"tolerations": [{"key": names.GPU, "operator": "Exists"}]}}


def _on(node: str, pod: Object) -> Object:
    return pod | {"spec": pod["spec"] | {"nodeSelector": {"kubernetes.io/hostname": node}}}


def _sized(name: str, resource: str, gib: int) -> Object:
    pod = manifests.pod(name, resource=resource, policy={"memory": f"{gib}Gi"}, uses_mib=gib * GIB)
    # Equal requests make kube-scheduler spread the pods evenly, which is the best it can do for them.
    pod["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "4", "memory": "16Gi"}
    return pod
