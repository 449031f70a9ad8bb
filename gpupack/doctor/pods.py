"""Checks of GPU pods: those that missed the webhook, and those that will not start by themselves."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from cluster.request import gpu_request
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.result import Finding, Level, ok
from gpupack.explain.placed import rejected_by_kubelet
from gpupack.explain.prospects import each_prospect, equivalence_key
from gpupack.explain.result import Prospect
from gpupack.explain.waiting import why_waiting
from gpupack.survey.admission import admission
from gpupack.survey.objects import Pod
from gpupack.survey.survey import PODS, Survey
from gpupack.survey.words import count

_AGAIN = "Once the webhook works, delete them, for their workloads to make new ones, or create them again."

# By check, in the order shown: its level, what is said of the pods, and the remedy.
_KINDS: dict[str, tuple[Level, str, str]] = {
    "missed-and-stranded": ("fault", "Stranded, having missed the webhook", _AGAIN),
    "missed-without-gpu": (
        "fault",
        "Without a GPU, having missed the webhook that turns a size into one",
        _AGAIN,
    ),
    "stranded-scheduler": (
        "fault",
        "Stranded on a scheduler that is not running",
        "Bring the scheduler back.",
    ),
    "missed-webhook": ("warning", "Missed the webhook, and so placed without regard to GPU memory", _AGAIN),
    "stranded": ("warning", "Stranded until the pod or a node is changed", ""),
    "stuck-rollout": ("warning", "Waiting for the room of the old pods that a rollout should replace", ""),
    "rejected": ("warning", "Rejected by a kubelet after being placed", ""),
    "waiting": ("note", "Waiting", ""),
    "older": ("note", "Older than the webhook, and counted all the same", ""),
    "unadmitted": ("note", "Not seen by a webhook of gpupack's, and counted all the same", ""),
}
_STRANDED = ("taint", "selector", "never-fits", "bad-policy")


def check_pods(evidence: Evidence, namespace: str | None) -> Iterator[Finding]:
    survey = evidence.survey
    pods = [pod for pod in survey.gpu_pods if namespace in (None, pod.metadata.namespace)]
    classifier, found = _Classifier(survey), defaultdict(list)
    for pod in pods:
        found[classifier.kind(pod)].append(pod.metadata.key)
    for check, (level, said, remedy) in _KINDS.items():
        if keys := found[check]:
            explained = not remedy and check not in ("older", "unadmitted")
            yield Finding(
                level=level if evidence.installed or level != "fault" else "warning",
                check=check,
                message=f"{said}: {count(len(keys), 'GPU pod')}.",
                remedy=remedy,
                command=f"gpupack explain {keys[0]}" if explained else "",
                pods=keys,
            )
    if PODS not in survey.gaps and not any(
        found[check] for check, kind in _KINDS.items() if kind[0] != "note"
    ):
        where = f" in {namespace}" if namespace else ""
        missed = ", or missed the webhook" if survey.has_webhook else ""
        yield ok("pods", f"No GPU pod{where} is stranded{missed}.")


class _Classifier:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        # A thousand waiting replicas are one question, and an answer can take a pass over every node.
        self._prospects: dict[Hashable, list[Prospect]] = {}

    def kind(self, pod: Pod) -> str:
        """Return the pod's key in `_KINDS`, or "" if all is well."""
        survey = self._survey
        if rejected_by_kubelet(pod):
            return "rejected"
        if pod.finished or pod.metadata.deletion_timestamp:
            return ""
        seen = admission(pod, survey)
        if seen == "missed" and not gpu_request(pod.spec, survey.settings.resource_names):
            return "missed-without-gpu"
        if not pod.waiting:
            return {"missed": "missed-webhook", "older": "older", "no webhook": "unadmitted"}.get(seen, "")

        nodes = self._best_node(pod)
        answer = why_waiting(pod, survey, nodes)
        cause = answer.cause
        if cause == "scheduler-absent":
            return "stranded-scheduler"
        if cause == "missed-webhook" and nodes and nodes[0].cause in _STRANDED:
            return "missed-and-stranded" if seen == "missed" else "stranded"
        if seen == "missed":
            return "missed-webhook"
        if answer.blocked_by:
            return "stuck-rollout"
        return "stranded" if cause in _STRANDED else "waiting"

    def _best_node(self, pod: Pod) -> list[Prospect]:
        """Return one node that may take the pod in time or, if it is stranded on all, any one of them."""
        survey = self._survey
        key = equivalence_key(pod, survey)
        if key not in self._prospects:
            self._prospects[key] = []
            for prospect in each_prospect(pod, survey, with_cards=False):
                self._prospects[key] = [prospect]
                if prospect.cause not in _STRANDED:
                    break
        return self._prospects[key]
