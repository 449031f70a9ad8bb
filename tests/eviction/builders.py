"""A ledger with a `Queue`, and the evictor's steps without its I/O."""

from dataclasses import replace

from cluster.names import PLUGIN_GPU
from cluster.settings import Settings
from extender.placement.reasons import Reason
from extender.queue.queue import Queue
from extender.queue.room.disruption_budgets import DisruptionBudget
from extender.queue.room.plan import finish
from tests.extender.builders import PREDICTED, SimCluster, at, device, gpu_pod, use

GI = 1000  # cards have 20 of these


def pod(name, size=None, *, priority=0, gpus=1, age=0, traits=None, namespace="default", **more):
    """Return a pod of `size` thousand MiB. It is unschedulable unless it has a node."""
    info = gpu_pod(name, gpus, **({"memory": f"{round(size * GI)}Mi"} if size else {}), **more)
    return replace(
        info,
        namespace=namespace,
        priority=priority,
        started=info.started - age,
        unschedulable=not info.node,
        traits=replace(info.traits, **{"finite": False} | (traits or {})),
    )


def budget(allowed, name="budget", **labels):
    return DisruptionBudget.model_validate(
        {
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"selector": {"matchLabels": labels}},
            "status": {"disruptionsAllowed": allowed},
        }
    )


class Site(SimCluster):
    """Nodes whose reports follow their pods. With `pinned`, pods are pinned through the agent's plugin."""

    def __init__(self, *, pinned=False, placement=None, **evictions):
        evictions = {"preempt": False, "over_size": False} | evictions  # each test turns on what it is about
        super().__init__(Settings(evictions=evictions, placement=PREDICTED | (placement or {})))
        self.resource = {"resource": PLUGIN_GPU} if pinned else {}
        self.cards, self.replicas, self.lines = {}, {}, {}

    def add(self, node="n", cards="A", replicas=8, **more):
        self.cards[node], self.replicas[node] = cards, replicas
        self.node(*self.devices(node), name=node, **more)
        return self

    def devices(self, node):
        return [
            device(
                card, *(line for on, line in self.lines.values() if on == card), replicas=self.replicas[node]
            )
            for card in self.cards[node]
        ]

    def start(self, name, size=None, *, on="A", used=0, idle=None, **more):
        """Run a pod on a card. It uses `used` thousand MiB, and has been idle for `idle` seconds."""
        node = next(node for node, cards in self.cards.items() if on in cards)
        info = pod(name, size, node=node, **({"card": on} | self.resource if self.resource else {}) | more)
        self.ledger.put_pod(info)
        idle_since = None if idle is None else at(self.now - idle)
        replicas = int(not info.request.gpus.pinned)
        self.lines[name] = on, use(name, round(used * GI), replicas=replicas, idle_since=idle_since)
        self.report(*self.devices(node), name=node)

    def end(self, *names, reported=True):
        for name in names:
            self.ledger.drop_pod(name)
            del self.lines[name]
        if reported:
            self.report_all()

    def report_all(self):
        for node in self.cards:
            self.report(*self.devices(node), name=node)

    def wait(self, name, size=None, **more):
        self.ledger.put_pod(info := pod(name, size, **self.resource | more))
        return info

    def why_not(self, size, node="n", **more):
        return self.refusal(pod("probe", size, **self.resource | more), node)

    def is_kept_from(self, size, node="n", **more):
        return self.why_not(size, node, **more) is Reason.KEPT_IN_LINE

    def review(self, after=3):
        """Let some seconds pass with fresh reports, and return the plans that are due."""
        self.now += after
        self.report_all()
        return finish(self.queue.review())

    def evict(self, after=3):
        """Carry out the plans that are due, and return the victims' names. They start to terminate."""
        evicted = []
        for due in self.review(after):
            if plan := self.queue.commit(due):
                for victim in plan.victims:
                    self.queue.pace.note_eviction(plan, victim, self.now)
                    self.ledger.put_pod(replace(victim, leaving=True))
                    evicted.append(victim.name)
        return sorted(evicted)

    def rooms(self):
        return {uid: (room.node, "".join(room.cards)) for uid, room in self.ledger.kept.rooms.items()}

    def fail_over(self):
        """Store the kept rooms on their pods, and forget all else that the leader knew."""
        ledger = self.ledger
        for uid, room in ledger.kept.unstored().items():
            stored = room and type(room).parse(room.annotation)
            ledger.put_pod(replace(ledger.pending[uid], kept_room=stored))
        ledger.kept.forget_decisions()
        self.queue = Queue(self.engine)
