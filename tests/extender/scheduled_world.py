"""The property test's world with a scheduler in it: a queue, the verbs, retries and preemption."""

from dataclasses import replace

from extender.placement.answers import Assignment, Refusal
from extender.placement.reasons import Reason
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
        self.waiters, self.engine = self.sim.waiters, self.sim.engine
        for pod in self.queue.values():
            self.ledger.put_pod(replace(pod, unschedulable=pod.key in self.parked))
        self.ledger.refresh()
        self.waiters.adopt()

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
        nodes = list(self.machines)
        passed, refused = self.sim.filter(pod, nodes)
        answers = {node: self.engine.assign(pod, node, passed=True) for node in nodes}
        assert refused == {n: each.reason for n, each in answers.items() if isinstance(each, Refusal)}, (
            "the cache disagrees"
        )
        self.seen["kept"] += Reason.KEPT in refused.values()
        if passed:
            scores = self.engine.scores(pod, passed, is_real=True)
            self.chosen.append((pod, max(passed, key=scores.get)))
        else:
            self.parked.add(pod.key)

    def bind(self):
        if not self.chosen:
            return
        pod, node = self.chosen.pop(self.rng.randrange(len(self.chosen)))
        if pod.key in self.queue and isinstance(booking := self.sim.book(pod, node), Assignment):
            self.binds += booking.pods
            del self.queue[pod.key]

    def retry(self):
        for node, waiters in self.waiters.round():
            for waiter in waiters:
                assert waiter.pod.key in self.parked, "retried twice for one refusal"
                assert self.engine.fits(waiter.pod, node, passed=True), "retried for nothing"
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
        if victims and nodes_worth_preempting(self.engine, pod, {"shared": victims}):
            self.update(pod := replace(pod, nominated_node="shared"))
            for key in victims:
                self.remove(key)
            self.settle()
            assert self.engine.fits(pod, "shared", passed=True), "evicted for nothing"
            self.seen["preemptions"] += 1
        else:
            self.seen["vetoes"] += bool(victims)

    def stranded(self):
        """Return the pods that pass the check and are still parked once retries have had their time."""
        for _ in range(LONGEST_QUEUE):
            self.settle()
            self.retry()
        return [key for key in self.parked if any(self.engine.fitting(self.queue[key], self.machines))]
