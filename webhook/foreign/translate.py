"""The setting `translate`: rewriting a HAMi or KAI pod into one that gpupack places.

Only pods are rewritten. A workload's template stays as written, so applying it again changes nothing.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

from cluster import names
from cluster.policy import FRACTION, MEMORY, Policy
from webhook import fraction
from webhook.context import Context, Denial
from webhook.demand import Demand, requested
from webhook.foreign import detect
from webhook.foreign.system import System, Translation
from webhook.limits import SECTIONS
from webhook.patch import Patch
from webhook.shapes import ANNOTATIONS, Template


@dataclass(frozen=True, slots=True)
class Translated:
    demand: Demand | None  # None if the pod's resources already say it
    capped: bool  # its author expects the size to be enforced


def translate(
    patch: Patch, pod: Template, own: Policy, inherited: Policy, context: Context
) -> Translated | None:
    """Write a foreign request as gpupack's annotations, and remove the resources that no node offers.

    Returns None for a pod with nothing to translate. A CPU pod is one, whichever scheduler it names.
    """
    settings = context.settings
    requests, policy = requested(pod, settings), own.over(inherited)
    asked = [system for system in detect.translated(settings) if system.requests(pod)]
    if len(asked) > 1:
        keys = " and ".join(system.requests(pod)[0] for system in asked)
        raise Denial(f"{keys} both ask for a GPU. Keep one of them")
    systems = [
        system
        for system in detect.translated(settings)
        if system in asked or system.hints(pod) or pod.spec.scheduler_name == system.scheduler
    ]
    if not systems or not (asked or requests or own.sized):
        return None
    if any(pod.spec.scheduler_name == system.scheduler != settings.scheduler_name for system in systems):
        patch.set(
            ("spec", "schedulerName"), names.DEFAULT_SCHEDULER, f"take it from {pod.spec.scheduler_name}"
        )

    system = (asked or systems)[0]
    translation = system.translate(pod)
    for key in (key for other in systems if other is not system for key in other.hints(pod)):
        translation.warnings.append(f"{key} is ignored, as the pod is translated as one for {system.title}")
    _check_container(pod, own, translation, system)
    remove_resources(patch, pod, system)
    if translation.exclusive or (translation.exclusive_unless_sized and not (policy.sized or policy.sharing)):
        demand = _exclusive(translation, pod, policy, context)
    else:
        demand = _shares(translation, system, set(requests))
    if translation.policy.sharing == ("mps",):
        _need_mps(context)
    if translation.counts or requests or own.sized:
        _annotate(patch, translation, system)
    return Translated(demand, capped=translation.policy.sized and not translation.exclusive)


def remove_resources(patch: Patch, pod: Template, system: System) -> None:
    for path, _ in pod.containers():
        for name in system.resources:
            for section in SECTIONS:
                patch.remove((*path, "resources", section, name), f"remove {system.title}'s {name}")


def _check_container(pod: Template, own: Policy, translation: Translation, system: System) -> None:
    with_gpu = [container.name for path, container in pod.containers() if path in translation.counts]
    if with_gpu and own.container not in (None, *with_gpu):
        raise Denial(
            f"{names.PREFIX}container names {own.container!r}, but the request for {system.title} is for the "
            f"container {with_gpu[0]!r}. Remove the annotation"
        )


def _shares(translation: Translation, system: System, resources: set[str]) -> Demand | None:
    """Return the demand for shares of cards, unless the pod has already chosen its resource.

    Beside HAMi's own resources, nvidia.com/gpu only counts cards. Here it could take whole ones.
    """
    counts_only = {names.GPU} if system.resources else set()
    if not translation.counts or resources - counts_only:
        return None
    return Demand(translation.counts) if translation.policy.sized or not resources else None


def _exclusive(translation: Translation, pod: Template, policy: Policy, context: Context) -> Demand | None:
    """Ask for unshared cards or, where the pod's nodes have only shared ones, for all of their memory."""
    if translation.policy.sharing:
        raise Denial(
            f"the pod asks for whole cards and for {translation.policy.sharing[0]}. "
            "Give it nvidia.com/gpumem, and less than 100 of nvidia.com/gpucores"
        )
    wanted = translation.policy.over(policy)
    *_, selected = fraction.node_filters(pod.spec, context.settings)
    offers = [each.offer for each in context.inventory.supplies(wanted, selected)]
    modes = {offer.sharing for offer in offers if offer.may_hold(wanted)}
    if "none" in modes or not modes - {"mig"}:
        if modes != {"mig"}:
            translation.policy = replace(translation.policy, sharing=("none",))
        return Demand(translation.counts, names.GPU)
    translation.policy = replace(translation.policy, memory=None, fraction=Fraction(1))
    if len(translation.counts) > 1:  # pinned, they would all get the same cards
        resource = fraction.offered_resource(translation.policy.over(policy), pod.spec, context)
        return Demand(translation.counts, resource, separate=True)
    return Demand(translation.counts)


def _need_mps(context: Context) -> None:
    """Refuse a pod that asks for MPS in a cluster that has none, where it would wait for ever."""
    inventory = context.inventory
    offered = inventory.supplies(Policy(sharing=("mps",)), lambda _: True)
    if inventory.has_gpus and not inventory.autoscaled and not offered:
        raise fraction.NotOffered(
            "the pod asks for MPS, and no node offers it. Set it up in the device plugin, "
            "or remove the annotation"
        )


def _annotate(patch: Patch, translation: Translation, system: System) -> None:
    """Write the translated policy. The pod's own keys win, but for a size, where the two must agree."""
    own = Policy.parse(patch.get(ANNOTATIONS) or {}, lenient=True)
    theirs = translation.policy
    if own.sized and theirs.sized and (own.memory, own.fraction) != (theirs.memory, theirs.fraction):
        key = MEMORY if own.memory else FRACTION
        raise Denial(f"{key} and the request for {system.title} give different sizes. Keep one of them")
    for key, value in theirs.annotations().items():
        if patch.get((*ANNOTATIONS, key)) is None:
            patch.set(
                (*ANNOTATIONS, key), value, f"translate the request for {system.title} to {key}: {value}"
            )
    for warning in translation.warnings:
        patch.warn(warning)
