"""kube-scheduler's rules for taints and selectors, which it applies before it calls an extender. Pure."""

from collections.abc import Iterable, Mapping

from pydantic import Field

from cluster.objects import Model, Node, Taint

CORDON = "node.kubernetes.io/unschedulable"


class Requirement(Model):
    key: str = ""
    operator: str = ""
    values: list[str] = Field(default_factory=list)


class Selector(Model):
    """A label selector, or one term of a node affinity."""

    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: list[Requirement] = Field(default_factory=list)
    match_fields: list[Requirement] = Field(default_factory=list)


class NodeTerms(Model):
    node_selector_terms: list[Selector] = Field(default_factory=list)


class NodeAffinity(Model):
    required: NodeTerms | None = Field(default=None, alias="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Model):
    node_affinity: NodeAffinity | None = None


class Toleration(Model):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Constraints(Model):
    """The part of a pod's spec that says which nodes it may use."""

    node_selector: dict[str, str] = Field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: list[Toleration] = Field(default_factory=list)

    @property
    def required_terms(self) -> list[Selector]:
        """Return the terms of its required node affinity, of which a node must match one."""
        required = self.affinity and self.affinity.node_affinity and self.affinity.node_affinity.required
        return required.node_selector_terms if required else []

    @property
    def names_its_nodes(self) -> bool:
        """Return whether each term of its affinity lists nodes by name, as a DaemonSet's pods have it."""
        terms = self.required_terms
        return bool(terms) and all(any(each.operator == "In" for each in term.match_fields) for term in terms)


def taint_text(taint: Taint) -> str:
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"


def is_condition(taint: Taint) -> bool:
    """Return whether Kubernetes manages this taint for a node condition, such as cordoned or not ready."""
    return taint.key.startswith("node.kubernetes.io/")


def untolerated(node: Node, tolerations: Iterable[Toleration]) -> list[Taint]:
    """Return the node's taints that keep out a pod with these tolerations. A cordon counts as one."""
    taints = list(node.spec.taints)
    if node.spec.unschedulable and all(taint.key != CORDON for taint in taints):
        taints.append(Taint(key=CORDON, effect="NoSchedule"))
    return [
        taint
        for taint in taints
        if taint.effect != "PreferNoSchedule" and not any(_tolerates(each, taint) for each in tolerations)
    ]


def unselected(node: Node, pod: Constraints) -> str:
    """Return the parts of the pod's selector or required affinity that the node fails, or "" if none."""
    labels = node.metadata.labels
    if lacking := [f"{key}={value}" for key, value in pod.node_selector.items() if labels.get(key) != value]:
        return ", ".join(lacking)
    unmet = [_unmet_in_term(term, node) for term in pod.required_terms]
    return " or ".join(dict.fromkeys(unmet)) if all(unmet) else ""


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return selector.match_labels.items() <= labels.items() and all(
        _holds(requirement, labels) for requirement in selector.match_expressions
    )


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator in ("Gt", "Lt"):
        return _compares(taint.value, toleration.operator, toleration.value)
    return toleration.operator == "Exists" or toleration.value == taint.value


def _unmet_in_term(term: Selector, node: Node) -> str:
    checks = [(each, node.metadata.labels) for each in term.match_expressions]
    checks += [(each, {"metadata.name": node.metadata.name}) for each in term.match_fields]
    if not checks:
        return "an empty term, which matches no node"
    unmet = (each for each, given in checks if not _holds(each, given))
    return ", ".join(f"{each.key} {each.operator} {','.join(each.values)}".strip() for each in unmet)


def _holds(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case _:
            return _compares(value or "", requirement.operator, "".join(requirement.values))


def _compares(value: str, operator: str, bound: str) -> bool:
    try:
        return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    except ValueError:
        return False
