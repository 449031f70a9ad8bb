"""The AdmissionReview format, and `review`, which both the server and `gpupack mutate` call."""

import base64
from dataclasses import dataclass
from typing import Literal

import orjson

from cluster.objects import Json, Model
from cluster.policy import PolicyError
from webhook.context import Context, Denial
from webhook.patch import Malformed, Patch, shortened
from webhook.pod import admit_pod
from webhook.reapply import readmit_pod
from webhook.workload import TEMPLATES, admit_workload

POD = ("", "Pod")

Outcome = Literal["unchanged", "patched", "refused", "would_patch", "would_refuse"]

# A format: it is the only sign of an audit in a dry run, and `doctor` looks for it.
AUDIT_PREFIX = "gpupack, in audit mode"


class Kind(Model):
    group: str = ""
    kind: str = ""


class AdmissionRequest(Model):
    uid: str
    kind: Kind | None = None
    sub_resource: str | None = None
    namespace: str | None = None
    operation: str = "CREATE"
    object: Json | None = None
    old_object: Json | None = None

    @property
    def group_and_kind(self) -> tuple[str, str]:
        if self.kind is not None and self.kind.kind:
            return self.kind.group, self.kind.kind
        return group_and_kind({"kind": "Pod", **(self.object or {})})

    @property
    def concerns_us(self) -> bool:
        """Return whether this creates or updates a pod or a workload. Anything else is admitted unchanged."""
        known = self.group_and_kind == POD or self.group_and_kind in TEMPLATES
        return known and not self.sub_resource and self.operation in ("CREATE", "UPDATE")


class AdmissionReview(Model):
    request: AdmissionRequest


@dataclass(frozen=True, slots=True)
class Decision:
    patch: Patch
    refusal: Denial | PolicyError | None = None
    audit: bool = False

    @property
    def outcome(self) -> Outcome:
        if self.refusal:
            return "would_refuse" if self.audit else "refused"
        if self.patch.operations:
            return "would_patch" if self.audit else "patched"
        return "unchanged"

    def answer(self, uid: str) -> Json:
        response: Json = {"uid": uid, "allowed": self.outcome != "refused"}
        warnings = [f"gpupack: {warning}" for warning in self.patch.warnings]
        match self.outcome:
            case "patched":
                response["patchType"] = "JSONPatch"
                response["patch"] = base64.b64encode(orjson.dumps(self.patch.operations)).decode()
            case "refused":
                response["status"] = {"code": 400, "message": shortened(str(self.refusal))}
            case "would_patch":
                warnings += [shortened(f"{AUDIT_PREFIX}, would {reason}") for reason in self.patch.reasons]
            case "would_refuse":
                warnings.append(shortened(f"{AUDIT_PREFIX}, would refuse this: {self.refusal}"))
        if warnings:
            response["warnings"] = warnings
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def group_and_kind(raw: Json) -> tuple[str, str]:
    return str(raw.get("apiVersion", "")).rpartition("/")[0], str(raw.get("kind", ""))


def review(request: AdmissionRequest, context: Context) -> Decision:
    """Return the patch or the refusal. Raises `Malformed` for an object that no API server would send."""
    audit = context.settings.mode == "audit"
    try:
        patch = _admit(request, context)
    except (Denial, PolicyError) as error:
        return Decision(Patch(request.object or {}), error, audit)
    return Decision(patch, audit=audit)


def _admit(request: AdmissionRequest, context: Context) -> Patch:
    raw, kind = request.object, request.group_and_kind
    if not request.concerns_us:
        return Patch(raw or {})
    if raw is None:
        raise Malformed("it is missing")
    if kind in TEMPLATES:
        return admit_workload(kind[1], TEMPLATES[kind], raw, request.old_object, context)
    if request.operation == "UPDATE":
        return readmit_pod(raw, request.old_object or {}, context.settings)
    return admit_pod(raw, context)
