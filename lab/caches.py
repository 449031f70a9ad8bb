"""Waiting for the API server to act on what it has stored.

It admits and authorizes from caches, and recompiles its admission policies only once a second. Each cache
takes changes in order, so when a new object of its kind is in force, every earlier change is too.
"""

import secrets

from lab.kube import Kube, Object
from lab.wait import eventually

_RBAC = "rbac.authorization.k8s.io"
_ROLES = ("Role", "ClusterRole")


def catch_up(kube: Kube) -> None:
    """Return once every change so far to webhooks, admission policies and RBAC is in force."""
    mark = f"lab-{secrets.token_hex(4)}"
    metadata = {"name": mark, "labels": {mark: ""}}
    markers = [{"metadata": metadata, **each} for each in (*_refusals(mark), *_grants(mark))]

    def in_force() -> bool:
        refused = (kube.refusal({"kind": kind, "metadata": metadata}) for kind in ("ConfigMap", "Secret"))
        return all(mark in why for why in refused) and all(_may(kube, mark, k) for k in _ROLES)

    try:
        for marker in markers:
            kube.create(marker)
        eventually(in_force, what="the API server's caches")
    finally:
        for marker in markers:
            kube.delete(marker["kind"], mark)


def _refusals(mark: str) -> list[Object]:
    """Return a policy that refuses a marked ConfigMap, and an unreachable webhook for a marked Secret."""
    marked = {"objectSelector": {"matchLabels": {mark: ""}}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["configmaps"]}], **marked},
        "validations": [{"expression": "false"}],
    }
    binding = {"policyName": mark, "validationActions": ["Deny"]}
    webhook = {
        "name": "marker.lab.invalid",
        "rules": [rule | {"resources": ["secrets"]}],
        "clientConfig": {"service": {"namespace": "default", "name": mark}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        **marked,
    }
    return [
        {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
        {"kind": "MutatingWebhookConfiguration", "webhooks": [webhook]},
    ]


def _grants(mark: str) -> list[Object]:
    """Return a role of each kind, which lets the user `mark` use a verb that is named after the kind."""
    found: list[Object] = []
    for kind in _ROLES:
        role = {"apiGroup": _RBAC, "kind": kind, "name": mark}
        found += [
            {"kind": kind, "rules": [{"apiGroups": [""], "resources": [mark], "verbs": [kind]}]},
            {"kind": f"{kind}Binding", "roleRef": role, "subjects": [{"kind": "User", "name": mark}]},
        ]
    return found


def _may(kube: Kube, mark: str, verb: str) -> bool:
    spec = {"user": mark, "resourceAttributes": {"namespace": "default", "resource": mark, "verb": verb}}
    review = kube.create({"kind": "SubjectAccessReview", "metadata": {}, "spec": spec})
    return bool(review["status"]["allowed"])
