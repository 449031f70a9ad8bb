"""Evicts a pod as `kubectl drain` does."""

import asyncio
import time
from http import HTTPStatus

from cluster.api import ApiError
from cluster.errors import GpupackError
from cluster.eviction import eviction
from extender.ledger.pod import PodInfo
from gpupack.survey.client import Client
from gpupack.survey.survey import key_of

_RETRY_SECONDS = 2


async def evict(client: Client, pod: PodInfo, timeout: float) -> None:
    """Evict a pod, waiting up to `timeout` seconds for its PodDisruptionBudget. Raises GpupackError."""
    path, body = eviction(pod.namespace, pod.name, pod.uid)
    deadline = time.monotonic() + timeout
    while True:
        try:
            await client.create(path, body)
            return
        except ApiError as error:
            if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):  # it has gone
                return
            if error.status != HTTPStatus.TOO_MANY_REQUESTS or time.monotonic() > deadline:
                raise GpupackError(f"can't evict {key_of(pod)}: {error}") from None
        await asyncio.sleep(_RETRY_SECONDS)
