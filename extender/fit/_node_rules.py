"""Whether a pod fits a node, and where on it. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from cluster import names
from cluster.request import ResourceCount
from cluster.settings import Settings
from extender.fit._plugin_choice import max_replicas_per_card
from extender.fit._reasons import Reason
from extender.ledger._account import replica_loads
from extender.ledger._pod import PodInfo, PodRequest, is_checked
from extender.ledger._state import Card, NodeState, Pool


@dataclass(frozen=True, slots=True)
class Option:
    """One way to place a pod on a node. The pod fits every one of `cards`, and chance picks among them."""

    cards: tuple[Card, ...] = ()
    spare: int = 0  # the least MiB that it could leave free on one of them
    distinct: bool = True  # each container's replicas are sure to be different cards
    holder: str = ""  # for a pinned pod, the holder whose card it shares; "" if it needs a new one


Verdict = Reason | tuple[Option, ...]  # only a pinned pod can have more than one option


def fit(request: PodRequest, node: NodeState, settings: Settings) -> Verdict:
    """`ask` must come from `Ledger.informed`."""
    if not is_checked(request):
        return (Option(),)
    if request.malformed:
        return Reason.BAD_POLICY
    if node.host.maintenance:
        return Reason.MAINTENANCE
    options = []
    for wanted in request.gpus.resources:
        option = _replicas(request, wanted, node, settings)
        if isinstance(option, Reason):
            return option
        options.append(option)
    if request.gpus.pinned:
        return _pinned(request, node, settings)
    if len(options) == 1:
        return (options[0],)
    cards = tuple(card for option in options for card in option.cards)
    return (Option(cards, min(o.spare for o in options), all(o.distinct for o in options)),)


def _replicas(
    request: PodRequest, wanted: ResourceCount, node: NodeState, settings: Settings
) -> Reason | Option:
    """We choose the node and the plugin chooses the card, so every outcome must be safe."""
    pool = node.pools.get(wanted.resource)
    if pool is None:
        return Reason.NO_GPU
    if reason := _unsuitable(request, pool.cards) or _against_mps(request, wanted, pool, settings):
        return reason
    if node.unheld and wanted.resource == names.GPU and any(card.sharing == "none" for card in pool.cards):
        return Reason.HOLDER_LOST
    if pool.vacant < wanted.count:
        return Reason.NO_REPLICA

    rule = settings.placement.allocation_policy
    gets = max_replicas_per_card(pool.cards, rule, wanted.count + pool.incoming, pool.uncertain)
    spare = [
        (card, _spare(request, wanted.count, card, got))
        for card, got in zip(pool.cards, gets, strict=True)
        if got
    ]
    distinct = (
        wanted.widest == 1
        or max(max_replicas_per_card(pool.cards, rule, wanted.widest, pool.incoming + pool.uncertain)) <= 1
    )
    option = _option(request, spare, distinct=distinct)
    if option is Reason.NO_MEMORY and any(
        _spare(request, wanted.count, card, 1) >= 0 for card in not_full(pool)
    ):
        return Reason.NO_MEMORY_ON_SOME if len(pool.cards) > 1 and not pool.unreported else option
    return option


def _spare(request: PodRequest, count: int, card: Card, got: int) -> int:
    """What is left on a card if it gets `got` of the replicas yet to be handed out: the largest ones."""
    if card.memory is None:
        return 0
    if card.replicas == 1:
        return _free_when_vacated(card) - size if (size := request.policy.size_on(card.memory)) else 0
    loads = replica_loads(request, count, card.model, card.memory, card.replicas)
    if card.incoming or card.uncertain:
        loads = sorted([*loads, *card.incoming], reverse=True)
        loads = sorted([*loads[:got], *card.uncertain], reverse=True)
        got = card.replicas - card.fewest_in_use
    return card.free - int(sum(loads[:got]) + 1e-6)  # shares round down, but not for a float's last bit


def _pinned(request: PodRequest, node: NodeState, settings: Settings) -> Verdict:
    """The pod may share a held card, share a holder that is starting, or start one."""
    if settings.pinning == "none":
        return Reason.PINNING_OFF
    pool = node.pools.get(names.GPU)
    if pool is None or any(card.sharing != "none" for card in pool.cards):
        return Reason.NOT_PINNABLE
    if reason := _unsuitable(request, pool.cards):
        return reason

    def size(of: PodRequest, card: Card) -> int:
        return of.policy.size_on(card.memory or 0) or card.memory or 0

    def any_free_card(holder: str, beside: Sequence[PodInfo]) -> Reason | Option:
        requests = [request, *(pod.request for pod in beside)]
        spare = [
            (card, _free_when_vacated(card) - sum(size(a, card) for a in requests)) for card in not_full(pool)
        ]
        return _option(request, spare, holder=holder)

    tried = [
        _option(request, [(c, c.free - size(request, c))], holder=c.holder) for c in pool.cards if c.holder
    ]
    if blocked := _against_new_holders(node, pool):
        tried.insert(0, blocked)
    else:
        tried += [any_free_card(starting.holder, starting.pods) for starting in node.starting_holders]
        if pool.vacant > sum(
            wanted.count for wanted in request.gpus.resources if wanted.resource == names.GPU
        ):
            tried.append(any_free_card("", ()))
    if options := tuple(each for each in tried if isinstance(each, Option)):
        return options
    return next((each for each in tried if isinstance(each, Reason)), Reason.NO_REPLICA)


def _against_new_holders(node: NodeState, pool: Pool) -> Reason | None:
    if node.stale or not all(card.uuid for card in pool.cards):
        return Reason.STALE  # only the agent can say which card a holder got
    if node.unheld:
        return Reason.HOLDER_LOST
    return Reason.HOLDER_FAILED if node.holder_failed else None


def _option(
    request: PodRequest, spare: Sequence[tuple[Card, int]], *, distinct: bool = True, holder: str = ""
) -> Reason | Option:
    """An option, if every card that the pod might get will do. Each comes with what would be left on it."""
    if not spare:
        return Reason.NO_REPLICA
    cards, left = zip(*spare, strict=True)
    if not all(card.healthy for card in cards):
        return Reason.UNHEALTHY
    if not all(map(request.policy.allows_model, {card.model for card in cards})):
        return Reason.WRONG_MODEL_ON_SOME
    if request.policy.sized and None in [card.memory for card in cards]:
        return Reason.MEMORY_UNKNOWN
    if (least := min(left)) < 0:
        return Reason.NO_MEMORY_ON_SOME if max(left) >= 0 else Reason.NO_MEMORY
    return Option(cards, least, distinct, holder)


def _unsuitable(request: PodRequest, cards: Sequence[Card]) -> Reason | None:
    """Why no card here would do, even if it were empty."""
    policy = request.policy
    if not (cards := [card for card in cards if policy.allows_model(card.model)]):
        return Reason.WRONG_MODEL
    if not (cards := [card for card in cards if policy.allows_sharing(card.sharing)]):
        return Reason.WRONG_SHARING
    if not policy.sized:
        return None
    if not (sizes := [card.memory for card in cards if card.memory is not None]):
        return Reason.MEMORY_UNKNOWN
    return Reason.TOO_SMALL if (policy.memory or 0) > max(sizes) else None


def _against_mps(request: PodRequest, wanted: ResourceCount, pool: Pool, settings: Settings) -> Reason | None:
    """MPS caps each client at one replica's part of the card, however many replicas it has."""
    cards = [card for card in pool.cards if card.sharing == "mps"]
    if not cards:
        return None
    if wanted.widest > 1 and not settings.placement.several_replicas_on_mps:
        return Reason.SEVERAL_ON_MPS
    clients = -(-wanted.count // wanted.widest)
    for card in cards:
        if (
            card.memory
            and (request.policy.size_on(card.memory) or 0) > card.memory * clients // card.replicas
        ):
            return Reason.OVER_MPS_LIMIT
    return None


def not_full(pool: Pool) -> list[Card]:
    return [card for card in pool.cards if card.offered and card.fewest_in_use < card.replicas]


def _free_when_vacated(card: Card) -> int:
    """The plugin hands an unshared card out again only after the pod that has it is gone."""
    return card.free + sum(charge.mib for charge in card.charges if charge.replicas)
