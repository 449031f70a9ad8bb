"""What `explain` says of priority and evictions: for whom a pod waits, and whose going would let it run."""

from cluster.settings import Settings
from extender.ledger.pod import PodInfo
from extender.ledger.state import Charge
from extender.placement.answers import Refusal
from extender.placement.reasons import Reason
from extender.queue.room.goals import EVICTIONS, Goal, Reclaim, evictions_on, idle_seconds
from extender.queue.room.over_size import excess_mib, overrun_on
from extender.queue.room.plan import Plan, Purpose, Scene, finish
from extender.queue.room.search import search
from gpupack.explain.last_attempt import recorded_reasons
from gpupack.explain.result import Answer
from gpupack.survey.objects import Pod
from gpupack.survey.survey import NODES, PODS, REPORTS, CardView, Survey, key_of
from gpupack.survey.words import duration, some


class _AnyPriority(Goal):
    def level(self, pod: PodInfo) -> float | None:
        return pod.priority


def kept_for(refusal: Refusal, pod: PodInfo, survey: Survey) -> str:
    """Return for whom a node's room is kept from a pod. A survey holds only pods that its user may see."""
    ahead = (f"{key_of(first)} ({_why_ahead(first, pod, survey)})" for first in refusal.ahead)
    return f"its room is kept for {some(ahead)}"


def add_place_in_line(answer: Answer, pod: Pod, survey: Survey) -> Answer:
    """Return a waiting pod's answer, with the room that is kept for or from it, and the pods in its way."""
    if answer.cause not in ("no-memory", "no-replica", "no-cpu-or-ram") or answer.blocked_by:
        return answer
    info = PodInfo.of(pod, survey.settings)
    if Reason.KEPT_IN_LINE in ({answer.nodes[0].verdict} if answer.nodes else recorded_reasons(pod)):
        answer.summary = (
            "It waits its turn: GPU memory that comes free is kept for a pod that is ahead in line."
        )
        if answer.nodes:
            answer.details.append(f"On {answer.nodes[0].node}, {answer.nodes[0].detail}.")
        return answer
    if room := info.kept_room:
        made = (
            f"Pods were evicted for it (evictions.{room.eviction})"
            if room.eviction
            else "It is first in line"
        )
        answer.details.append(f"{made}, and GPU memory that comes free on {room.node} is kept for it.")
    if not any(what in survey.gaps for what in (NODES, PODS, REPORTS)):
        answer.details += _remedies(info, survey)
    return answer


def about_overrun(view: CardView, pod: PodInfo) -> str:
    """Return a sentence on the pods that take this one's reserved memory, or whose it takes, or ""."""
    if (overrun := overrun_on(view.card)) is None:
        return ""
    short = f"the card {overrun.short_mib}Mi short of what is reserved on it"
    if not (others := [charge for charge in overrun.over if charge.pod.uid != pod.uid]):
        return (
            f"It leaves {short}, so the allocations of {some(key_of(c.pod) for c in overrun.hurt)} may fail."
        )

    def taking(charge: Charge) -> str:
        excess = excess_mib(charge, view.card)
        return f"{excess}Mi more than its size" if excess else f"{charge.used_mib}Mi with no size"

    culprits = some(f"{key_of(charge.pod)} uses {taking(charge)}" for charge in others)
    return f"Its allocations may fail: {culprits}, which leaves {short}."


def _why_ahead(first: PodInfo, pod: PodInfo, survey: Survey) -> str:
    if survey.ledger.kept.rooms[first.uid].eviction:
        return "pods were evicted for it"
    if first.priority > pod.priority:
        return f"priority {first.priority}"
    return f"waiting for {duration(survey.now - (first.started or survey.now))}"


def _remedies(pod: PodInfo, survey: Survey) -> list[str]:
    """Return a sentence for each way in which other pods' going would make room."""
    ledger = survey.ledger
    # What kube-scheduler offered is not stored, so every node that selectors and taints allow counts.
    scene = Scene(survey.engine, offered=lambda _: ledger.states)
    if (plan := finish(search(Reclaim(scene, pod)))) and plan.victims:
        return [f"{_describe(plan, scene, survey)} Borrowers give way to it."]
    if plan := finish(search(Goal(scene, pod))):
        ending = (key_of(each) for each in ledger.pods(plan.node) if each.leaving)
        return [
            f"It will fit on {plan.node} once the pods that are terminating there have gone: {some(ending)}."
        ]
    plans = [
        plan for goal in EVICTIONS.values() if (plan := finish(search(goal(scene, pod)))) and plan.victims
    ]
    if not plans and (plan := finish(search(_AnyPriority(scene, pod)))) and plan.victims:
        plans = [plan]
    return [
        f"{_describe(plan, scene, survey)} {_who_evicts(plan, pod, survey.settings)}".strip()
        for plan in plans
    ]


def _describe(plan: Plan, scene: Scene, survey: Survey) -> str:
    def name(pod: PodInfo) -> str:
        if pod.request.borrows:
            return f"{key_of(pod)} (a borrower)"
        if plan.purpose is Purpose.DEFRAGMENT:
            return f"{key_of(pod)} to {plan.destinations[plan.victims.index(pod)]}"
        if plan.purpose is Purpose.IDLE:
            return f"{key_of(pod)} (idle for {duration(idle_seconds(scene, pod))})"
        return f"{key_of(pod)} (priority {pod.priority})"

    how = "by moving" if plan.purpose is Purpose.DEFRAGMENT else "without"
    cards = some(view.name for view in survey.cards_on(plan.node) if view.card.uuid in plan.cards)
    where = f"{cards} of {plan.node}" if cards and plan.purpose is Purpose.DEFRAGMENT else plan.node
    return f"It would fit on {where} {how} {some(map(name, plan.victims), 8)}."


def _who_evicts(plan: Plan, pod: PodInfo, settings: Settings) -> str:
    if plan.purpose is Purpose.WAIT:
        return ""
    if not pod.traits.may_preempt:
        return "Its preemptionPolicy is Never, so gpupack evicts no pod for it."
    if plan.purpose not in evictions_on(settings):
        return f"The setting evictions.{plan.purpose}, which is off, would do that."
    if settings.evictions.dry_run:
        return f"evictions.{plan.purpose} would do that, but evictions.dryRun is set."
    return (
        f"evictions.{plan.purpose} does that, unless a disruption budget, rate limit or cool-down forbids it."
    )
