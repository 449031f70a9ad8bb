"""Checks of what sizes achieve: where they are enforced, which pods aren't pinned, and quotas that do
nothing.
"""

from collections import defaultdict
from collections.abc import Iterator

from cluster.quota import unread_keys
from cluster.settings import Settings
from cluster.unpinned import Unpinned
from extender.ledger.state import Card, NodeState
from gpupack.doctor.result import Finding, note, warning
from gpupack.survey.survey import Survey
from gpupack.survey.words import count, some


def check_enforcement(survey: Survey) -> Iterator[Finding]:
    """Yield on which nodes a pod can't use more than its size, and where `memoryLimit: auto` does nothing."""
    settings, nodes = survey.settings, defaultdict[str, list[str]](list)
    states = [state for _, state in sorted(survey.ledger.states.items()) if state.pools and not state.stale]
    for state in states:
        for how in dict.fromkeys(_enforcer(card, state, settings) for card in state.cards):
            nodes[how].append(state.name)
    if nodes:
        said = (
            f"{'enforced ' + how if how else 'only a reservation'} on {some(where)}"
            for how, where in nodes.items()
        )
        could = settings.memory_limit == "none" and any(_can_limit(state) for state in states)
        remedy = "Some drivers here can enforce it: set `memoryLimit: auto`." if could else ""
        yield note("enforcement", f"A size is {'; '.join(said)}.", remedy)
    unable = [
        state.name
        for state in states
        if not _can_limit(state) and any(c.sharing != "mig" for c in state.cards)
    ]
    if settings.memory_limit == "auto" and unable:
        remedy = (
            "It needs driver 615, container toolkit 1.20 and the device plugin. Until then, use MPS or MIG."
        )
        yield warning("memory-limit", f"`memoryLimit: auto` does nothing on {some(unable)}.", remedy)


def _can_limit(state: NodeState) -> bool:
    return not state.host.dra and any(card.device.can_limit for card in state.cards)


def _enforcer(card: Card, state: NodeState, settings: Settings) -> str:
    """Return what holds a pod to its size on this card, such as "by MIG", or "" if nothing does."""
    if card.sharing in ("mig", "mps"):
        return f"by {card.sharing.upper()}"
    if settings.memory_limit == "auto" and _can_limit(state):
        return "by the driver"
    return "by the limiter library" if state.has_limiter else ""


def check_unpinned(survey: Survey, namespace: str | None) -> Iterator[Finding]:
    """Yield, for each reason, the sized pods whose card the device plugin chooses."""
    pods = defaultdict(list)
    for pod in survey.gpu_pods:
        reason = Unpinned.of(pod.metadata.annotations)
        if reason and reason.remedy and not pod.finished and namespace in (None, pod.metadata.namespace):
            pods[reason].append(pod.metadata.key)
    for reason, keys in pods.items():
        message = f"Not pinned: {count(len(keys), 'sized pod')}. For each, {reason.why}."
        yield note("unpinned", message, f"{reason.remedy}.").model_copy(update={"pods": keys})


def check_quotas(survey: Survey) -> Iterator[Finding]:
    for quota in survey.quotas:
        for problem in unread_keys(quota, survey.settings):
            yield warning("quota-key", f"In {quota.metadata.namespace}, {problem}.")
