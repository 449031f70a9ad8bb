"""The webhook's Prometheus metrics."""

from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from webhook.review import Outcome

ADMISSIONS = Counter(
    "gpupack_webhook_admissions",
    "Reviews answered. The outcomes would_patch and would_refuse are those of audit mode.",
    ["kind", "outcome"],
)
DURATION = Histogram(
    "gpupack_webhook_admission_duration_seconds",
    "Time to answer a review, look-ups included.",
    buckets=(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5),
)
BAD_REQUESTS = Counter("gpupack_webhook_bad_requests", "Requests that were malformed or too large.")
LOOKUP_FAILURES = Counter(
    "gpupack_webhook_lookup_failures", "Reads of a pod's workload or namespace that failed.", ["kind"]
)
READY = Gauge("gpupack_webhook_ready", "1 while this replica passes its readiness probe.")
ROUTING = Gauge("gpupack_webhook_routing", "1 while GPU pods are sent to gpupack's scheduler.")
CERTIFICATE_EXPIRY = Gauge(
    "gpupack_webhook_certificate_expiry_timestamp_seconds",
    "When the certificate being served expires; NaN while there is none.",
)

# A series that starts at its first event hides that event from rate().
for _outcome in (*get_args(Outcome), "error"):
    ADMISSIONS.labels("Pod", _outcome)
