"""A small, hostile cluster for the property test: the real ledger, engine and holder planner, with no I/O.

Everything that can be late or out of order is: the pod watch, reports, binds, and the kubelet's admission.
The world keeps the truth, and `check` compares it with the promises.
"""

from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import ClassVar

from cluster.gpunode import GpuNodeStatus
from cluster.names import GPU
from cluster.settings import Placement, Settings
from extender.controllers.holders.planner import HolderPlanner
from extender.ledger.dump import dump
from extender.ledger.pod import PodInfo
from extender.placement.answers import Assignment, Refusal
from extender.placement.reasons import Reason
from lab.plugin import candidates, choose
from tests.extender.builders import NOW, SimCluster, at, device, gpu_pod, pinned, use

MEMORY = 1000
PROBE = gpu_pod("probe", memory="1Mi")


@dataclass
class Machine:
    cards: list[str]
    replicas: int
    given: dict[str, list[str]] = field(default_factory=dict)  # by pod: the card of each replica
    snapshots: deque = field(default_factory=deque)  # taken, but not yet stored
    stored: GpuNodeStatus | None = None

    def in_use(self, without=()):
        held = Counter(card for key, cards in self.given.items() if key not in without for card in cards)
        return {card: held[card] for card in self.cards}


class World:
    PACE: ClassVar = {
        "arrive": 16,
        "write_bind": 20,
        "fail_bind": 1,
        "admit": 16,
        "deliver": 14,
        "sample": 5,
        "store": 5,
        "lose_report": 1,
        "terminate": 3,
        "vanish": 5,
        "lose_holder": 8,
        "tend": 5,
        "restart": 0.3,
    }

    def __init__(self, rng, *, races=False):
        """With `races`, pods also vanish unannounced between a bind's check and the kubelet's choice."""
        self.rng, self.races, self.now = rng, races, NOW
        self.rule = rng.choice(["distributed", "packed"])
        self.settings = Settings(placement=Placement(allocation_policy=self.rule))
        shapes = {"shared": (rng.randint(2, 4), rng.randint(2, 6)), "whole": (rng.randint(1, 4), 1)}
        self.machines = {
            name: Machine([f"{name}-{n}" for n in range(cards)], replicas)
            for name, (cards, replicas) in shapes.items()
        }
        self.pods: dict[str, PodInfo] = {}  # bound, as the API server has them
        self.events: deque = deque()  # what the pod watch has yet to deliver
        self.binds: list[PodInfo] = []  # reserved, and not yet written
        self.seen = Counter()
        self.pace = [
            usual * rng.choice([0.3, 1, 3]) for usual in self.PACE.values()
        ]  # each world is slow at something
        self.restart()
        for _ in range(2):
            self.settle()

    def step(self):
        self.now += 0.2
        self.sim.now = self.now
        getattr(self, self.rng.choices(list(self.PACE), self.pace)[0])()

    # The extender.

    def restart(self):
        self.sim = SimCluster(self.settings)
        self.sim.now, self.ledger = self.now, self.sim.ledger
        self.binds.clear()
        self.events.clear()
        self.fill(self.sim)
        self.planner = HolderPlanner(self.ledger)

    def fill(self, sim):
        for name, machine in self.machines.items():
            sim.node(name=name, offers={GPU: len(machine.cards) * machine.replicas})
            if machine.stored:
                sim.ledger.put_report(name, machine.stored)
        for pod in self.pods.values():
            sim.ledger.put_pod(pod)
        sim.ledger.mark_unreported_uncertain()
        sim.ledger.refresh()

    def arrive(self):
        node = self.rng.choice(list(self.machines))
        if isinstance(booking := self.sim.book(self.new_pod(node), node), Assignment):
            self.binds += booking.pods

    def new_pod(self, node):
        rng = self.rng
        self.seen["arrivals"] += 1
        name, size = f"pod-{self.seen['arrivals']}", rng.choice([50, 100, 200, 300, 450, 600, 900])
        if node == "whole" and rng.random() < 0.75:
            pod = pinned(name, size / MEMORY)
        elif rng.random() < 0.15:
            pod = gpu_pod(name)
        elif rng.random() < 0.5:  # the largest that the ledger allows, so that any slack in its rules shows
            larger_first = (gpu_pod(name, memory=f"{mib}Mi") for mib in (950, 700, 450, 200))
            pod = next(
                (p for p in larger_first if not self.sim.refusal(p, node)), gpu_pod(name, memory="10Mi")
            )
        else:
            pod = gpu_pod(name, rng.choice([1, 1, 1, 2]), memory=f"{size}Mi")
        return pod

    def write_bind(self):
        if not self.binds:
            return
        pod = self.binds.pop(self.rng.randrange(len(self.binds)))
        if pod.awaited_holders:
            outcome = self.sim.engine.confirm(pod)
            if outcome is None:
                self.binds.append(pod)
                return
            if isinstance(outcome, Reason):
                self.ledger.release(pod.key, pod.node)
                return
            pod = outcome
        self.seen["holders" if pod.is_holder else "pinned" if pod.cards else "replicas"] += 1
        self.put(replace(pod, uid=pod.name))

    def fail_bind(self):
        if self.binds:
            pod = self.binds.pop(self.rng.randrange(len(self.binds)))
            self.ledger.release(pod.key, pod.node)
            if pod.is_holder:
                self.planner.failed(pod.node)

    def tend(self):
        plan = self.planner.review()
        self.binds += plan.start
        self.seen["recoveries"] += bool(plan.start)
        for holder in plan.delete:
            if holder.key in self.pods:
                self.remove(holder.key)

    def deliver(self):
        if self.events:
            key, pod = self.events.popleft()
            self.ledger.put_pod(pod) if pod else self.ledger.drop_pod(key)

    # The API server, the kubelet and the plugin.

    def put(self, pod):
        self.pods[pod.key] = pod
        self.events.append((pod.key, pod))

    def remove(self, key):
        self.machines[self.pods.pop(key).node].given.pop(key, None)
        self.events.append((key, None))

    def unadmitted(self):
        return [pod for key, pod in self.pods.items() if key not in self.machines[pod.node].given]

    def admit(self):
        if not (waiting := self.unadmitted()):
            return
        pod = self.rng.choice(waiting)
        machine = self.machines[pod.node]
        wanted = sum(wanted.count for wanted in pod.request.gpus.resources)
        cards = choose(machine.in_use(), machine.replicas, wanted, self.rule, self.rng)
        assert cards is not None, f"the kubelet refused {pod.name}"
        machine.given[pod.key] = cards

    def surprise(self, change, among=lambda pod: True):
        """Changes a pod that the ledger took for settled. Only with `races` can that upset a booking."""
        on_the_way = {pod.node for pod in (*self.binds, *self.unadmitted())}
        settled = [
            p
            for p in self.pods.values()
            if self.races or not p.request.gpus.resources or p.node not in on_the_way
        ]
        if settled := list(filter(among, settled)):
            change(self.rng.choice(settled))
            while self.events and not self.races:
                self.deliver()

    def terminate(self):
        self.surprise(lambda pod: self.put(replace(pod, leaving=True)))

    def vanish(self):
        if (leaving := [key for key, pod in self.pods.items() if pod.leaving]) and self.rng.random() < 0.5:
            self.remove(self.rng.choice(leaving))
        else:
            self.surprise(lambda pod: self.remove(pod.key))

    def lose_holder(self):
        needed = {pod.key for each in self.pods.values() for card in each.cards for pod in self.on(card)}
        self.surprise(lambda pod: self.remove(pod.key), among=lambda pod: pod.is_holder and pod.key in needed)

    def stampede(self):
        """The worst race: as a large pod is bound, the cards that it can't get lose their small pods."""
        self.settle()
        larger_first = (gpu_pod(f"late-{self.now}", memory=f"{mib}Mi") for mib in (950, 700, 450))
        bookings = (self.sim.book(pod, "shared") for pod in larger_first)
        if booking := next((each for each in bookings if isinstance(each, Assignment)), None):
            self.put(booking.pod)
            for card in self.machines["shared"].cards:
                if card not in [each.uuid for each in booking.cards]:
                    for pod in sorted(self.on(card), key=self.size)[:-1]:
                        self.remove(pod.key)
            self.settle()

    # The agent.

    def sample(self, name=None):
        machine = self.machines[name or self.rng.choice(list(self.machines))]

        def line(pod, card):
            listed = use(pod.name, self.size(pod) // 2, replicas=machine.given[pod.key].count(card))
            return listed.model_copy(update={"namespace": pod.namespace})

        devices = [
            device(
                card, *(line(pod, card) for pod in self.on(card)), memory=MEMORY, replicas=machine.replicas
            )
            for card in machine.cards
        ]
        machine.snapshots.append(GpuNodeStatus(observed_at=at(self.now), devices=devices))

    def store(self, name=None):
        name = name or self.rng.choice(list(self.machines))
        if (machine := self.machines[name]).snapshots:
            machine.stored = machine.snapshots.popleft()
            self.ledger.put_report(name, machine.stored)

    def lose_report(self):
        self.rng.choice(list(self.machines.values())).snapshots.clear()

    # The truth.

    def on(self, card):
        given = self.machines[card.rpartition("-")[0]].given
        return [pod for key, pod in self.pods.items() if key in given and card in (*pod.cards, *given[key])]

    def size(self, pod):
        return pod.request.policy.size_on(MEMORY) or 0

    def overbooked(self):
        cards = (card for machine in self.machines.values() for card in machine.cards)
        return {card for card in cards if sum(map(self.size, self.on(card))) > MEMORY}

    def check(self):
        assert not self.overbooked()
        self.check_the_offer()
        for card in self.machines["whole"].cards:
            kinds = {bool(pod.cards) for pod in self.on(card) if not pod.is_holder}
            assert len(kinds) < 2, f"{card} is both pinned and given to a whole-card pod"

    def check_the_offer(self):
        """Sharper than waiting for an accident: the room on offer must be there, whichever card it is."""
        offer = self.sim.assign(PROBE, "shared")
        if isinstance(offer, Refusal) or any(pod.node == "shared" for pod in self.unadmitted()):
            return
        machine = self.machines["shared"]
        for gone in ((), *([key] for key, pod in self.pods.items() if pod.leaving)):
            for card in candidates(machine.in_use(without=gone), machine.replicas, self.rule):
                declared = sum(self.size(pod) for pod in self.on(card) if pod.key not in gone)
                assert offer.spare + self.size(PROBE) <= MEMORY - declared

    def settle(self):
        """One round in which nothing new happens, and all that is late arrives."""
        self.now += 6
        self.sim.now = self.now
        self.tend()
        for _ in range(4 * len(self.binds)):
            self.write_bind()
        while self.unadmitted():
            self.admit()
        while self.events:
            self.deliver()
        for name, machine in self.machines.items():
            machine.snapshots.clear()
            self.sample(name)
            self.store(name)
        self.ledger.refresh()

    def rebuilt(self):
        self.fill(sim := SimCluster(self.settings))
        return dump(sim.ledger)
