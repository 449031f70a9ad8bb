"""The numbers behind one of the extender's verdicts. Memory is in exact MiB, so that it can be compared."""

from collections.abc import Sequence

from cluster import names
from cluster.policy import MEMORY
from extender.ledger.account import replica_loads
from extender.ledger.pod import PodRequest
from extender.ledger.state import NodeState
from extender.placement.reasons import Reason
from extender.placement.rules.cards import free_for
from extender.placement.rules.replicas import mps_limit
from gpupack.explain.result import CardFigures
from gpupack.survey.plugin_choice import RULES, stranding
from gpupack.survey.survey import CardView, Survey
from gpupack.survey.words import count, duration, some

_MOST_CARDS = 4


def wanted(request: PodRequest, state: NodeState | None = None) -> dict[str, int]:
    """Return the pod's count of each resource. For a pinned pod, those of the node that it may draw on."""
    gpus = request.gpus
    if gpus.pinned:
        return dict.fromkeys(
            filter(gpus.may_pin_to, state.pools if state else [names.GPU]), gpus.pinned_cards
        )
    return {each.resource: each.count for each in gpus.resources}


def describe(request: PodRequest) -> str:
    """Return a request in words, such as "nvidia.com/gpu: 1, memory 6144Mi"."""
    parts = [f"{each.resource}: {each.count}" for each in request.gpus.resources]
    if cards := request.gpus.pinned_cards:
        parts.append("a pinned share of " + ("a card" if cards == 1 else f"each of {cards} cards"))
    policy = request.policy.annotations()
    if request.policy.memory is not None:
        policy[MEMORY] = f"{request.policy.memory}Mi"
    parts += [f"{key.removeprefix(names.PREFIX)} {value}" for key, value in policy.items()]
    return ", ".join(parts if request.policy.sized or not request.gpus else [*parts, "no size"]) or "no GPU"


def needed(request: PodRequest, view: CardView) -> int | None:
    """Return the MiB that one replica of the pod needs on a card, or None if its memory is unknown."""
    card = view.card
    if card.memory is None:
        return None
    _, of_share = free_for(request, card)
    return int(replica_loads(request, 1, card.model, card.memory, card.replicas, of_share)[0])


def card_figures(view: CardView, needed_mib: int | None) -> CardFigures:
    card = view.card
    return CardFigures(
        name=view.name,
        uuid=card.uuid,
        model=card.model,
        memory_mib=card.memory,
        free_mib=None if card.memory is None else card.free,
        stray_mib=card.stray,
        needed_mib=needed_mib,
        replicas=card.replicas,
        replicas_taken=card.taken,
    )


def in_figures(reason: Reason, request: PodRequest, state: NodeState, views: Sequence[CardView]) -> str:
    """Return a reason in one node's figures. `views` are its cards of the requested resources."""
    cards = [view.card for view in views]
    match reason:
        case Reason.NO_MEMORY | Reason.NO_MEMORY_ON_SOME:
            return _memory(request, state, views)
        case Reason.NO_REPLICA:
            return replicas(request, state)
        case Reason.NO_GPU:
            return f"offers {some(state.pools) or 'no GPU at all'}"
        case Reason.WRONG_MODEL | Reason.WRONG_MODEL_ON_SOME:
            return f"has {some(card.model or 'an unknown model' for card in cards)}"
        case Reason.WRONG_SHARING | Reason.NOT_PINNABLE:
            return f"its sharing mode is {some(card.sharing for card in cards or state.cards) or 'unknown'}"
        case Reason.TOO_SMALL:
            largest = max(card.memory or 0 for card in cards)
            return f"needs {request.policy.memory}Mi; its largest GPU holds {largest}Mi"
        case Reason.OVER_MPS_LIMIT:
            view = next(view for view in views if view.card.sharing == "mps")
            limit = (view.card.memory or 0) // view.card.replicas
            cap = f"MPS limits each of {view.card.replicas} replicas to {limit}Mi"
            together = max(
                (mps_limit(each, view.card, state.pools[view.resource]) for each in request.gpus.resources),
                default=limit,
            )
            cap += f", and the pod's to {together}Mi in all" if together > limit else ""
            return f"needs {needed(request, view)}Mi; {cap}"
        case Reason.SEVERAL_ON_MPS | Reason.ONE_REPLICA_ONLY:
            plugin = state.pools[views[0].resource].plugin
            why = "has lately refused more" if plugin.refused_several else "allows no more"
            return f"a container asks for {request.gpus.widest} replicas; its device plugin {why} than 1"
        case Reason.DRA:
            return "it serves its GPUs through DRA, so gpupack can't tell which card the pod would get"
        case Reason.TOO_FEW_CARDS:
            policy = request.policy
            suitable = sum(policy.allows_model(c.model) and policy.allows_sharing(c.sharing) for c in cards)
            return (
                f"needs {request.gpus.pinned_cards} different cards; it has {suitable} that the pod accepts"
            )
        case Reason.PINNED_PODS_FILL:
            return _pods_on(views)
        case Reason.UNHEALTHY | Reason.TOO_FEW_HEALTHY:
            sick = (view for view in views if not view.card.healthy)
            return some(
                f"{view.name} is unhealthy ({view.device.problem or 'no cause given'})" for view in sick
            )
        case Reason.MEMORY_UNKNOWN:
            return "the memory of its GPUs is unknown"
        case Reason.MAINTENANCE:
            return f"a {state.host.maintenance} is under way"
        case _:
            return reason.text.removeprefix("node(s) ")


