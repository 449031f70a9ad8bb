"""The property test's world with kept room, all four evictions, controllers and a disruption budget."""

from collections import Counter
from dataclasses import replace

from extender.ledger.traits import PodTraits
from extender.queue.room.plan import Purpose, finish
from tests.eviction.builders import budget
from tests.extender.builders import at
from tests.extender.pinning_world import PinningWorld
from tests.extender.scheduled_world import ScheduledWorld
from tests.extender.world import MEMORY

ALL_ON = {"preempt": True, "over_size": True, "idle": True, "defragment": True}
COOL_DOWN_SECONDS = 30
GUARDED = {"app": "guarded"}  # one of these pods may be down at a time


class Evicting:
    def __init__(self, rng, evictions=ALL_ON):
        self.evictions = (
            {"preempt": False, "over_size": False} | evictions | {"cool_down_seconds": COOL_DOWN_SECONDS}
        )
        self.overruns, self.idle_since = {}, {}  # by pod: the MiB that it uses, and a time
        self.evicted = Counter()  # by pod
        super().__init__(rng)

    def restart(self):
        rules = type(self.settings.evictions)(**self.evictions)
        self.settings = self.settings.model_copy(update={"evictions": rules})
        super().restart()
        self.line = self.sim.queue

    def new_pod(self, node):
        rng, pod = self.rng, super().new_pod(node)
        traits = PodTraits(
            may_preempt=rng.random() < 0.9,
            finite=rng.random() < 0.5,
            controller=pod.name if rng.random() < 0.7 else "",
            labels=GUARDED if rng.random() < 0.3 else {},
        )
        policy = replace(pod.request.policy, idle_timeout=5 if rng.random() < 0.5 else None)
        if rng.random() < 0.4:
            self.idle_since[pod.key] = self.now
        return replace(pod, traits=traits, started=self.now, request=replace(pod.request, policy=policy))

    def schedule(self):
        super().schedule()
        for key in self.parked:
            if not self.queue[key].unschedulable:
                self.update(replace(self.queue[key], unschedulable=True))

    def misbehave(self):
        if running := [pod for pod in self.pods.values() if not pod.is_holder]:
            pod = self.rng.choice(running)
            if self.size(pod) and self.rng.random() < 0.4:
                self.overruns[pod.key] = min(3 * self.size(pod), MEMORY)
            else:
                self.idle_since.setdefault(pod.key, self.now)

    def sample(self, name=None):
        name = name or self.rng.choice(list(self.machines))
        super().sample(name)
        for device in self.machines[name].snapshots[-1].devices:
            for use in device.pods:
                use.used_mib = use.peak_mib = self.overruns.get(use.uid, use.used_mib)
                use.idle_since = at(self.idle_since[use.uid]) if use.uid in self.idle_since else None
            device.used_mib = sum(use.used_mib for use in device.pods)

    def allowed_disruptions(self):
        down = (self.pods[key] for key in self.evicted if key in self.pods)
        return 1 - sum(pod.traits.labels == GUARDED for pod in down)

    def review(self):
        """Do what the evictor does, and crash at times after an eviction. Return the plans completed."""
        self.line.disruption_budgets.put(budget(self.allowed_disruptions(), **GUARDED))
        completed = []
        for due in finish(self.line.review()):
            assert any(self.evictions.get(key) for key in ALL_ON), "an eviction with all of them off"
            if not (plan := self.line.commit(due)):
                continue
            self.store_rooms()
            for victim in plan.victims:
                if victim.key not in self.pods:
                    break  # the API server says 404
                self.evict(plan, victim)
                # After the last eviction too: the victims have yet to end, and the room to be taken.
                if self.rng.random() < (0.15 if victim is plan.victims[-1] else 0.7):
                    self.seen["failovers"] += 1
                    self.restart()
                    return []
            else:
                completed.append(plan)
        self.store_rooms()
        return completed

    def store_rooms(self):
        for key, room in self.ledger.kept.unstored().items():
            self.seen["rooms"] += bool(room and not room.eviction)
            if key in self.queue:
                self.update(replace(self.queue[key], kept_room=room))

    def evict(self, plan, victim):
        pod = self.pods[victim.key]
        assert not pod.is_holder
        assert plan.pod is None or plan.pod.traits.may_preempt
        match plan.purpose:
            case Purpose.PREEMPT:
                assert pod.priority < plan.pod.priority
            case Purpose.IDLE:
                assert self.now - self.idle_since[pod.key] >= pod.request.policy.idle_timeout - 0.001
            case Purpose.OVER_SIZE:
                assert self.overruns[pod.key] > self.size(pod)
            case Purpose.DEFRAGMENT:
                assert pod.traits.controller
        self.evicted[pod.key] += 1
        assert self.evicted[pod.key] == 1
        assert self.allowed_disruptions() >= 0, "a disruption budget is broken"
        self.put(replace(pod, leaving=True))
        self.line.pace.note_eviction(plan, victim, self.now)
        self.line.disruption_budgets.put(budget(self.allowed_disruptions(), **GUARDED))
        self.seen[plan.purpose] += 1
        if pod.traits.controller:
            name = f"{pod.name}-again"
            again = replace(pod, name=name, uid=name, node="", cards=(), leaving=False, started=self.now)
            self.update(replace(again, unschedulable=False, kept_room=None))

    def review_at_rest(self):
        """Evict while nothing else happens, and see that this achieves what it was for."""
        self.settle()
        plans = self.review()
        if len(plans) != 1:
            return
        for key in [key for key, pod in self.pods.items() if pod.leaving and not pod.is_holder]:
            self.remove(key)
        for _ in range(4):  # until a holder that has lost its pods has gone
            self.settle()
        [plan] = plans
        if plan.pod:
            assert self.engine.fits(plan.pod, plan.node, passed=True), "evicted for nothing"
        else:
            here = [pod for pod in self.on(plan.cards[0]) if not pod.is_holder]
            used = sum(max(self.overruns.get(pod.key, 0), self.size(pod)) for pod in here)
            assert used <= MEMORY, "the overrun goes on"
        self.seen["proved"] += 1

    def go_silent(self):
        """Let the readings go stale."""
        for machine in self.machines.values():
            machine.snapshots.clear()
        self.now += self.settings.placement.stale_after_seconds + 1
        self.sim.now = self.now
        assert finish(self.line.review()) == [], "an eviction on stale readings"
        self.settle()

    def run_on(self, seconds):
        """Let time pass with no new pod or misbehaviour, and return the number of evictions."""
        before, until = self.evicted.total(), self.now + seconds
        while self.now < until:
            for key in [key for key, pod in self.pods.items() if pod.leaving]:
                self.remove(key)
            self.settle()
            self.retry()
            for _ in list(self.queue):
                self.schedule()
                self.bind()
            self.settle()
            self.review()
            self.check()
        return self.evicted.total() - before


_PACE = {"review": 10, "review_at_rest": 3, "misbehave": 6, "go_silent": 0.3, "preempt": 0}


class EvictingWorld(Evicting, ScheduledWorld):
    PACE = ScheduledWorld.PACE | _PACE


class EvictingPinningWorld(Evicting, PinningWorld):
    PACE = PinningWorld.PACE | _PACE
