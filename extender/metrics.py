"""The extender's metrics. Figures for each card and pod come from the agent."""

from prometheus_client import Counter, Gauge, Histogram

REQUEST_SECONDS = Histogram(
    "gpupack_extender_request_duration_seconds",
    "Time taken to answer the scheduler.",
    ["verb"],
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30),
)
BINDS = Counter(
    "gpupack_extender_binds",
    "Binds by result: bound, refused (the pod no longer fitted) or failed.",
    ["result"],
)
REFUSALS = Counter(
    "gpupack_extender_refusals",
    "Attempts in which a pod fitted no node, by the commonest reason.",
    ["reason"],
)
RETRIES = Counter(
    "gpupack_extender_retries", "Waiting pods sent back to the scheduler because room appeared."
)
VETOES = Counter("gpupack_extender_preemption_vetoes", "Nodes on which evicting pods would not have helped.")
OVERBOOKINGS = Counter(
    "gpupack_extender_overbookings", "Times that the sizes on a card came to exceed its memory."
)
HOLDER_FAILURES = Counter("gpupack_extender_holder_failures", "Holder pods that were refused or that failed.")
EVICTIONS = Counter(
    "gpupack_extender_evictions",
    "Evictions by setting or as reclaim, and by result: evicted, refused (by the API server) or dry_run.",
    ["reason", "result"],
)
SHORTFALLS = Counter(
    "gpupack_extender_shortfalls", "Times that lent memory was needed before its borrowers had left."
)
HISTORY_WRITES = Counter("gpupack_extender_history_writes", "Writes of a GpuHistory.")
PLACEHOLDER_FAILURES = Counter(
    "gpupack_extender_placeholder_failures", "Writes for placeholders that failed."
)

LEADER = Gauge("gpupack_extender_leader", "1 while this extender may write, 0 while it stands by.")
WAITING_PODS = Gauge("gpupack_extender_waiting_pods", "Pods that filter refused on every node offered.")
RESERVATIONS = Gauge("gpupack_extender_reservations", "Pods that are reserved but not yet seen bound.")
KEPT_ROOMS = Gauge("gpupack_extender_kept_rooms", "Waiting pods that GPU memory is kept for.")
OVERRUN_CARDS = Gauge(
    "gpupack_extender_overrun_cards", "Cards where a pod above its size takes memory reserved for another."
)
STALE_NODES = Gauge("gpupack_extender_stale_nodes", "GPU nodes with missing or old readings.")
OVERBOOKED_CARDS = Gauge("gpupack_extender_overbooked_cards", "Cards whose pods' sizes exceed their memory.")
HELD_CARDS = Gauge("gpupack_extender_held_cards", "Cards kept by a holder pod for pinned fractions.")
UNHELD_CARDS = Gauge("gpupack_extender_unheld_cards", "Cards with pinned pods and no holder pod.")
PLACEHOLDERS = Gauge("gpupack_extender_placeholders", "Placeholder pods that ask the autoscaler for a node.")

for _result in ("bound", "refused", "failed"):
    BINDS.labels(_result)
for _reason in ("preempt", "overSize", "idle", "defragment", "unhealthy", "reclaim"):
    for _result in ("evicted", "refused", "dry_run"):
        EVICTIONS.labels(_reason, _result)
