"""For each of the extender's reasons: which kind of cause it is, and what to do about it."""

from extender.placement.reasons import Reason
from gpupack.explain.result import Cause

_DOCTOR = "gpupack doctor says what is wrong there."

ADVICE: dict[Reason, tuple[Cause, str]] = {
    Reason.NO_MEMORY: (
        "no-memory",
        "It starts by itself once memory comes free. To start it sooner, give it a smaller size, or look in "
        "gpupack top -A for pods that are idle or ask for more than they use.",
    ),
    Reason.NO_MEMORY_ON_SOME: (
        "no-memory",
        "The device plugin chooses the card, so the pod must fit every card that it might get. With "
        "`pinning: plugin`, gpupack chooses it for new pods. Or free memory on the fullest of those cards, "
        "or give the pod a smaller size.",
    ),
    Reason.KEPT: (
        "no-memory",
        "The other pod starts once its victims have gone. This one follows if there is room for both.",
    ),
    Reason.KEPT_IN_LINE: (
        "no-memory",
        "It follows once the pod that is ahead has started, if there is room for both. To go first, it "
        "needs a higher priority.",
    ),
    Reason.BEING_FREED: (
        "no-memory",
        "It starts by itself once the node's agent reports that the evicted pods' memory is free.",
    ),
    Reason.OVER_QUOTA: (
        "over-quota",
        "It starts by itself once other pods of its namespace end, or the quota is raised. gpupack top --by "
        "workload shows which of them reserve more than they use.",
    ),
    Reason.QUOTA_UNCOUNTABLE: (
        "stale-readings",
        f"A namespace with a budget can use only cards whose memory is known. {_DOCTOR}",
    ),
    Reason.NO_REPLICA: (
        "no-replica",
        "It starts by itself once a GPU pod ends. If shared cards have memory to spare, raise the device "
        "plugin's replica count.",
    ),
    Reason.WRONG_MODEL_ON_SOME: (
        "unavailable",
        "The device plugin chooses among cards of several models there. Accept them all in "
        "gpupack.io/models, or wait for the others to be taken.",
    ),
    Reason.HOLDER_LOST: (
        "unavailable",
        "gpupack is taking the card back with a new holder. If this lasts, see the node's Events.",
    ),
    Reason.NO_GPU: (
        "never-fits",
        "Ask for a resource that a node offers. gpupack doctor lists them, and says why a node offers none.",
    ),
    Reason.WRONG_MODEL: ("never-fits", "Change gpupack.io/models or gpupack.io/exclude-models."),
    Reason.WRONG_SHARING: ("never-fits", "Add one of these nodes' modes to gpupack.io/sharing."),
    Reason.TOO_SMALL: (
        "never-fits",
        "A size is for one card. Ask for less, or add a node with larger cards.",
    ),
    Reason.OVER_MPS_LIMIT: (
        "never-fits",
        "Ask for no more than the limit, lower the device plugin's replica count, or use time-slicing.",
    ),
    Reason.SEVERAL_ON_MPS: (
        "never-fits",
        "Ask for one replica. If the device plugin allows more, set placement.severalReplicasOnMps.",
    ),
    Reason.ONE_REPLICA_ONLY: (
        "never-fits",
        "Ask for one replica, or add a node with unshared cards. If NVIDIA's plugin has since had "
        "failRequestsGreaterThanOne turned off, gpupack tries it again an hour after its last refusal.",
    ),
    Reason.DRA: (
        "never-fits",
        "kube-scheduler chooses DRA devices itself. Remove the pod's gpupack.io annotations to let it go "
        "there, or ask for the memory in a ResourceClaim.",
    ),
    Reason.MEMORY_UNKNOWN: (
        "stale-readings",
        f"A size can't be checked against a card of unknown memory. {_DOCTOR}",
    ),
    Reason.UNHEALTHY: ("unavailable", f"The card needs a reset or a repair. {_DOCTOR}"),
    Reason.MAINTENANCE: ("unavailable", "Wait for the GPU Operator. gpupack doctor says if it is stuck."),
    Reason.NOT_PINNABLE: (
        "never-fits",
        "`pinning: env` and `cdi` need cards with no sharing set up. Use `pinning: plugin` or, for a "
        "replica, ask for nvidia.com/gpu: 1 beside the size.",
    ),
    Reason.STALE: ("stale-readings", f"Bring the node's agent back. {_DOCTOR}"),
    Reason.HOLDER_FAILED: ("unavailable", "gpupack tries again shortly. The node's Events say what failed."),
    Reason.UNKNOWN_NODE: ("unavailable", "The node is new, and will be tried in a few seconds."),
    Reason.PINNING_OFF: ("never-fits", "Create the pod again, to get a replica, or turn pinning back on."),
    Reason.PINNING_CHANGED: ("never-fits", "Create the pod again, to have it pinned in today's mode."),
    Reason.PINNED_PODS_FILL: (
        "no-replica",
        "The device plugin chooses this pod's card, and doesn't count pinned pods. Create the pod again to "
        "have it pinned, or raise the plugin's replica count.",
    ),
    Reason.NO_AGENT_PLUGIN: (
        "unavailable",
        "A node offers it while `pinning: plugin` is set, and both its agent and its device plugin run. "
        f"{_DOCTOR} If the mode has changed, create the pod again.",
    ),
    Reason.ONLY_SLICES: ("never-fits", "For a MIG slice, set gpupack.io/sharing: mig beside the size."),
    Reason.TOO_FEW_CARDS: (
        "never-fits",
        "A pinned pod gets a different card for each GPU, all on one node. Ask for fewer.",
    ),
    Reason.TOO_FEW_HEALTHY: ("unavailable", f"A card needs a reset or a repair. {_DOCTOR}"),
    Reason.CARDS_UNKNOWN: ("stale-readings", f"Bring the node's agent back. {_DOCTOR}"),
    Reason.PLACEHOLDER: ("never-fits", "It is not meant to run. gpupack deletes it when no pod needs it."),
    Reason.BAD_POLICY: ("bad-policy", "Correct the annotation, and create the pod again."),
}
