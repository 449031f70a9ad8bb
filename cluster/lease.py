"""Releasing a Lease whose holder has gone."""

import asyncio
import logging
import time

from cluster.api import Api, ApiError
from cluster.objects import Lease

log = logging.getLogger(__name__)

# A live kube-scheduler renews every 2 s. Waiting this long for a renewal guards against clock skew.
_SILENCE_SECONDS = 5.0
_GIVE_UP_SECONDS = 20.0  # longer than kube-scheduler's Lease lasts
_POLL_SECONDS = 0.5


async def release_if_abandoned(api: Api, namespace: str, name: str, host: str) -> None:
    """Release the Lease if it expires without being renewed. Return as soon as its holder renews it.

    `helm uninstall` leaves the Lease held. A new kube-scheduler would be Ready, but would wait a whole
    lease duration from first seeing it, while the webhook sent GPU pods to the default scheduler.
    A Lease that `host` holds is left alone: its kube-scheduler is already running.
    """
    started = time.monotonic()
    try:
        first = lease = await api.get(Lease, name, namespace=namespace)
        if first is None or first.spec.holder_identity.rpartition("_")[0] in ("", host):
            return
        while lease == first and (waited := time.monotonic() - started) < _GIVE_UP_SECONDS:
            if waited >= _SILENCE_SECONDS and not first.holder(time.time()):
                await _release(api, first)
                return
            await asyncio.sleep(_POLL_SECONDS)
            lease = await api.get(Lease, name, namespace=namespace)
    except ApiError as error:  # kube-scheduler then takes it over in its own time
        log.warning("can't release the Lease %s/%s: %s", namespace, name, error)


async def _release(api: Api, lease: Lease) -> None:
    """Clear the holder, unless the Lease has changed. It is an update, which is all that the role allows."""
    meta = lease.metadata
    path = Lease.path(meta.name, namespace=meta.namespace)
    stored = await api.read(path)
    stored["metadata"]["resourceVersion"] = meta.resource_version
    stored["spec"]["holderIdentity"] = ""
    await api.replace(path, stored)
    log.info("released the Lease %s, which %s had stopped renewing", meta.key, lease.spec.holder_identity)
