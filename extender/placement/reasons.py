"""Every reason for which filter refuses a node. `rules/__init__.py` says which module decides what.

The scheduler counts equal sentences together ("0/9 nodes are available: 7 node(s) had ..."), so they hold
no figures; `gpupack explain` has those. It also takes them for format strings, so they hold no percent sign.
"""

from enum import Enum


class Reason(Enum):
    """A sentence, and whether it is hopeless: whether it would still be true with pods evicted."""

    # Evicting pods could lift these. Those that say "might" hold for some card that the pod could be given.
    NO_MEMORY = "node(s) had too little free GPU memory", False
    NO_MEMORY_ON_SOME = "node(s) might give the pod a card with too little free GPU memory", False
    KEPT = "node(s) had GPU memory kept for a pod that has preempted others", False
    KEPT_IN_LINE = "node(s) had GPU memory kept for a pod that is ahead in line", False
    BEING_FREED = "node(s) had yet to report the GPU memory of evicted pods as free", False
    OVER_QUOTA = "node(s) would put the pod's namespace over its GPU quota", False
    NO_REPLICA = "node(s) had no free GPU or replica", False
    WRONG_MODEL_ON_SOME = "node(s) might give the pod a GPU model that it doesn't accept", False
    PINNED_PODS_FILL = "node(s) might give the pod a card that has as many pods as replicas", False
    HOLDER_LOST = "node(s) had a pinned GPU that has lost its holder pod", False

    STARTING = "node(s) had a pod still starting on the card, and one of the two starts alone", False
    NO_SLOT_FOR_HOLDER = "node(s) had no pod slot left for a GPU holder pod", False

    # Hopeless, so kube-scheduler preempts nothing on such a node.
    NO_GPU = "node(s) didn't offer the GPU resource", True
    WRONG_MODEL = "node(s) didn't have a GPU model that the pod accepts", True
    WRONG_SHARING = "node(s) didn't share GPUs in a way that the pod accepts", True
    TOO_SMALL = "node(s) had no GPU with as much memory as the pod's size", True
    OVER_MPS_LIMIT = "node(s) had an MPS memory limit per replica below the pod's size", True
    SEVERAL_ON_MPS = "node(s) used MPS, which allows a container only one replica", True
    ONE_REPLICA_ONLY = "node(s) had a device plugin that allows a container only one replica", True
    DRA = "node(s) served GPUs through DRA, where a size, model or sharing mode can't be checked", True
    MEMORY_UNKNOWN = "node(s) had GPUs whose memory is unknown", True
    QUOTA_UNCOUNTABLE = "node(s) had GPUs of unknown memory, which the namespace's quota can't count", True
    UNHEALTHY = "node(s) might give the pod an unhealthy GPU", True
    CORDONED = "node(s) might give the pod a cordoned GPU", True
    MAINTENANCE = "node(s) had a GPU driver upgrade or MIG change under way", True
    RENAMED = "node(s) had just renamed a GPU resource that the pod lists", True
    NO_AGENT_PLUGIN = "node(s) didn't offer gpupack.io/gpu", True
    ONLY_SLICES = "node(s) had only GPUs that a pod can't be pinned to, such as MIG slices", True
    TOO_FEW_CARDS = "node(s) had fewer suitable GPUs than the pod requests", True
    TOO_FEW_HEALTHY = "node(s) had fewer healthy GPUs than the pod requests", True
    CARDS_UNKNOWN = "node(s) had no list of their GPUs from the agent, which pinning needs", True
    STALE = "node(s) had no fresh GPU readings, which a pinned fraction needs", True
    HOLDER_FAILED = "node(s) recently failed to start a GPU holder pod", True
    UNKNOWN_NODE = "node(s) were not yet known to gpupack", True
    PINNING_CHANGED = "node(s) can't take a fraction that was admitted under another pinning mode", True
    PLACEHOLDER = "node(s) can't take a placeholder, which only asks the autoscaler for a node", True
    BAD_POLICY = "node(s) can't take a pod with an invalid gpupack.io annotation", True

    # kube-scheduler's own filters refuse these nodes first, and in their own words.
    NO_CPU_OR_RAM = "node(s) had too little free CPU or RAM, or no pod slot", False
    TAINT = "node(s) had a taint that the pod doesn't tolerate", True
    SELECTOR = "node(s) didn't match the pod's node selector or affinity", True

    def __init__(self, text: str, hopeless: bool) -> None:
        self.text = text
        self.hopeless = hopeless
