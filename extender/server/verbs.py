"""Decodes the scheduler's four calls, and encodes the answers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cluster.errors import GpupackError
from cluster.names import DEFAULT_SCHEDULER
from cluster.objects import Json, Pod
from cluster.serve import json_response, read_model
from extender import metrics
from extender.controllers.retry import Retrier
from extender.interfaces import Clock
from extender.ledger.expected import Why
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.placement.reasons import Reason
from extender.placement.score.placer import Placer
from extender.server import wire
from extender.server.binder import Binder, NoLongerFitsError
from extender.server.choice import Attempt, NodeChooser
from extender.server.preemption import Preemption
from extender.watches.mirror import Mirror

log = logging.getLogger(__name__)

E = TypeVar("E", bound=wire.Envelope)

# A pod is at most 3 MiB, and 10,000 node names are less than one. Whole nodes, which a scheduler sends
# unless `nodeCacheCapable` is set, are some 10 KiB each.
_LARGEST_BODY = 16 * 2**20
_LARGEST_BIND = 64 * 2**10


class Verbs:
    def __init__(
        self,
        ledger: Ledger,
        placer: Placer,
        mirror: Mirror,
        binder: Binder,
        retrier: Retrier,
        preemption: Preemption,
        clock: Clock = time.time,
        on_refusal: Callable[[PodInfo, dict[str, Reason]], None] = lambda pod, reasons: None,
    ) -> None:
        self._on_refusal = on_refusal
        self._ledger, self._mirror, self._clock = ledger, mirror, clock
        self._chooser, self._waiters = NodeChooser(ledger, placer, retrier.waiters), retrier.waiters
        self._binder, self._preemption = binder, preemption

    def routes(self) -> list[Route]:
        return [
            _route("filter", wire.Candidates, self.filter, _LARGEST_BODY),
            _route("prioritize", wire.Candidates, self.prioritize, _LARGEST_BODY),
            _route("bind", wire.Bind, self.bind, _LARGEST_BIND),
            _route("preempt", wire.Preempt, self.preempt, _LARGEST_BODY),
        ]

    async def filter(self, call: wire.Candidates) -> Json:
        attempt, passed = self._attempt(call), call.names
        refused: dict[str, Reason] = {}
        if attempt.pod.is_placeholder:  # it must not count as demand, or as a waiting pod
            passed, refused = [], dict.fromkeys(attempt.nodes, Reason.PLACEHOLDER)
        elif attempt.pod.request.gpus:
            if unready := self._mirror.unready():
                return {"Error": f"gpupack: {unready}"}
            # The default scheduler's queue holds CPU pods too, and they must never wait for us.
            has_own_queue = call.pod.spec.scheduler_name != DEFAULT_SCHEDULER
            if has_own_queue and (pause := self._waiters.pause(attempt.pod.uid, self._clock())):
                await asyncio.sleep(pause)
            passed, refused = self._chooser.filter(attempt, self._clock())
            if attempt.is_real and not passed:
                self._on_refusal(attempt.pod, refused)
        reply: Json = {
            "FailedNodes": {node: why.text for node, why in refused.items() if not why.hopeless},
            "FailedAndUnresolvableNodes": {node: why.text for node, why in refused.items() if why.hopeless},
            "Error": "",
        }
        if call.node_names is not None:
            reply["NodeNames"] = passed
        if call.nodes is not None:
            kept = set(passed)
            reply["Nodes"] = {"items": [n for n in call.nodes.items or () if n["metadata"]["name"] in kept]}
        return reply

    async def prioritize(self, call: wire.Candidates) -> list[Json]:
        attempt = self._attempt(call)
        if attempt.pod.request.gpus and not self._mirror.unready():
            scores = self._chooser.prioritize(attempt, self._clock())
        else:
            scores = dict.fromkeys(attempt.nodes, 0)
        return [{"Host": node, "Score": score} for node, score in scores.items()]

    async def bind(self, call: wire.Bind) -> Json:
        try:
            await self._binder.bind(call.pod_namespace, call.pod_name, call.pod_uid, call.node)
        except GpupackError as error:
            log.info("not binding %s/%s: %s", call.pod_namespace, call.pod_name, error)
            metrics.BINDS.labels("refused" if isinstance(error, NoLongerFitsError) else "failed").inc()
            return {"Error": f"gpupack: {error}"}
        finally:
            self._ledger.expected.remove(call.pod_uid, Why.CHOSEN)
        metrics.BINDS.labels("bound").inc()
        return {"Error": ""}

    async def preempt(self, call: wire.Preempt) -> Json:
        pod = self._pod_info(call.pod)
        offered = call.victims
        uids = {node: victims.uids for node, victims in offered.items()}
        allowed = await self._preemption.allowed(pod, uids) if pod.request.gpus else uids
        kept = {
            node: {
                "Pods": [{"UID": uid} for uid in victims],
                "NumPDBViolations": offered[node].num_pdb_violations,
            }
            for node, victims in allowed.items()
            if victims
        }
        metrics.VETOES.inc(sum(bool(victims) and node not in kept for node, victims in uids.items()))
        return {"NodeNameToMetaVictims": kept}

    def _pod_info(self, pod: Pod) -> PodInfo:
        try:
            return PodInfo.of(pod, self._ledger.settings)
        except ValueError as error:
            raise HTTPException(400, f"malformed request: Pod: {error}") from None

    def _attempt(self, call: wire.Candidates) -> Attempt:
        return Attempt(
            self._pod_info(call.pod), call.names, call.pod.spec.has_preferences, call.pod_is_stored
        )


def _route(verb: str, model: type[E], answer: Callable[[E], Awaitable[object]], limit: int) -> Route:
    duration = metrics.REQUEST_SECONDS.labels(verb)

    async def endpoint(request: Request) -> Response:
        with duration.time():
            return json_response(await answer(await read_model(request, model, limit)))

    return Route(f"/{verb}", endpoint, methods=["POST"])
