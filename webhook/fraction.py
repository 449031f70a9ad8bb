"""A pod with a size and no whole GPU resource: what it should request, and in which container."""

from collections.abc import Callable

from cluster import names
from cluster.matching import Constraints, Toleration, is_condition, unselected, untolerated
from cluster.objects import Node
from cluster.policy import MEMORY, Policy
from cluster.quantity import format_mib
from cluster.settings import Settings
from webhook.context import Context, Refusal
from webhook.inventory import Offer
from webhook.limits import SECTIONS, gpu_amounts
from webhook.patch import Patch, Path
from webhook.shapes import Spec, Template


class NotOffered(Refusal):
    """No node offers what the pod needs just now. The manifest itself may be fine."""


def choose_container(pod: Template, name: str | None) -> tuple[Path, str]:
    """The container with this name, or else the first."""
    containers = {container.name: path for path, container in pod.containers()}
    if not pod.spec.containers:
        raise Refusal("the pod has a size, but no container to give a GPU to")
    if name is None:
        return ("spec", "containers", 0), pod.spec.containers[0].name
    if name not in containers:
        raise Refusal(
            f"{names.PREFIX}container: the pod has no container {name!r}. It has {', '.join(containers)}"
        )
    return containers[name], name


def choose_resource(policy: Policy, spec: Spec, context: Context) -> str:
    """The marker if pinning is on; else a replica, a whole card or a slice, the first that is on offer."""
    settings = context.settings
    if settings.pinning != "none" and policy.allows_sharing("none"):
        return names.MARKER

    offers: list[Offer] = []
    for reaches in _reaches(spec, settings):
        offers = context.inventory.offers(policy, reaches)
        if best := _best(policy, offers):
            return best.resource
    if policy.sharing == ("mig",):
        raise _no_slice(policy, offers)
    # A pod that fits nowhere still needs a name that nodes offer, or the extender couldn't say why it waits.
    others = context.inventory.offers(Policy(sharing=policy.sharing), lambda _: True)
    likely = [offer for offer in (*offers, *others) if offer.sharing != "mig"]
    return likely[0].resource if likely else _usual_resource(settings)


def _best(policy: Policy, offers: list[Offer]) -> Offer | None:
    holding = [offer for offer in offers if offer.may_hold(policy)]
    cards = [offer for offer in holding if offer.sharing != "mig"]
    slices = [offer for offer in holding if offer.sharing == "mig" and policy.memory]
    if shared := [offer for offer in cards if offer.sharing != "none"]:
        return shared[0]
    if slices and (policy.sharing or not cards):
        return min(slices, key=_smallest)
    return cards[0] if cards else None


def _reaches(spec: Spec, settings: Settings) -> list[Callable[[Node], bool]]:
    """Ever wider tests of whether the pod may run on a node.

    If it asked for a name that only other nodes offer, it would wait for ever or, with `nodeName`, start with
    no GPU: a kubelet passes over a resource that it never offered.
    """
    if spec.node_name:
        return [lambda node: node.metadata.name == spec.node_name]
    selector = ({} if settings.selector == "auto" else settings.selector) | spec.node_selector
    pod = Constraints(node_selector=selector, affinity=spec.affinity)
    tolerations = [*spec.tolerations, *(Toleration(**dict(each)) for each in settings.tolerations)]
    return [
        lambda node: not unselected(node, pod) and not untolerated(node, tolerations),
        # A cordon will be lifted, and a later webhook may add a toleration.
        lambda node: not unselected(node, pod) and all(map(is_condition, untolerated(node, tolerations))),
        lambda node: not unselected(node, pod),
    ]


def _usual_resource(settings: Settings) -> str:
    exact = [name for name in settings.resource_names if "*" not in name]
    return exact[0] if exact and names.GPU not in exact else names.GPU


def request_one(
    patch: Patch, pod: Template, chosen: Path, resource: str, settings: Settings, why: str
) -> None:
    """Makes one of `resource`, in the chosen container, the pod's only GPU request."""
    for path, container in pod.containers():
        for name, amount in gpu_amounts(container, settings.resource_names).items():
            if name != resource if path == chosen else amount:
                for section in SECTIONS:
                    patch.remove((*path, "resources", section, name), why)
    for section in SECTIONS:
        patch.set((*chosen, "resources", section, resource), "1", why)


def _smallest(offer: Offer) -> tuple[int, str]:
    """Of two profiles with the same memory, 1g.10gb comes before 2g.10gb, and before 1g.10gb.me."""
    return offer.memory_mib or 0, offer.resource


def _no_slice(policy: Policy, offers: list[Offer]) -> Refusal:
    if policy.memory is None:
        return Refusal(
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
