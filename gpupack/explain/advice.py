"""For each of the extender's reasons: which kind of cause it is, and what to do about it."""

from collections.abc import Sequence
from typing import NamedTuple

from extender.placement.reasons import Reason
from gpupack.explain.result import Cause

_DOCTOR = "gpupack doctor says what is wrong there."


class Advice(NamedTuple):
    cause: Cause
    remedy: str
    until: str = ""  # what lifts it with no step by anyone, as a clause


def next_step(advice: Sequence[Advice]) -> str:
    """Return what to do about one node's obstacles. A start is promised only if each lifts by itself."""
    remedies = dict.fromkeys(each.remedy for each in advice if each.remedy)
    if not (clauses := ", and ".join(dict.fromkeys(each.until for each in advice if each.until))):
        return " ".join(remedies)
    if all(each.until for each in advice):
        return " ".join((f"It starts by itself once {clauses}.", *remedies))
    return " ".join((*remedies, f"It also has to wait until {clauses}."))


ADVICE: dict[Reason, Advice] = {
    Reason.NO_MEMORY: Advice(
        "no-memory",
        "For GPU memory, give it a smaller size, or look in gpupack top -A for pods that are idle or ask for "
        "more than they use.",
        "memory comes free",
    ),
    Reason.NO_MEMORY_ON_SOME: Advice(
        "no-memory",
        "The device plugin chooses the card, so the pod must fit every card that it might get. Free memory "
        "on the fullest of those cards, or give the pod a smaller size.",
    ),
    Reason.KEPT: Advice(
        "no-memory",
        "The other pod starts once its victims have gone. This one follows if there is room for both.",
    ),
    Reason.KEPT_IN_LINE: Advice(
        "no-memory",
        "It follows once the pod that is ahead has started, if there is room for both. To go first, it "
        "needs a higher priority.",
    ),
    Reason.BEING_FREED: Advice(
        "no-memory",
        "",
        "the node's agent reports that the evicted pods' memory is free",
    ),
    Reason.OVER_QUOTA: Advice(
        "over-quota",
        "gpupack top --by workload shows which pods of its namespace reserve more than they use.",
        "other pods of its namespace end or the quota is raised",
    ),
    Reason.QUOTA_UNCOUNTABLE: Advice(
        "stale-readings",
        f"A namespace with a budget can use only cards whose memory is known. {_DOCTOR}",
    ),
    Reason.NO_REPLICA: Advice(
        "no-replica",
        "If shared cards have memory to spare, raise the device plugin's replica count.",
        "enough GPU pods end",
    ),
    Reason.WRONG_MODEL_ON_SOME: Advice(
        "unavailable",
        "The device plugin chooses among cards of several models there. Accept them all in "
        "gpupack.io/models, or wait for the others to be taken.",
    ),
    Reason.HOLDER_LOST: Advice(
        "unavailable",
        "gpupack is taking the card back with a new holder. If this lasts, see the node's Events.",
    ),
    Reason.NO_GPU: Advice(
        "never-fits",
        "Ask for a resource that a node offers. gpupack doctor lists them, and says why a node offers none.",
    ),
    Reason.WRONG_MODEL: Advice("never-fits", "Change gpupack.io/models or gpupack.io/exclude-models."),
    Reason.WRONG_SHARING: Advice("never-fits", "Add one of these nodes' modes to gpupack.io/sharing."),
    Reason.TOO_SMALL: Advice(
        "never-fits",
        "A size is for one card. Ask for less, or add a node with larger cards.",
    ),
    Reason.OVER_MPS_LIMIT: Advice(
        "never-fits",
        "Ask for no more than the limit, lower the device plugin's replica count, or use time-slicing.",
    ),
    Reason.SEVERAL_ON_MPS: Advice(
        "never-fits",
        "Ask for one replica. If the device plugin allows more, set placement.severalReplicasOnMps.",
    ),
    Reason.ONE_REPLICA_ONLY: Advice(
        "never-fits",
        "Ask for one replica, or add a node with unshared cards. If NVIDIA's plugin has since had "
        "failRequestsGreaterThanOne turned off, gpupack tries it again an hour after its last refusal.",
    ),
    Reason.DRA: Advice(
        "never-fits",
        "kube-scheduler chooses DRA devices itself. Remove the pod's gpupack.io annotations to let it go "
        "there, or ask for the memory in a ResourceClaim.",
    ),
    Reason.MEMORY_UNKNOWN: Advice(
        "stale-readings",
        f"A size can't be checked against a card of unknown memory. {_DOCTOR}",
    ),
    Reason.UNHEALTHY: Advice("unavailable", f"The card needs a reset or a repair. {_DOCTOR}"),
    Reason.MAINTENANCE: Advice(
        "unavailable", "Wait for the GPU Operator. gpupack doctor says if it is stuck."
    ),
    Reason.RENAMED: Advice("unavailable", "Wait: the kubelet forgets the old name within five minutes."),
    Reason.STALE: Advice("stale-readings", f"Bring the node's agent back. {_DOCTOR}"),
    Reason.HOLDER_FAILED: Advice(
        "unavailable", "gpupack tries again shortly. The node's Events say what failed."
    ),
    Reason.UNKNOWN_NODE: Advice("unavailable", "The node is new, and will be tried in a few seconds."),
    Reason.PINNING_CHANGED: Advice("never-fits", "Create the pod again, to have it pinned in today's mode."),
    Reason.PINNED_PODS_FILL: Advice(
        "no-replica",
        "The device plugin chooses this pod's card, and doesn't count pinned pods. Create the pod again to "
        "have it pinned, or raise the plugin's replica count.",
    ),
    Reason.NO_AGENT_PLUGIN: Advice(
        "unavailable",
        "A node offers it while `pinning: plugin` is set, and both its agent and its device plugin run. "
        f"{_DOCTOR} If the mode has changed, create the pod again.",
    ),
    Reason.ONLY_SLICES: Advice("never-fits", "For a MIG slice, set gpupack.io/sharing: mig beside the size."),
    Reason.TOO_FEW_CARDS: Advice(
        "never-fits",
        "A pinned pod gets a different card for each GPU, all on one node. Ask for fewer.",
    ),
    Reason.TOO_FEW_HEALTHY: Advice("unavailable", f"A card needs a reset or a repair. {_DOCTOR}"),
    Reason.CARDS_UNKNOWN: Advice("stale-readings", f"Bring the node's agent back. {_DOCTOR}"),
    Reason.PLACEHOLDER: Advice(
        "never-fits", "It is not meant to run. gpupack deletes it when no pod needs it."
    ),
    Reason.STARTING: Advice(
        "no-replica", "", "the pods that are starting on the card are ready or out of time"
    ),
    Reason.CORDONED: Advice("unavailable", "Once the card is fit for work, run gpupack uncordon on it."),
    Reason.NO_SLOT_FOR_HOLDER: Advice(
        "no-cpu-or-ram",
        "An unshared card needs a holder pod beside this one. Move other pods off the node, or raise its "
        "kubelet's maxPods.",
    ),
    Reason.NO_CPU_OR_RAM: Advice("no-cpu-or-ram", "Lower the pod's requests, or make room on the node."),
    Reason.TAINT: Advice(
        "taint", "Add a toleration to the pod or, for every GPU pod, to gpupack's setting `tolerations`."
    ),
    Reason.SELECTOR: Advice(
        "selector",
        "Label a GPU node, or change the pod's nodeSelector or affinity, or the setting `selector`.",
    ),
    Reason.BAD_POLICY: Advice("bad-policy", "Correct the annotation, and create the pod again."),
}
