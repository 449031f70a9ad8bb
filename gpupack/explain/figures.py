"""The numbers behind one of the extender's verdicts. Memory is in exact MiB, so that it can be compared."""

from collections.abc import Sequence

from cluster import names
from cluster.device_plugin import mps_share
from cluster.hardware import cordoned_cards
from cluster.policy import MEMORY
from extender.ledger.pod import PodRequest
from extender.ledger.state import NodeState
from extender.placement.answers import Refusal
from extender.placement.reasons import Reason
from gpupack.explain.result import CardFigures
from gpupack.survey.plugin_choice import RULES, stranding
from gpupack.survey.survey import CardView, Survey, key_of
from gpupack.survey.words import count, duration, some

_MOST_CARDS = 4


def wanted(request: PodRequest, state: NodeState | None = None) -> dict[str, int]:
    """Return the pod's count of each resource. With a node, only those that it may draw on there."""
    gpus = request.gpus
    if gpus.pinned:
        return dict.fromkeys(
            filter(gpus.may_pin_to, state.pools if state else [names.GPU]), gpus.pinned_cards
        )
    return {each.resource: each.count for each in gpus.resources if not state or each.resource in state.pools}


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


def for_json(view: CardView, needed_mib: int | None) -> CardFigures:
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


def in_figures(refusal: Refusal, survey: Survey) -> str:
    """Return a refusal's reason in its node's figures."""
    reason, request, state = refusal.reason, refusal.request, refusal.state
    cards = [each.card for each in refusal.cards]
    views = [survey.view_of(state.name, card) for card in cards]
    match reason:
        case Reason.NO_MEMORY | Reason.NO_MEMORY_ON_SOME:
            return _memory(refusal, survey)
        case Reason.NO_REPLICA:
            return replicas(request, state)
        case Reason.NO_GPU:
            offers = f"offers {some(state.pools) or 'no GPU at all'}"
            asked = some(each.resource for each in request.gpus.resources) or request.gpus.replaces
            return f"{offers}, and the pod asked for {asked}" if state.pools and asked else offers
        case Reason.WRONG_MODEL | Reason.WRONG_MODEL_ON_SOME:
            return f"has {some(card.model or 'an unknown model' for card in cards)}"
        case Reason.WRONG_SHARING:
            return f"its sharing mode is {some(card.sharing for card in cards or state.cards) or 'unknown'}"
        case Reason.TOO_SMALL:
            largest = max(card.memory or 0 for card in cards)
            return f"needs {request.policy.memory}Mi; its largest GPU holds {largest}Mi"
        case Reason.OVER_MPS_LIMIT:
            card, needed, _, together, _ = next(each for each in refusal.cards if each.mps_limit is not None)
            limit = mps_share(card.memory or 0, card.replicas)
            cap = f"MPS limits each of {card.replicas} replicas to {limit}Mi"
            cap += f", and the pod's to {together}Mi in all" if together != limit else ""
            return f"needs {needed}Mi; {cap}"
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
        case Reason.CORDONED:
            marks = cordoned_cards(survey.nodes[state.name])
            closed = ((v.name, marks.get(v.device.parent or v.card.uuid)) for v in views if v.card.cordoned)
            return some(f"{name} is cordoned ({reason})" for name, reason in closed)
        case Reason.STARTING:
            starting = some(key_of(pod) for card in cards for pod in card.starting)
            return f"{starting or 'another pod'} is still starting there, and one of the two starts alone"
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
            full = sum(not pool.takes_one_more(card) for card in pool.cards)
            limit = f"{full} of {len(pool.cards)} have {pool.cards[0].replicas} pods, their replica count"
            said.append(f"needs a place on {count(number, 'card')}; {limit}")
            continue
        offer, vacant = state.host.offers[resource], max(state.pools[resource].vacant, 0)
        withdrawn = offer.capacity - offer.allocatable
        note = f" ({withdrawn} withdrawn by the device plugin)" if withdrawn > 0 else ""
        if held := sum(bool(card.holder) and card.usable for card in state.pools[resource].cards):
            note += f" ({held} held for pinned fractions)"
        said.append(f"needs {number} {resource}; {vacant} of {offer.capacity} free{note}")
    return "; ".join(said)


def plugins_choice(refusal: Refusal, survey: Survey) -> tuple[str, str] | None:
    """Return the plugin's allocation policy and how it limits a pod's size here, or None if it doesn't."""
    state = refusal.state
    for view in (survey.view_of(state.name, each.card) for each in refusal.cards):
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


def _memory(refusal: Refusal, survey: Survey) -> str:
    request, state = refusal.request, refusal.state
    known = sorted((each for each in refusal.cards if each.card.memory), key=lambda each: -(each.free or 0))
    shown = known if len(known) <= _MOST_CARDS else [known[0], known[-1]]
    said = [f"needs {some(f'{each.needed}Mi' for each in known)}"]
    if (cards := request.gpus.pinned_cards) > 1:
        said[0] += f" on each of {cards} cards"
    if request.last_resort:
        said.append(
            "having no size, it needs half of its share beside sizes, measured use and pods still loading"
        )
    for card, _, free, _, takes_one_more in shown:
        view = survey.view_of(state.name, card)
        where = "outside any pod"
        if view.uncounted_pods:
            users = some((f"{use.namespace}/{use.name}" for use in view.uncounted_pods), 2)
            where = f"with no reservation, also by {users}"
        elif view.device.stray_mib is None:
            where = "beyond what is reserved"
        stray = f" ({card.stray}Mi is used {where})" if card.stray else ""
        said.append(f"{view.name} has {max(free or 0, 0)}Mi free of {card.memory}Mi{stray}")
        if request.gpus.pinned and card.shared and not takes_one_more:
            said[-1] += f", but already has {card.replicas} pods, its replica count"
        elif request.gpus.pinned and not card.usable:
            said[-1] += ", but is cordoned" if card.healthy else ", but is unhealthy"
    if any(charge.outdated for each in known for charge in each.card.charges):
        said.append("its device plugin was reconfigured, and takes the older pods' cards for empty")
    if len(shown) < len(known):
        said.append(f"{len(known) - len(shown)} more lie between")
    if unreported := sum(len(state.pools[resource].unreported) for resource in wanted(request, state)):
        said.append(f"{count(unreported, 'pod')} not yet reported could be on any card")
    return "; ".join(said)
