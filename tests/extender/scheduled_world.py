"""The property test's world with a scheduler in it: a queue, the verbs, retries and preemption."""

from dataclasses import replace

from extender.placement.reasons import Reason
from extender.placement.rules.check import Check
from extender.server.booking import Booking
from extender.server.choice import Attempt
from extender.server.preemption import nodes_worth_preempting
from tests.extender.world import World

LONGEST_QUEUE = 6


class ScheduledWorld(World):
    PACE = World.PACE | {"arrive": 6, "create": 8, "schedule": 12, "bind": 12, "retry": 6, "preempt": 2}

    def __init__(self, rng, **more):
        self.queue = {}  # pods with no node, by key
        self.parked = set()  # those that the scheduler won't try again until it is told to
        super().__init__(rng, **more)

    def restart(self):
        super().restart()
        self.chosen = []  # pods with the node that the scheduler chose, and has yet to bind them to
        self.waiters, self.chooser = self.sim.waiters, self.sim.chooser
        for pod in self.queue.values():
            self.ledger.put_pod(replace(pod, unschedulable=pod.key in self.parked))
        self.ledger.refresh(self.now)
        self.waiters.adopt(self.now)

    def create(self):
        if len(self.queue) >= LONGEST_QUEUE:
            self.delete(self.rng.choice(list(self.queue)))
        pod = self.new_pod(self.rng.choice(list(self.machines)))
        self.update(replace(pod, priority=self.rng.choice([0, 0, 1, 2])))

    def update(self, pod):
        self.queue[pod.key] = pod
        self.ledger.put_pod(pod)

    def delete(self, key):
        del self.queue[key]
        self.parked.discard(key)
        self.ledger.drop_pod(key)

    def schedule(self):
        busy = self.parked.union(pod.key for pod, _ in self.chosen)
        if not (active := [pod for key, pod in self.queue.items() if key not in busy]):
            return
        pod = max(active, key=lambda pod: pod.priority)
        attempt = Attempt(pod, list(self.machines))
        passed, refused = self.chooser.filter(attempt, self.now)
        assert refused == Check(self.ledger, pod, self.now).refusals(attempt.nodes), "the cache disagrees"
        self.seen["kept"] += Reason.KEPT in refused.values()
        if passed:
            scores = self.chooser.prioritize(replace(attempt, nodes=passed), self.now)
            self.chosen.append((pod, max(passed, key=scores.get)))
        else:
            self.parked.add(pod.key)

    def bind(self):
        if not self.chosen:
            return
        pod, node = self.chosen.pop(self.rng.randrange(len(self.chosen)))
        if pod.key in self.queue and isinstance(booking := self.sim.book(pod, node), Booking):
            self.binds += (*booking.new_holders, booking.pod)
            del self.queue[pod.key]

    def retry(self):
        for node, waiters in self.waiters.round(self.now):
            for waiter in waiters:
                assert waiter.pod.key in self.parked, "retried twice for one refusal"
                assert Check(self.ledger, waiter.pod, self.now).passes(node), "retried for nothing"
                self.parked.remove(waiter.pod.key)
                self.seen["retries"] += 1

    def preempt(self):
        """Evict for a waiting pod if the extender allows it, and see that this does make room."""
        self.settle()
        if not self.parked:
            return
        pod = self.queue[self.rng.choice(sorted(self.parked))]
        lower = [p.key for p in self.pods.values() if p.node == "shared" and p.priority < pod.priority]
        victims = self.rng.sample(lower, self.rng.randint(0, len(lower)))
        if victims and nodes_worth_preempting(self.ledger, pod, {"shared": victims}, self.now):
            self.update(pod := replace(pod, nominated_node="shared"))
            for key in victims:
                self.remove(key)
            self.settle()
            assert Check(self.ledger, pod, self.now).passes("shared"), "evicted for nothing"
            self.seen["preemptions"] += 1
        else:
            self.seen["vetoes"] += bool(victims)

    def stranded(self):
        """Return the pods that pass the check and are still parked once retries have had their time."""
        for _ in range(LONGEST_QUEUE):
            self.settle()
            self.retry()
        checks = {key: Check(self.ledger, self.queue[key], self.now) for key in self.parked}
        return [key for key, check in checks.items() if any(check.passing(self.machines))]
