"""Decodes the scheduler's four calls, and encodes the answers."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cluster.errors import GpupackError
from cluster.objects import Json, Pod
from cluster.serve import json_response, read_model
from extender import metrics
from extender.controllers.base import Context
from extender.controllers.quota_reports import QuotaReports
from extender.ledger.pod import PodInfo
from extender.placement.answers import Choice
from extender.placement.reasons import Reason
from extender.server import wire
from extender.server.binder import Binder, NoLongerFitsError
from extender.server.preemption import Preemption

log = logging.getLogger(__name__)

E = TypeVar("E", bound=wire.Envelope)

# A pod is at most 3 MiB, and 10,000 node names are less than one. Whole nodes, which a scheduler sends
# unless `nodeCacheCapable` is set, are some 10 KiB each.
_LARGEST_BODY = 16 * 2**20
_LARGEST_BIND = 64 * 2**10


class Verbs:
    def __init__(
        self, context: Context, binder: Binder, preemption: Preemption, quotas: QuotaReports
    ) -> None:
        self._engine, self._queue, self._ledger, self._mirror = (
            context.engine,
            context.queue,
            context.ledger,
            context.mirror,
        )
        self._binder, self._preemption, self._quotas = binder, preemption, quotas

    def routes(self) -> list[Route]:
        return [
            _route("filter", wire.Candidates, self.filter, _LARGEST_BODY),
            _route("prioritize", wire.Candidates, self.prioritize, _LARGEST_BODY),
            _route("bind", wire.Bind, self.bind, _LARGEST_BIND),
            _route("preempt", wire.Preempt, self.preempt, _LARGEST_BODY),
        ]

    async def filter(self, call: wire.Candidates) -> Json:
        pod = self._pod_info(call.pod)
        if pod.is_placeholder:  # it must not count as demand, or as a waiting pod
            passed, refused = Choice([], dict.fromkeys(call.names, Reason.PLACEHOLDER))
        elif not pod.request.gpus:
            passed, refused = Choice(call.names, {})
        elif unready := self._mirror.unready():
            return {"Error": f"gpupack: {unready}"}
        elif call.pod_is_stored:
            passed, refused = self._attempt(pod, call)
        else:  # made by hand: it gets the whole answer, and changes nothing
            passed, refused = self._engine.choose(pod, call.names)
        # These nodes have passed kube-scheduler's own filters, so it would find no pod to preempt there, and
        # log an error for each. On its nominated node, "unresolvable" would have the pod preempt elsewhere.
        resolvable = {
            node
            for node, why in refused.items()
            if not why.hopeless and (node == pod.nominated_node or not call.pod_is_stored)
        }
        reply: Json = {
            "FailedNodes": {node: refused[node].text for node in resolvable},
            "FailedAndUnresolvableNodes": {
                node: why.text for node, why in refused.items() if node not in resolvable
            },
            "Error": "",
        }
        if call.node_names is not None:
            reply["NodeNames"] = passed
        if call.nodes is not None:
            kept = set(passed)
            reply["Nodes"] = {"items": [n for n in call.nodes.items or () if n["metadata"]["name"] in kept]}
        return reply

    async def prioritize(self, call: wire.Candidates) -> list[Json]:
        pod, scores = self._pod_info(call.pod), dict.fromkeys(call.names, 0)
        if pod.request.gpus and not self._mirror.unready():
            scores = self._engine.scores(pod, call.names, is_real=call.pod_is_stored)
        return [{"Host": node, "Score": score} for node, score in scores.items()]

    async def bind(self, call: wire.Bind) -> Json:
        try:
            await self._binder.bind(call.pod_namespace, call.pod_name, call.pod_uid, call.node)
        except GpupackError as error:
            log.info("not binding %s/%s: %s", call.pod_namespace, call.pod_name, error)
            metrics.BINDS.labels("refused" if isinstance(error, NoLongerFitsError) else "failed").inc()
            return {"Error": f"gpupack: {error}"}
        finally:
            self._engine.bind_ended(call.pod_uid)
        metrics.BINDS.labels("bound").inc()
        return {"Error": ""}

    async def preempt(self, call: wire.Preempt) -> Json:
        pod = self._pod_info(call.pod)
        offered = call.victims
        uids = {node: victims.uids for node, victims in offered.items()}
        scheduler = call.pod.spec.scheduler_name
        allowed = await self._preemption.allowed(pod, uids, scheduler) if pod.request.gpus else uids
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
            return self._ledger.outgrown.raised(PodInfo.of(pod, self._ledger.settings))
        except ValueError as error:
            raise HTTPException(400, f"malformed request: Pod: {error}") from None

    def _attempt(self, pod: PodInfo, call: wire.Candidates) -> Choice:
        # Scoring a thousand nodes is most of the scheduler's work, and it skips that for a single one.
        many = 0 < self._ledger.settings.placement.short_list_above < len(call.names)
        choice = self._queue.filter(pod, call.names, only_best=many and not call.pod.spec.has_preferences)
        if choice.refused and not choice.nodes:
            metrics.REFUSALS.labels(Counter(choice.refused.values()).most_common(1)[0][0].name.lower()).inc()
            self._quotas.refused(pod, choice.refused)
        return choice


def _route(verb: str, model: type[E], answer: Callable[[E], Awaitable[object]], limit: int) -> Route:
    duration = metrics.REQUEST_SECONDS.labels(verb)

    async def endpoint(request: Request) -> Response:
        with duration.time():
            return json_response(await answer(await read_model(request, model, limit)))

    return Route(f"/{verb}", endpoint, methods=["POST"])
