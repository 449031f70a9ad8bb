"""Keys, labels and resource names. Clusters store these, so they never change."""

PREFIX = "gpupack.io/"

# Annotations that gpupack writes for itself. Those that users write are in cluster.policy.
ADMITTED = PREFIX + "admitted"  # the webhook has resolved this pod's policy
CARDS = PREFIX + "cards"  # a pinned pod's cards, joined by commas; with `pinning: cdi`, a CDI name
PLACEMENT = PREFIX + "placement"  # where the pod went and why; it outlives the Event
RETRY = PREFIX + "retry"  # changed to make the scheduler try a waiting pod again
KEPT_ROOM = PREFIX + "kept-room"  # the node and cards that are kept for a waiting pod, as JSON
# With `pinning: plugin`: the resource that PLUGIN_GPU replaced. The pod may get only cards offered under it.
REQUESTED = PREFIX + "requested-resource"
ANY_RESOURCE = "any"  # the value of REQUESTED for a fraction, which named none
OWN_ANNOTATIONS = (ADMITTED, CARDS, PLACEMENT, RETRY, KEPT_ROOM, REQUESTED)

DEFAULT_SCHEDULER = "default-scheduler"
OBJECT_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"  # a pattern for what Kubernetes accepts
LONGEST_KEY = 317  # characters in an annotation's key or a resource's name

HOLDER_LABEL = PREFIX + "holder"  # counts only in gpupack's own namespace
PLACEHOLDER_LABEL = PREFIX + "placeholder"  # likewise
TRIED_LABEL = PREFIX + "tried"  # on a Node, for Karpenter: placeholders keep off it
NEEDED = PREFIX + "needed"  # an annotation on a Node: it is gpupack that has turned its scale-down off
ALLOCATION_POLICY_LABEL = PREFIX + "allocation-policy"  # on a Node: overrides placement.allocationPolicy
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"  # "true" or, on a pod, a duration from its start

GPU = "nvidia.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"
SHARED_SUFFIX = ".shared"  # the device plugin's renameByDefault
MARKER = PREFIX + "shared-gpu"  # what a pod pinned with `env` or `cdi` requests; no node offers it
PLUGIN_GPU = PREFIX + "gpu"  # what it requests with `pinning: plugin`, one for each card; the agent offers it

# NVIDIA's container toolkit makes the driver enforce these, in MiB. See `memoryLimit`.
MEMORY_LIMIT_VARIABLE = "NVIDIA_GPU_MEMORY_LIMIT"
MEMORY_REQUEST_VARIABLE = "NVIDIA_GPU_MEMORY_REQUEST"

CDI_PREFIX = "k8s.device-plugin.nvidia.com/gpu="
