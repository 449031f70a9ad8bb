"""Creates and deletes placeholder pods, and marks nodes for the autoscaler."""

import asyncio
import contextlib
import logging
import math
import time
from http import HTTPStatus
from typing import NoReturn

from cluster import names
from cluster.api import Api, ApiError
from cluster.events import Recorder
from cluster.objects import Json, Node, Pod
from cluster.serve import together
from cluster.watch import Store
from extender import metrics
from extender.controllers.autoscale.manifests import placeholders
from extender.controllers.autoscale.planner import Pause, PlaceholderPlanner, Plan
from extender.controllers.autoscale.scale_down import is_needed
from extender.controllers.own_pods import chart_owner, owned_by
from extender.interfaces import Clock, Leader, Offered, Watches
from extender.ledger.expected import Why
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.rules.cache import FitCache

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 1
_AFTER_ERROR_SECONDS = 10
_SCALE_DOWN_SECONDS = 3  # between two passes over the nodes
_REST = 9  # seconds of rest for each second of planning, so that it takes at most a tenth of a core
_REST_WHILE_BINDING = 99  # a hundredth

_NO_SCALE_DOWN = {
    "cluster-autoscaler": "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter": names.DO_NOT_DISRUPT,
}


class AutoscaleWriter:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        cache: FitCache,
        offered: Offered,
        mirror: Watches,
        leadership: Leader,
        events: Recorder,
        clock: Clock = time.time,
    ) -> None:
        self._api, self._ledger, self._cache, self._offered = api, ledger, cache, offered
        self._mirror, self._leadership, self._events, self._clock = mirror, leadership, events, clock
        self._settings, self._mode = ledger.settings, ledger.settings.autoscaler.placeholders
        self._nodes = Store(api, Node)  # for their annotations, which the ledger doesn't keep
        self._told: set[str] = set()  # the UIDs of the pods that have an Event about their placeholder
        self._review_now = asyncio.Event()
        ledger.observers.append(self._node_changed)
        metrics.PLACEHOLDERS.set_function(lambda: len(self._watched()))

    async def run(self) -> None:
        await self._mirror.synced.wait()
        if self._mode == "none":  # those left from before must still go
            await self._keep_placeholders()
        await together(self._keep_placeholders(), self._nodes.run(), self._keep_needed_nodes())

    async def _keep_placeholders(self) -> NoReturn:
        planner = None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REVIEW_SECONDS):
                    await self._review_now.wait()
            self._review_now.clear()
            if not self._leadership.active:
                planner = None
                continue
            planner = planner or PlaceholderPlanner(self._ledger, self._cache, self._offered)
            try:
                started = time.thread_time()
                plan = Plan([], []) if self._mode == "none" else planner.review(self._clock())
                spent = time.thread_time() - started
                await self._apply(plan)
                await asyncio.sleep(_REST * spent)
            except Exception as error:  # placing pods matters more than asking for nodes
                log.warning("keeping placeholders: %s", error, exc_info=not isinstance(error, ApiError))
                metrics.PLACEHOLDER_FAILURES.inc()
                await asyncio.sleep(_AFTER_ERROR_SECONDS)

    def _node_changed(self, node: str) -> None:
        """Review at once if a pod with a placeholder has got a place, before the autoscaler looks again."""
        if self._told and any(pod.uid in self._told for pod in self._ledger.pods(node)):
            self._review_now.set()

    async def _apply(self, plan: Plan) -> None:
        """Delete first, and create last: in any other order the autoscaler could see a node too many."""
        for pause in plan.pauses:
            self._tell_of_pause(pause)
        wanted, namespace = placeholders(plan, self._ledger), self._settings.namespace
        hosts = (self._ledger.states[name].host for name in plan.excluded if wanted)
        unlabelled = [host.name for host in hosts if names.TRIED_LABEL not in host.node.metadata.labels]
        self._told &= {pod.uid for wish in plan.wishes for pod in wish.pods}
        present = self._watched()
        if present != wanted.keys():  # the watch may be behind, and the bound on their number must hold
            listed = await self._api.list(
                Pod, namespace=namespace, params={"labelSelector": names.PLACEHOLDER_LABEL}
            )
            present = {pod.metadata.name for pod in listed}
        for name in present - wanted.keys():
            await self._write("DELETE", Pod.path(name, namespace=namespace))
        for name in unlabelled if self._mode == "karpenter" else ():
            await self._patch_node(name, {"labels": {names.TRIED_LABEL: "true"}})
        for name, (manifest, wish) in wanted.items():
            if name not in present:
                owner = await chart_owner(self._api, self._settings)
                await self._write("POST", Pod.path(namespace=namespace), owned_by(manifest, owner))
            for pod in (each for each in wish.pods if each.uid not in self._told):
                self._told.add(pod.uid)
                message = f"No node has room, so a placeholder in {namespace} asks {self._mode} for one."
                self._tell(pod, "GpuNodeRequested", message)

    async def _keep_needed_nodes(self) -> NoReturn:
        await self._nodes.synced.wait()
        while True:
            for name in list(self._nodes.items):
                if self._leadership.active and (node := self._nodes.items.get(name)):
                    try:
                        await self._review_node(node)
                    except Exception as error:  # as above
                        log.warning(
                            "marking node %s: %s", name, error, exc_info=not isinstance(error, ApiError)
                        )
            await asyncio.sleep(_SCALE_DOWN_SECONDS)

    async def _review_node(self, node: Node) -> None:
        """Set or remove the autoscaler's annotation, unless someone else has set it."""
        name, annotations, key = node.metadata.name, node.metadata.annotations, _NO_SCALE_DOWN[self._mode]
        is_ours = names.NEEDED in annotations
        if not is_ours and (key in annotations or not self._ledger.pods(name)):
            return
        started = time.thread_time()
        value = "true" if is_needed(self._ledger, self._cache, name, self._clock()) else None
        spent = time.thread_time() - started
        if annotations.get(key) != value or is_ours != bool(value):
            await self._patch_node(name, {"annotations": {key: value, names.NEEDED: value}})
        is_binding = self._ledger.expected.of(Why.CHOSEN) or any(self._ledger.reservations())
        await asyncio.sleep((_REST_WHILE_BINDING if is_binding else _REST) * spent)

    async def _patch_node(self, name: str, metadata: Json) -> None:
        await self._write("PATCH", Node.path(name), {"metadata": metadata})

    async def _write(self, method: str, path: str, body: Json | None = None) -> None:
        """Send a write, if this extender leads. It is no error if the object is gone."""
        if not self._leadership.active:
            raise ApiError(HTTPStatus.CONFLICT, "this extender has lost the Lease")
        try:
            await (
                self._api.patch(path, body) if method == "PATCH" else self._api.request(method, path, body)
            )
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND or method == "POST":
                raise

    def _watched(self) -> set[str]:
        return {pod.name for pod in self._ledger.pending.values() if pod.is_placeholder}

    def _tell_of_pause(self, pause: Pause) -> None:
        waited = math.ceil(self._settings.autoscaler.timeout_seconds / 60)
        cause = (
            f"The new node {pause.useless_node} took no waiting pod"
            if pause.useless_node
            else f"No new node came in {waited} min"
        )
        message = f"{cause}, so gpupack asks for no other for {pause.seconds / 60:g} min."
        for pod in pause.pods:
            self._tell(pod, "GpuNodeRequestPaused", message, warning=True)

    def _tell(self, pod: PodInfo, reason: str, message: str, *, warning: bool = False) -> None:
        self._events.pod(pod.namespace, pod.name, pod.uid, reason, message, warning=warning)
