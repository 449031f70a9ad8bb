"""The scheduler's four calls."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cluster.errors import GpupackError
from cluster.objects import Json, Pod
from cluster.serve import json_response, read_model
from extender import metrics
from extender.fit._nominees import kept_from
from extender.fit._reasons import Reason
from extender.ledger._ledger import Ledger
from extender.ledger._pod import Pending, PodInfo, is_checked
from extender.scoring._placer import Placer
from extender.server import _wire as wire
from extender.server._binder import Binder, NoLongerFitsError
from extender.server._mirror import Mirror
from extender.server._preemption import Preemption
from extender.server._retry import Retrier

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
    ) -> None:
        self._ledger, self._placer, self._mirror = ledger, placer, mirror
        self._binder, self._retrier, self._preemption = binder, retrier, preemption

    def routes(self) -> list[Route]:
        return [
            _route("filter", wire.Candidates, self.filter, _LARGEST_BODY),
            _route("prioritize", wire.Candidates, self.prioritize, _LARGEST_BODY),
            _route("bind", wire.Bind, self.bind, _LARGEST_BIND),
            _route("preempt", wire.Preempt, self.preempt, _LARGEST_BODY),
        ]

    async def filter(self, call: wire.Candidates) -> Json:
        pod, passed, refused = self._pod_info(call.pod), call.names, dict[str, Reason]()
        if pod.request.gpus:
            if unready := self._mirror.unready():
                return {"Error": f"gpupack: {unready}"}
            passed, refused = self._sift(pod, call)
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
        pod, scores = self._pod_info(call.pod), dict.fromkeys(call.names, 0)
        if pod.request.gpus and not self._mirror.unready():
            self._placer.refresh(time.time(), deciding=pod.key)
            scores = self._placer.scores(self._ledger.request_with_peaks(pod), scores)
            if any(scores.values()):
                self._foresee(pod, call, max(scores, key=scores.__getitem__))
        return [{"Host": node, "Score": score} for node, score in scores.items()]

    async def bind(self, call: wire.Bind) -> Json:
        try:
            await self._binder.bind(call.pod_namespace, call.pod_name, call.pod_uid, call.node)
        except GpupackError as error:
            log.info("not binding %s/%s: %s", call.pod_namespace, call.pod_name, error)
            metrics.BINDS.labels("refused" if isinstance(error, NoLongerFitsError) else "failed").inc()
            return {"Error": f"gpupack: {error}"}
        finally:
            self._preemption.forget(call.pod_uid)
        metrics.BINDS.labels("bound").inc()
        return {"Error": ""}

    async def preempt(self, call: wire.Preempt) -> Json:
        pod = self._pod_info(call.pod)
        uids = {node: victims.uids for node, victims in call.victims.items() if victims.uids}
        nodes: Collection[str] = uids
        if pod.request.gpus:
            nodes = await self._preemption.worthwhile(Pending.of(call.pod, pod), uids)
        kept = {
            node: {
                "Pods": [{"UID": uid} for uid in victims.uids],
                "NumPDBViolations": victims.num_pdb_violations,
            }
            for node, victims in call.victims.items()
            if node in nodes
        }
        metrics.VETOES.inc(len(call.victims) - len(kept))
        return {"NodeNameToMetaVictims": kept}

    def _pod_info(self, pod: Pod) -> PodInfo:
        try:
            return PodInfo.of(pod, self._ledger.settings)
        except ValueError as error:
            raise HTTPException(400, f"malformed request: Pod: {error}") from None

    def _sift(self, pod: PodInfo, call: wire.Candidates) -> tuple[list[str], dict[str, Reason]]:
        nodes, placer = call.names, self._placer
        # A pod whose last bind may yet land must not be kept off that node by its own reservation.
        if booked := [node for node in self._ledger.reserved_on(pod.key) if node in nodes]:
            return booked, {}
        placer.refresh(time.time(), deciding=pod.key)
        placer.mix.see(pod)
        request, refused = self._ledger.request_with_peaks(pod), dict[str, Reason]()
        if nominees := self._mirror.nominees.values():
            kept = kept_from(Pending.of(call.pod, pod), nominees, self._ledger, time.time())
            refused = {node: Reason.KEPT for node in nodes if node in kept}
            nodes = [node for node in nodes if node not in kept]

        # Scoring a thousand nodes is most of the scheduler's work, and it skips that for a single one.
        many = 0 < self._ledger.settings.placement.short_list_above < len(nodes)
        hurry = many and call.pod_is_stored and is_checked(request) and not call.pod.spec.has_preferences
        if not (passed := placer.short_list(request, set(nodes)) if hurry else []):
            passed, unfit = placer.sift(request, nodes)
            refused = unfit | refused if refused else unfit
        if len(passed) == 1:
            self._foresee(pod, call, passed[0])

        if passed or not refused:
            self._retrier.passed(pod)
        else:
            self._retrier.refused(pod, refused)
            metrics.REFUSALS.labels(Counter(refused.values()).most_common(1)[0][0].name.lower()).inc()
        return passed, refused

    def _foresee(self, pod: PodInfo, call: wire.Candidates, node: str) -> None:
        if call.pod_is_stored:
            self._placer.foresee(pod, node, time.time())
            self._preemption.expect_bind(pod, node, time.time())


def _route(verb: str, model: type[E], answer: Callable[[E], Awaitable[object]], limit: int) -> Route:
    duration = metrics.REQUEST_SECONDS.labels(verb)

    async def endpoint(request: Request) -> Response:
        with duration.time():
            return json_response(await answer(await read_model(request, model, limit)))

    return Route(f"/{verb}", endpoint, methods=["POST"])
