"""The property test's world, in which pinned pods and replica pods meet on shared cards."""

from dataclasses import replace

from cluster.request import GpuRequest
from tests.extender.scheduled_world import ScheduledWorld


class PinningWorld(ScheduledWorld):
    def new_pod(self, node):
        pod = super().new_pod(node)
        if pod.request.gpus.pinned or (node == "shared" and self.rng.random() < 0.6):
            gpus = GpuRequest(pinned_cards=self.rng.choice([1, 1, 1, 2]))
            return replace(pod, request=replace(pod.request, gpus=gpus))
        return pod

    def check(self):
        super().check()
        for pod in self.pods.values():
            assert len(set(pod.cards)) == pod.request.gpus.pinned_cards
        shared = self.machines["shared"]
        for card, replicas in shared.in_use().items():
            assert replicas + sum(bool(pod.cards) for pod in self.on(card)) <= shared.replicas
