"""Creates and deletes placeholder pods."""

import math

from cluster import names
from cluster.objects import Pod
from extender import metrics
from extender.controllers.autoscale.manifests import placeholders
from extender.controllers.autoscale.node_marks import patch_node
from extender.controllers.autoscale.planner import Pause, PlaceholderPlanner, Plan
from extender.controllers.base import Context, Controller
from extender.controllers.own_pods import chart_owner, owned_by


class PlaceholderWriter(Controller):
    seconds, seconds_after_error = 1, 10

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._mode = self.settings.autoscaler.placeholders
        self._planner = PlaceholderPlanner(context.engine, context.queue.waiters)
        self._told: set[str] = set()  # the UIDs of the pods that have an Event about their placeholder
        self.ledger.observers.append(self._node_changed)
        metrics.PLACEHOLDERS.set_function(lambda: len(self._watched()))

    async def take_over(self) -> None:
        self._planner = PlaceholderPlanner(self.context.engine, self.context.queue.waiters)

    async def review(self) -> None:
        with metrics.PLACEHOLDER_FAILURES.count_exceptions():
            with self.planning():  # with none wanted, those left from before must still go
                plan = Plan([], []) if self._mode == "none" else self._planner.review()
            await self._apply(plan)

    def _node_changed(self, node: str) -> None:
        """Review at once if a pod with a placeholder has got a place, before the autoscaler looks again."""
        if self._told and any(pod.uid in self._told for pod in self.ledger.pods(node)):
            self.wake.set()

    async def _apply(self, plan: Plan) -> None:
        """Delete first, and create last: in any other order the autoscaler could see a node too many."""
        for pause in plan.pauses:
            self._tell_of_pause(pause)
        wanted, namespace = placeholders(plan, self.ledger), self.settings.namespace
        hosts = (self.ledger.states[name].host for name in plan.excluded if wanted)
        unlabelled = [host.name for host in hosts if names.TRIED_LABEL not in host.node.metadata.labels]
        self._told &= {pod.uid for wish in plan.wishes for pod in wish.pods}
        present = self._watched()
        if present != wanted.keys():  # the watch may be behind, and the bound on their number must hold
            listed = await self.context.api.list(
                Pod, namespace=namespace, params={"labelSelector": names.PLACEHOLDER_LABEL}
            )
            present = {pod.metadata.name for pod in listed}
        for name in present - wanted.keys():
            await self.context.write("DELETE", Pod.path(name, namespace=namespace))
        for name in unlabelled if self._mode == "karpenter" else ():
            await patch_node(self.context, name, {"labels": {names.TRIED_LABEL: "true"}})
        for name, (manifest, wish) in wanted.items():
            if name not in present:
                owner = await chart_owner(self.context.api, self.settings)
                await self.context.write("POST", Pod.path(namespace=namespace), owned_by(manifest, owner))
            for pod in (each for each in wish.pods if each.uid not in self._told):
                self._told.add(pod.uid)
                message = f"No node has room, so a placeholder in {namespace} asks {self._mode} for one."
                self.context.tell(pod, "GpuNodeRequested", message)

    def _watched(self) -> set[str]:
        return {pod.name for pod in self.ledger.pending.values() if pod.is_placeholder}

    def _tell_of_pause(self, pause: Pause) -> None:
        waited = math.ceil(self.settings.autoscaler.timeout_seconds / 60)
        cause = (
            f"The new node {pause.useless_node} took no waiting pod"
            if pause.useless_node
            else f"No new node came in {waited} min"
        )
        message = f"{cause}, so gpupack asks for no other for {pause.seconds / 60:g} min."
        for pod in pause.pods:
            self.context.tell(pod, "GpuNodeRequestPaused", message, warning=True)
