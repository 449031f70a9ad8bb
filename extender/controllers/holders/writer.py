"""Creates and deletes holder pods, which keep the device plugin from giving a pinned card away."""

import asyncio
import logging

from cluster import names
from cluster.api import ApiError
from cluster.dra import ResourceClaim, claim_for_card
from cluster.objects import Json, Node, Pod
from cluster.settings import Settings
from extender import metrics
from extender.controllers.base import Context, Controller
from extender.controllers.holders.planner import HolderPlanner
from extender.controllers.own_pods import chart_owner, own_pod, owned_by
from extender.ledger.pod import PodInfo

log = logging.getLogger(__name__)

_DELETE_AGAIN_SECONDS = 10


def manifest(holder: PodInfo, owner: Json, settings: Settings) -> Json:
    # It requests nothing but the card, because the scheduler hasn't left room for it.
    limits = {"cpu": "100m", "memory": "64Mi"} | ({} if holder.claims else {names.GPU: "1"})
    pod = own_pod(
        holder.name, "holder", {"requests": {"cpu": "0", "memory": "0"}, "limits": limits}, settings
    )
    pod["spec"] |= {
        "priorityClassName": settings.holder.priority_class_name,
        "tolerations": [{"operator": "Exists"}],
    }
    if holder.claims:  # only kube-scheduler allocates a claim, and so settles a race with another
        on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [holder.node]}]}
        pod["metadata"]["annotations"] = {names.HOLDS: f"{holder.node}/{holder.claims}"}
        pod["spec"] |= {
            "schedulerName": settings.scheduler_name,
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}
                }
            },
            "resourceClaims": [{"name": "card", "resourceClaimName": holder.name}],
        }
    else:
        pod["spec"]["nodeName"] = holder.node
    return owned_by(pod, owner)


class HolderWriter(Controller):
    seconds = 0.25

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._planner = HolderPlanner(self.ledger)
        self._deleted: dict[str, float] = {}  # when each holder that is still there was last deleted

    async def create(self, holder: PodInfo) -> None:
        """Create a holder that the ledger has reserved. Raises ApiError."""
        created = None
        try:
            created = await self._post(manifest(holder, await self._owner(holder.node), self.settings))
            if holder.claims:
                owner = {"kind": "Pod", "name": holder.name, "uid": created["metadata"]["uid"]}
                claim = owned_by(claim_for_card(holder.name, holder.claims), owner)
                await self.context.write("POST", ResourceClaim.path(namespace=self.settings.namespace), claim)
        except ApiError as error:
            if error.refused and not created:
                self.ledger.release(holder.key, holder.node)
            else:
                self.ledger.retire(holder.name)  # it may exist, or come to
            self._failed(holder.node, f"Can't create a holder pod: {error}")
            raise

    async def review(self) -> None:
        now = self.ledger.now()
        for name, pod in self.context.mirror.dead_holders.items():
            if name not in self._deleted:
                self._failed(
                    pod.spec.node_name, f"Holder pod {name} failed: {pod.status.reason} {pod.status.message}"
                )
        plan = self._planner.review()
        unwanted = {*self.context.mirror.dead_holders, *(holder.name for holder in plan.delete)}
        self._deleted = {name: self._deleted[name] for name in unwanted & self._deleted.keys()}
        due = [name for name in unwanted if now - self._deleted.get(name, 0) >= _DELETE_AGAIN_SECONDS]
        self._deleted |= dict.fromkeys(due, now)

        writes = [*map(self.create, plan.start), *map(self._delete, due)]
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(outcome, ApiError):
                log.warning("creating or deleting a holder pod: %s", outcome)
            elif outcome is not None:
                raise outcome

    async def _post(self, pod: Json) -> Json:
        try:
            return await self.context.write("POST", Pod.path(namespace=self.settings.namespace), pod)
        except ApiError as error:
            # The API server gives a missing class no cause of its own, so only its message tells.
            if "no PriorityClass" not in str(error) or not pod["spec"].pop("priorityClassName", None):
                raise
            log.warning("creating a holder that other schedulers can preempt: %s", error)
            return await self._post(pod)

    async def _delete(self, name: str) -> None:
        await self.context.write("DELETE", Pod.path(name, namespace=self.settings.namespace))

    async def _owner(self, node: str) -> Json:
        """Return a holder's owner: the chart's ConfigMap, which an uninstall deletes, or else the node."""
        if owner := await chart_owner(self.context.api, self.settings):
            return owner
        if host := await self.context.api.get(Node, node):
            return {"kind": "Node", "name": node, "uid": host.metadata.uid}
        raise ApiError(404, f"node {node} is gone")

    def _failed(self, node: str, message: str) -> None:
        metrics.HOLDER_FAILURES.inc()
        self._planner.failed(node)
        if self.context.leadership.active:
            self.context.events.node(node, "HolderFailed", message.strip(), warning=True)
