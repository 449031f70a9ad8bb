"""Serves the metrics that name namespaces and pods: over TLS, to callers that may `get /metrics`.

kube-scheduler guards its own in the same way, with a certificate that it signs itself.
"""

import asyncio
import hashlib
import re
import time
from datetime import UTC, datetime, timedelta

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from certs.issue import new_authority, new_leaf
from certs.serving import ServingCertificate
from cluster.api import Api, ApiError
from cluster.serve import Exposition, is_loopback, serve

_LIFETIME = timedelta(days=3650)
_TRUST_SECONDS = 60  # for which an accepted token isn't reviewed again
_NAMES_A_TENANT = re.compile(rb'^\w+\{(.*,)?(namespace|pod)=".*\n', re.MULTILINE)


def on_plain_port(exposition: Exposition, host: str, private_port: int | None) -> Exposition:
    """Return the metrics for a port that asks for no token.

    Those that name a namespace or a pod are left out, unless it is on loopback with no private port.
    """
    if is_loopback(host) and private_port is None:
        return exposition

    async def without_tenants() -> bytes:
        return _NAMES_A_TENANT.sub(b"", await exposition())

    return without_tenants


async def serve_private(api: Api, exposition: Exposition, host: str, port: int) -> None:
    """Serve all the metrics until cancelled."""
    guard, now = _Guard(api), datetime.now(UTC)

    async def metrics(request: Request) -> Response:
        await guard.check(request.headers.get("authorization", ""))
        return Response(await exposition(), media_type=CONTENT_TYPE_LATEST)

    leaf, certificate = (
        new_leaf(new_authority(now, _LIFETIME), ["localhost"], now, _LIFETIME),
        ServingCertificate(),
    )
    certificate.load(leaf.certificate_pem, leaf.key_pem)
    await serve(Starlette(routes=[Route("/metrics", metrics)]), host, port, tls=certificate.context)


class _Guard:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._trusted_until: dict[bytes, float] = {}  # by a token's digest
        self._reviewing = asyncio.Lock()  # so that strangers can't flood the API server through us

    async def check(self, authorization: str) -> None:
        """Raise HTTPException unless this header has the token of someone who may read metrics."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise HTTPException(401, "these metrics need a bearer token")
        digest, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        self._trusted_until = {each: until for each, until in self._trusted_until.items() if until > now}
        if digest not in self._trusted_until:
            try:
                async with self._reviewing:
                    await self._review(token.strip())
            except ApiError as error:
                raise HTTPException(503, f"can't review the token: {error}") from None
            self._trusted_until[digest] = now + _TRUST_SECONDS

    async def _review(self, token: str) -> None:
        answer = await self._api.create(
            "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}}
        )
        if not answer["status"].get("authenticated"):
            raise HTTPException(401, "the API server doesn't accept this token")
        user = answer["status"]["user"]
        wish = {
            "user": user.pop("username"),
            **user,
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        }
        answer = await self._api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": wish})
        if not answer["status"]["allowed"]:
            raise HTTPException(
                403, f"{wish['user']} may not get /metrics. Bind it to the ClusterRole gpupack-metrics"
            )
