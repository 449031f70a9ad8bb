"""The controller that reconciles the certificate Secret, `caBundle` and the served certificate.

Every replica runs this, with no leader. Each write names the version that it read, so one replica wins, and
the others find nothing left to do.
"""

import asyncio
import base64
import logging
import time
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from urllib.parse import urlsplit

from cryptography.x509 import Certificate
from pydantic import Field

from certs import rotation
from certs.issue import KeyPair, read_bundle, to_pem
from certs.serving import ServingCertificate
from cluster.api import JSON_PATCH, Api, ApiError
from cluster.objects import Json, Model, Object
from cluster.settings import Settings

log = logging.getLogger(__name__)

SECRET = "gpupack-webhook-tls"
SERVICE = "gpupack-webhook"
CONFIGURATION = "gpupack"

_POLL = timedelta(seconds=5)
_RETRY = timedelta(seconds=0.5)


class Service(Model):
    name: str = ""
    namespace: str = ""


class ClientConfig(Model):
    url: str = ""
    service: Service | None = None
    ca_bundle: str = ""

    @property
    def host(self) -> str:
        if self.service is not None:
            return f"{self.service.name}.{self.service.namespace}.svc"
        return urlsplit(self.url).hostname or "localhost"

    @property
    def trusted(self) -> list[Certificate]:
        return read_bundle(base64.b64decode(self.ca_bundle))


class Webhook(Model):
    client_config: ClientConfig = Field(default_factory=ClientConfig)


class Configuration(Object):
    group = "/apis/admissionregistration.k8s.io/v1"
    plural = "mutatingwebhookconfigurations"

    webhooks: list[Webhook] = Field(default_factory=list)


class CertificateKeeper:
    def __init__(self, api: Api, serving: ServingCertificate, settings: Settings) -> None:
        self._api, self._serving, self._namespace = api, serving, settings.namespace
        self._schedule = rotation.Schedule(
            lifetime=timedelta(seconds=settings.certificates.lifetime_seconds),
            ca_lifetime=timedelta(seconds=settings.certificates.ca_lifetime_seconds),
            overlap=timedelta(seconds=settings.certificates.overlap_seconds),
        )
        self._served: KeyPair | None = None
        self._trusted_since: dict[Certificate, float] = {}  # the current CA, if it is in every bundle
        self._ready = False
        self._problem = ""

    def unready(self) -> str:
        return "" if self._ready else self._problem or "no certificate yet"

    async def run(self) -> None:
        poll = min(_POLL, self._schedule.settle, self._schedule.lifetime / 6)
        while True:
            try:
                registered = await self.reconcile()
                pause, self._problem = poll if registered else min(poll, 2 * _RETRY), ""
            except ApiError as error:
                pause = min(poll, _RETRY)
                if error.status != HTTPStatus.CONFLICT and str(error) != self._problem:
                    log.warning("can't look after the certificate: %s", error)
                    self._problem = str(error)
            await asyncio.sleep(pause.total_seconds())

    async def reconcile(self) -> bool:
        """Renew, publish and serve the certificate as needed. Return whether the webhook is registered."""
        # In this order: a CA reaches the bundle only after the Secret, so we can't take a new one for an old.
        configuration = await self._api.get(Configuration, CONFIGURATION) or Configuration()
        clients = [webhook.client_config for webhook in configuration.webhooks]
        hosts = {f"{SERVICE}.{self._namespace}.svc", "localhost", "127.0.0.1", *(c.host for c in clients)}
        now = datetime.now(UTC)
        material = await self._material(hosts, now)

        authority, bundles = material.authority.certificate, [client.trusted for client in clients]
        published = list(dict.fromkeys(each for bundle in bundles for each in bundle))
        trusted_for = self._trusted_for(authority, bool(bundles) and all(authority in b for b in bundles))
        if material.leaf.certificate != (self._served and self._served.certificate) and rotation.may_switch(
            self._served, material, published, trusted_for, now, self._schedule
        ):
            self._serving.load(material.leaf.certificate_pem, material.leaf.key_pem)
            self._served = material.leaf
            log.info("serving a certificate that is valid until %s", material.leaf.expires)

        wanted = rotation.bundle(published, authority, trusted_for, self._schedule)
        if any(bundle != wanted for bundle in bundles):
            await self._publish(configuration, wanted)
        self._ready = True
        return bool(clients)

    def _trusted_for(self, authority: Certificate, trusted: bool) -> timedelta:
        now = time.monotonic()
        since = self._trusted_since.get(authority, now) if trusted else now
        self._trusted_since = {authority: since} if trusted else {}
        return timedelta(seconds=now - since)

    async def _material(self, hosts: set[str], now: datetime) -> rotation.Material:
        """Return the Secret's CA and certificate, after renewing and storing any that are due."""
        secrets = f"/api/v1/namespaces/{self._namespace}/secrets"
        try:
            secret = await self._api.read(f"{secrets}/{SECRET}")
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}}
        data: Json = secret.get("data") or {}
        stored = {key: base64.b64decode(value or "") for key, value in data.items()}
        material = rotation.renew(stored, hosts, now, self._schedule)
        if not material.to_secret().items() <= stored.items():
            secret["data"] = data | {key: _encode(value) for key, value in material.to_secret().items()}
            if "resourceVersion" in secret["metadata"]:
                await self._api.replace(f"{secrets}/{SECRET}", secret)
            else:
                await self._api.create(secrets, secret)
            log.info("renewed the Secret %s; its CA is valid until %s", SECRET, material.authority.expires)
        return material

    async def _publish(self, configuration: Configuration, bundle: list[Certificate]) -> None:
        version, pem = configuration.metadata.resource_version, _encode(to_pem(bundle))
        operations = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
        for index in range(len(configuration.webhooks)):
            operations.append({"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": pem})
        await self._api.patch(Configuration.path(CONFIGURATION), operations, content_type=JSON_PATCH)
        log.info("set caBundle to %s", ", ".join(each.subject.rfc4514_string() for each in bundle))


def _encode(content: bytes) -> str:
    return base64.b64encode(content).decode()