def staleness(node: str, survey: Survey) -> str:
    """Return what is wrong with the readings of a node that is stale."""
    age = survey.age_of_readings(node)
    if age is not None and not any(card.uuid for card in survey.ledger.states[node].cards):
        return "its readings are of other cards than it has now"
    if age is not None:
        return f"its readings are stale, {duration(age)} old"
    report = survey.reports.get(node)
    return (
        "its readings are stale, since NVML can't be read"
        if report and report.error
        else "it has no readings"
    )


def replicas(request: PodRequest, state: NodeState) -> str:
    said = []
    for resource, number in wanted(request, state).items():
        if request.gpus.pinned and (pool := state.pools[resource]).shared:
            full = sum(pool.most_places_taken(card) >= card.replicas for card in pool.cards)
            limit = f"{full} of {len(pool.cards)} have {pool.cards[0].replicas} pods, their replica count"
            said.append(f"needs a place on {count(number, 'card')}; {limit}")
            continue
        offer, vacant = state.host.offers[resource], max(state.pools[resource].vacant, 0)
        withdrawn = offer.capacity - offer.allocatable
        note = f" ({withdrawn} withdrawn by the device plugin)" if withdrawn > 0 else ""
        if held := sum(bool(card.holder) for card in state.pools[resource].cards):
            note += f" ({held} held for pinned fractions)"
        said.append(f"needs {number} {resource}; {vacant} of {offer.capacity} free{note}")
    return "; ".join(said)


def plugins_choice(state: NodeState, views: Sequence[CardView], survey: Survey) -> tuple[str, str] | None:
    """Return the plugin's allocation policy and how it limits a pod's size here, or None if it doesn't."""
    for view in views:
        found = stranding(state, state.pools[view.resource], survey.settings)
        if found and found.tightest is view.card:
            return found.policy, (
                f"the device plugin ({found.policy}) {RULES[found.policy]}, so it may give {view.name}, "
                f"which takes {found.largest_mib}Mi at most"
            )
    return None


def _pods_on(views: Sequence[CardView]) -> str:
    view = max(views, key=lambda view: (bool(view.card.pinned), view.card.taken + len(view.card.pinned)))
    card = view.card
    pinned = count(len(card.pinned), "pinned pod")
    return f"{view.name} has {pinned}, and {card.taken} of {card.replicas} replicas taken"


def _memory(request: PodRequest, state: NodeState, views: Sequence[CardView]) -> str:
    known = sorted((view for view in views if view.card.memory), key=lambda view: -view.card.free)
    shown = known if len(known) <= _MOST_CARDS else [known[0], known[-1]]
    said = [f"needs {some(f'{needed(request, view)}Mi' for view in known)}"]
    if (cards := request.gpus.pinned_cards) > 1:
        said[0] += f" on each of {cards} cards"
    if request.last_resort:
        said.append(
            "having no size, it needs half of its share beside sizes, measured use and pods still loading"
        )
    for view in shown:
        card = view.card
        where = "outside any pod"
        if view.uncounted_pods:
            users = some((f"{use.namespace}/{use.name}" for use in view.uncounted_pods), 2)
            where = f"with no reservation, also by {users}"
        elif view.device.stray_mib is None:
            where = "beyond what is reserved"
        stray = f" ({card.stray}Mi is used {where})" if card.stray else ""
        free, _ = free_for(request, card)
        said.append(f"{view.name} has {max(free.mib, 0)}Mi free of {card.memory}Mi{stray}")
        is_full = card.shared and state.pools[view.resource].most_places_taken(card) >= card.replicas
        if request.gpus.pinned and is_full:
            said[-1] += f", but already has {card.replicas} pods, its replica count"
        elif request.gpus.pinned and not card.healthy:
            said[-1] += ", but is unhealthy"
    if any(charge.outdated for view in known for charge in view.card.charges):
        said.append("its device plugin was reconfigured, and takes the older pods' cards for empty")
    if len(shown) < len(known):
        said.append(f"{len(known) - len(shown)} more lie between")
    if unreported := sum(len(state.pools[resource].unreported) for resource in wanted(request, state)):
        said.append(f"{count(unreported, 'pod')} not yet reported could be on any card")
    return "; ".join(said)
