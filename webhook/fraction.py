"""A pod with a size and no whole GPU resource: what it should request, and in which container."""

from collections.abc import Callable

from cluster import names
from cluster.matching import Constraints, Toleration, is_condition, unselected, untolerated
from cluster.objects import Node
from cluster.policy import MEMORY, Policy
from cluster.quantity import format_mib
from cluster.settings import Settings
from webhook.context import Context, Denial
from webhook.inventory import Offer
from webhook.patch import Path
from webhook.shapes import Spec, Template

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class NotOffered(Denial):
    """No node offers what the pod needs just now. The manifest itself may be fine."""


def choose_container(pod: Template, name: str | None) -> tuple[Path, str]:
    """Return the path and name of the named container, else of the default one, else of the first."""
    containers = {container.name: path for path, container in pod.containers()}
    if not pod.spec.containers:
        raise Denial("the pod has a size, but no container to give a GPU to")
    name = name or default_container(pod)
    if name is None:
        return ("spec", "containers", 0), pod.spec.containers[0].name
    if name not in containers:
        raise Denial(
            f"{names.PREFIX}container: the pod has no container {name!r}. It has {', '.join(containers)}"
        )
    return containers[name], name


def default_container(pod: Template) -> str | None:
    """Return the container that kubectl would choose. Tools that put a sidecar first name the user's so."""
    name = pod.metadata.annotations.get(_DEFAULT_CONTAINER)
    return name if any(container.name == name for container in pod.spec.containers) else None


def offered_resource(policy: Policy, spec: Spec, context: Context) -> str:
    """Return the resource of a replica, a whole card or a slice: the first that could hold the size."""
    inventory, seen = context.inventory, []
    tolerated, soon_tolerated, selected = node_filters(spec, context.settings)
    for reaches, withdrawn in (
        (tolerated, False),
        (soon_tolerated, False),
        (soon_tolerated, True),
        (selected, False),
        (selected, True),
    ):
        offers = inventory.offers(policy, reaches, withdrawn)
        if best := _best(policy, offers):
            return best.resource
        seen += offers
    if policy.sharing == ("mig",):
        raise _no_slice(policy, seen)
    # A pod that fits nowhere still needs a name that nodes offer, or the extender couldn't say why it waits.
    for withdrawn in (False, True):
        seen += inventory.offers(Policy(sharing=policy.sharing), lambda _: True, withdrawn)
    likely = [offer for offer in seen if offer.sharing != "mig"]
    return likely[0].resource if likely else usual_resource(context.settings)


def _best(policy: Policy, offers: list[Offer]) -> Offer | None:
    holding = [offer for offer in offers if offer.may_hold(policy)]
    cards = [offer for offer in holding if offer.sharing != "mig"]
    slices = [offer for offer in holding if offer.sharing == "mig" and policy.memory]
    if shared := [offer for offer in cards if offer.sharing != "none"]:
        return shared[0]
    if slices and (policy.sharing or not cards):
        return min(slices, key=_smallest)
    return cards[0] if cards else None


def node_filters(spec: Spec, settings: Settings) -> list[Callable[[Node], bool]]:
    """Return three tests of whether the pod may run on a node, each wider than the last.

    If it asked for a name that only other nodes offer, it would wait for ever or, with `nodeName`, start with
    no GPU: a kubelet passes over a resource that it never offered.
    """
    if spec.node_name:
        return [lambda node: node.metadata.name == spec.node_name] * 3
    selector = ({} if settings.selector == "auto" else settings.selector) | spec.node_selector
    pod = Constraints(node_selector=selector, affinity=spec.affinity)
    tolerations = [*spec.tolerations, *(Toleration(**dict(each)) for each in settings.tolerations)]
    return [
        lambda node: not unselected(node, pod) and not untolerated(node, tolerations),
        # A cordon will be lifted, and a later webhook may add a toleration.
        lambda node: not unselected(node, pod) and all(map(is_condition, untolerated(node, tolerations))),
        lambda node: not unselected(node, pod),
    ]


def usual_resource(settings: Settings) -> str:
    """Return the first exact name in `resourceNames`, for when no node shows which name is in use."""
    return next((name for name in settings.resource_names if "*" not in name), names.GPU)


def _smallest(offer: Offer) -> tuple[int, str]:
    """Return a sort key for MIG profiles: memory, then name, so 1g.10gb precedes 2g.10gb and 1g.10gb.me."""
    return offer.memory_mib or 0, offer.resource


def _no_slice(policy: Policy, offers: list[Offer]) -> Denial:
    if policy.memory is None:
        return Denial(
            f'a MIG profile is chosen by its memory, not by a fraction. Give the size as {MEMORY}: "9Gi"'
        )
    known = [offer for offer in offers if offer.memory_mib]
    if not known:
        return NotOffered(
            "no node that this pod may use is known to offer MIG slices, so no profile can be chosen. "
            f"To wait for one, request it by name, such as {names.MIG_PREFIX}2g.10gb: 1"
        )
    largest = max(known, key=_smallest)
    return NotOffered(
        f"no MIG profile on offer holds {MEMORY}: {format_mib(policy.memory)}. "
        f"The largest, {largest.resource}, really holds {format_mib(largest.memory_mib or 0)}"
    )
