"""The placeholder pods for a plan, in the form that each autoscaler acts on. Pure."""

import hashlib
import json
from collections import Counter

from cluster import names
from cluster.objects import Json
from extender.controllers.autoscale.planner import Plan
from extender.controllers.autoscale.shortage import HOSTNAME, INSTANCE_TYPE, Wish
from extender.controllers.own_pods import own_pod
from extender.ledger.ledger import Ledger

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def placeholders(plan: Plan, ledger: Ledger) -> dict[str, tuple[Json, Wish]]:
    """Return each placeholder's manifest by name. The name follows from the spec, so leaders agree on it."""
    settings, found = ledger.settings, {}
    copies: Counter[str] = Counter()
    for wish in plan.wishes:
        need, spec = wish.need, _constraints(wish, plan, ledger)
        # Karpenter's instance types list cards. Cluster Autoscaler copies a live node, which lists replicas.
        count = need.cards * (1 if settings.autoscaler.placeholders == "karpenter" else need.replicas)
        gpus = {need.group.resource: str(count)}
        pods = wish.pods if wish.share else wish.pods[:1]  # how many an unknown card holds is unknown
        cpu, ram_mib = sum(pod.request.cpu for pod in pods), sum(pod.request.ram_mib for pod in pods)
        resources = {"requests": {"cpu": f"{cpu}m", "memory": f"{ram_mib}Mi", **gpus}, "limits": gpus}

        digest = hashlib.sha256(json.dumps([spec, resources], sort_keys=True).encode()).hexdigest()[:10]
        copies[digest] += 1
        name = f"gpupack-placeholder-{digest}-{copies[digest]}"
        pod = own_pod(name, "placeholder", resources, settings)
        pod["spec"] |= {"schedulerName": settings.scheduler_name, **spec}
        found[name] = pod, wish
    return found


def _constraints(wish: Wish, plan: Plan, ledger: Ledger) -> Json:
    """Return the waiting pods' own selector, tolerations and affinity, narrowed to new nodes."""
    own = wish.pods[0].traits.parsed_constraints
    added: list[Json] = []
    if ledger.settings.autoscaler.placeholders == "karpenter":  # it ignores a pod that names a host
        added.append({"key": names.TRIED_LABEL, "operator": "DoesNotExist"})
    elif plan.excluded:  # a new node in Cluster Autoscaler's simulation has all other labels of an old one
        labels = {name: ledger.states[name].host.node.metadata.labels for name in plan.excluded}
        hosts = sorted({each.get(HOSTNAME, name) for name, each in labels.items()})
        added.append({"key": HOSTNAME, "operator": "NotIn", "values": hosts})
    if types := wish.need.group.instance_types:
        added.append({"key": INSTANCE_TYPE, "operator": "In", "values": list(types)})

    terms = [term.model_dump(by_alias=True, exclude_defaults=True) for term in own.required_terms] or [{}]
    terms = [term | {"matchExpressions": [*term.get("matchExpressions", ()), *added]} for term in terms]
    spec = own.model_dump(by_alias=True, exclude_defaults=True)
    return spec | {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}} if added else spec
