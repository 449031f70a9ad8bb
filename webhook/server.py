"""The HTTP handler for POST /mutate."""

import logging
import re
import time

import orjson
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from cluster.objects import Object
from cluster.serve import json_response, read_body
from cluster.settings import Settings
from webhook import metrics
from webhook.context import Context
from webhook.patch import Malformed, Patch
from webhook.pod import may_inherit
from webhook.review import POD, AdmissionRequest, AdmissionReview, Decision, review
from webhook.shapes import read
from webhook.view import ClusterView, NoCluster

log = logging.getLogger(__name__)

BODY_LIMIT = 7 * 2**20  # two objects of the API server's 3 MiB, and the envelope
LONGEST_LOOKUP_SECONDS = 2.0


class Webhook:
    def __init__(self, view: ClusterView | NoCluster, settings: Settings) -> None:
        self._view, self._settings = view, settings

    async def mutate(self, http: Request) -> Response:
        try:
            body = await read_body(http, BODY_LIMIT)
            return json_response(await self.answer(body, _patience(http.scope["query_string"])))
        except Malformed as error:
            metrics.BAD_REQUESTS.inc()
            raise HTTPException(400, f"malformed AdmissionReview: {error}") from None
        except HTTPException:
            metrics.BAD_REQUESTS.inc()
            raise

    async def answer(self, body: bytes, patience: float = LONGEST_LOOKUP_SECONDS) -> object:
        started = time.perf_counter()
        try:
            request = read(AdmissionReview, orjson.loads(body)).request
        except orjson.JSONDecodeError as error:
            raise Malformed(f"invalid JSON: {error}") from None
        kind = request.group_and_kind[1] if request.concerns_us else "other"
        try:
            decision = await self._decide(request, patience)
        except Malformed as error:
            raise Malformed(f"request.object: {error}") from None
        except Exception:
            metrics.ADMISSIONS.labels(kind, "error").inc()
            if self._settings.mode != "audit":
                raise  # a 500 leaves the choice to the failure policy
            log.exception("can't review a %s", kind)
            return Decision(Patch({})).answer(request.uid)

        if decision.refusal:
            log.info("%s a %s in %s: %s", decision.outcome, kind, request.namespace, decision.refusal)
        metrics.ADMISSIONS.labels(kind, decision.outcome).inc()
        metrics.DURATION.observe(time.perf_counter() - started)
        return decision.answer(request.uid)

    async def _decide(self, request: AdmissionRequest, patience: float) -> Decision:
        if not request.concerns_us:
            return Decision(Patch({}))
        raw = request.object or {}
        metadata = read(Object, raw).metadata
        namespace = request.namespace or metadata.namespace
        # A pod inherits only once. And a configuration without our conditions sends CPU pods too, which must
        # neither wait for a look-up nor hear about its result.
        if request.group_and_kind == POD and not (
            request.operation == "CREATE" and may_inherit(raw, metadata, self._settings)
        ):
            return review(request, Context(self._settings, namespace))
        return review(request, await self._view.context(namespace, raw, metadata, patience))


def _patience(query: bytes) -> float:
    """Return the seconds allowed for look-ups: at most half of the API server's `?timeout=5s`."""
    timeout = re.search(rb"\btimeout=(\d{1,3})s", query)
    return min(int(timeout[1]) / 2, LONGEST_LOOKUP_SECONDS) if timeout else LONGEST_LOOKUP_SECONDS
