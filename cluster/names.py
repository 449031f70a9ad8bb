"""Keys, labels and resource names. Clusters store these, so they never change."""

PREFIX = "gpupack.io/"

# Annotations that gpupack writes for itself. Those that users write are in cluster.policy.
ADMITTED = PREFIX + "admitted"  # the webhook has resolved this pod's policy
CARDS = PREFIX + "cards"  # a pinned pod's cards, joined by commas
PLACEMENT = PREFIX + "placement"  # where the pod went and why; it outlives the Event
RETRY = PREFIX + "retry"  # changed to make the scheduler try a waiting pod again
KEPT_ROOM = PREFIX + "kept-room"  # the node and cards that are kept for a waiting pod, as JSON
RAISED_SIZE = PREFIX + "raised-size"  # what is reserved for the replacement of a pod that outgrew its size
# The resource that PLUGIN_GPU replaced. The pod may get only cards offered under it.
REQUESTED = PREFIX + "requested-resource"
ANY_RESOURCE = "any"  # the value of REQUESTED for a fraction, which named none
UNPINNED = PREFIX + "unpinned"  # why a sized pod isn't pinned: the name of a `cluster.unpinned.Unpinned`
LEARNED = PREFIX + "learned"  # its size was `auto`, and the webhook has written the figure in its place
FILLS_SIZE = PREFIX + "fills-size"  # its program takes all that it is told, so its peak gets no margin
# What a container is told of its size, through the downward API: see `cluster.variables`.
TOLD_MIB, TOLD_FRACTION = PREFIX + "container-mib", PREFIX + "container-fraction"
TOLD_BYTES, TOLD_LIMIT = PREFIX + "container-bytes", PREFIX + "container-limit"
FROM_ADMISSION = (ADMITTED, REQUESTED, UNPINNED, LEARNED, FILLS_SIZE, TOLD_MIB, TOLD_FRACTION, TOLD_BYTES)
FROM_THE_EXTENDER = (CARDS, PLACEMENT, RETRY, KEPT_ROOM, RAISED_SIZE, TOLD_LIMIT)
OWN_ANNOTATIONS = (*FROM_ADMISSION, *FROM_THE_EXTENDER)

DEFAULT_SCHEDULER = "default-scheduler"
MIRROR = "kubernetes.io/config.mirror"  # on the kubelet's copy of a static pod: the UID that its cgroup has
OBJECT_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"  # a pattern for what Kubernetes accepts
LONGEST_KEY = 317  # characters in an annotation's key or a resource's name

HOLDER_LABEL = PREFIX + "holder"  # counts only in gpupack's own namespace
PLACEHOLDER_LABEL = PREFIX + "placeholder"  # likewise
HOLDS = PREFIX + "holds"  # an annotation on a holder that claims its card through DRA: `NODE/UUID`
TRIED_LABEL = PREFIX + "tried"  # on a Node, for Karpenter: placeholders keep off it
NEEDED = PREFIX + "needed"  # an annotation on a Node: it is gpupack that has turned its scale-down off
ALLOCATION_POLICY_LABEL = PREFIX + "allocation-policy"  # on a Node: overrides placement.allocationPolicy
CORDON_PREFIX = "cordon." + PREFIX  # and a card's UUID, as an annotation on its Node. The value is the reason
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"  # "true" or, on a pod, a duration from its start

GPU = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"
SHARED_SUFFIX = ".shared"  # the device plugin's renameByDefault
MARKER = PREFIX + "shared-gpu"  # what 0.1.0 gave pods under `pinning: env` or `cdi`; no node offers it
PLUGIN_GPU = PREFIX + "gpu"  # what a pinned pod requests, one for each card; the agent offers it

# NVIDIA's container toolkit makes the driver enforce these, in MiB. See `memoryLimit`.
MEMORY_LIMIT_VARIABLE = "NVIDIA_GPU_MEMORY_LIMIT"
MEMORY_REQUEST_VARIABLE = "NVIDIA_GPU_MEMORY_REQUEST"
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
LIMITER = "/usr/local/lib/gpupack-limiter.so"  # where a container finds `limiterLibrary`

QUEUE = "gpupack-queue"  # a ConfigMap in our namespace, in which the leader stores what outlasts it
GATE = PREFIX + "queue"  # a scheduling gate, for new pods while that ConfigMap says that the queue is long
