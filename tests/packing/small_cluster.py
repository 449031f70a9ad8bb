"""A few nodes, a real ledger and engine, and pods that are placed as the scheduler would place them."""

from dataclasses import replace

from cluster.names import GPU
from cluster.settings import Placement, Settings
from extender.ledger.host import Host
from lab.plugin import candidates
from tests.extender.builders import SimCluster, device, use


def needing(pod, cpu=0, ram_gib=0):
    return replace(pod, request=replace(pod.request, cpu=1000 * cpu, ram_mib=1024 * ram_gib))


class SmallCluster(SimCluster):
    """Cards have 20,000 MiB unless told otherwise, and a placed pod is reported at once."""

    def __init__(self, rule="distributed"):
        super().__init__(Settings(placement=Placement(allocation_policy=rule)))
        self.devices = {}

    def add(self, *names, cards=1, cpu=0, ram=0, prefer_no_schedule=False, **card):
        for name in names:
            self.devices[name] = [device(f"{name}{number}", **card) for number in range(cards)]
            self.node(*self.devices[name], name=name)
            offers = self.state(name).host.offers
            self.ledger.put_host(
                Host(name, offers, 1000 * cpu, 1024 * ram, prefer_no_schedule=prefer_no_schedule, pins=True)
            )
        return self

    def change(self, node, card=0, **fields):
        self.devices[node][card] = self.devices[node][card].model_copy(update=fields)
        self.report(*self.devices[node], name=node)

    def learn(self, pods):
        for pod in pods:
            self.engine.ranker.demand.record(pod)
        self.engine.ranker.learn()

    def ranking(self, pod):
        self.engine.bind_ended(pod.key)
        return [each.node for each in self.engine.assignments(pod, self.devices, passed=True)]

    def scores(self, pod):
        return self.engine.scores(pod, list(self.devices))

    def place(self, pod, node=None, **reading):
        """Returns the node, which is the best one unless it is given."""
        self.learn([pod])
        node = node or self.ranking(pod)[0]
        booking = self.book(pod, node)
        for holder in booking.new_holders:
            self._hand_out(holder)
        if pod.request.gpus.pinned:
            self.ledger.put_pod(
                self.engine.confirm(booking.pod) if booking.pod.awaited_holders else booking.pod
            )
        else:
            self._hand_out(booking.pod, **reading)
        return node

    def held(self):
        return sum(bool(card.holder) for node in self.devices for card in self.state(node).cards)

    def _hand_out(self, pod, used=0, utilization=0):
        self.ledger.put_pod(pod)
        cards, rule = self.devices[pod.node], self.ledger.settings.placement.allocation_policy
        for _ in range(sum(wanted.count for wanted in pod.request.gpus.resources if wanted.resource == GPU)):
            number = candidates(dict(enumerate(len(c.pods) for c in cards)), cards[0].replicas, rule)[0]
            card = cards[number]
            self.change(
                pod.node,
                number,
                pods=[*card.pods, use(pod.name, used, utilization=utilization)],
                used_mib=card.used_mib + used,
                utilization=None if card.utilization is None else min(card.utilization + utilization, 100),
            )
