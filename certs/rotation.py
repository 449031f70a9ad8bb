"""Certificate rotation as pure functions: when to renew, which CAs to trust and what to serve.

A CA changes in three steps, so that the API server never meets a certificate that it doesn't trust:

1. The new CA joins the old one in `caBundle`.
2. After `settle`, when every API server has seen that, replicas serve its certificate.
3. After `overlap`, when every replica has done so, the old CA leaves the bundle.

Each replica times the steps from when it first saw the new CA in the bundle. So no clocks need
agree, and a restart can only make the overlap longer.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography.x509 import Certificate

from certs.issue import KeyPair, covers, new_authority, new_leaf, signed_by


@dataclass(frozen=True)
class Schedule:
    lifetime: timedelta
    ca_lifetime: timedelta
    overlap: timedelta

    @property
    def settle(self) -> timedelta:
        """Return how long to wait for every API server to see a new bundle. A watch takes seconds."""
        return min(self.overlap / 4, timedelta(seconds=15))


@dataclass(frozen=True)
class Material:
    """The CA and the serving certificate, which the replicas share through the Secret."""

    authority: KeyPair
    leaf: KeyPair

    def to_secret(self) -> dict[str, bytes]:
        return {
            "ca.crt": self.authority.certificate_pem,
            "ca.key": self.authority.key_pem,
            "tls.crt": self.leaf.certificate_pem,
            "tls.key": self.leaf.key_pem,
        }


def renew(secret: Mapping[str, bytes], hosts: Collection[str], now: datetime, schedule: Schedule) -> Material:
    """Return the Secret's CA and certificate, replacing any that is missing, broken or in its last third."""
    authority = KeyPair.from_pem(secret.get("ca.crt", b""), secret.get("ca.key", b""))
    if authority is None or _due(authority, now, schedule.ca_lifetime):
        authority = new_authority(now, schedule.ca_lifetime)

    leaf = KeyPair.from_pem(secret.get("tls.crt", b""), secret.get("tls.key", b""))
    if (
        leaf is None
        or not signed_by(leaf.certificate, authority.certificate)
        or not covers(leaf.certificate, hosts)
        # One that ends with its CA can't be bettered, and would be renewed in a loop.
        or (_due(leaf, now, schedule.lifetime) and leaf.expires < authority.expires)
    ):
        leaf = new_leaf(authority, hosts, now, schedule.lifetime)
    return Material(authority, leaf)


def bundle(
    published: Sequence[Certificate],
    authority: Certificate,
    trusted_for: timedelta,
    schedule: Schedule,
) -> list[Certificate]:
    """Return the CAs that `caBundle` should hold, when the current CA has been in it for `trusted_for`."""
    if trusted_for >= schedule.overlap:
        return [authority]
    return list(published) if authority in published else [authority, *published]


def may_switch(
    serving: KeyPair | None,
    material: Material,
    published: Sequence[Certificate],
    trusted_for: timedelta,
    now: datetime,
    schedule: Schedule,
) -> bool:
    """Return whether a replica should now replace the certificate that it serves with the Secret's."""
    if serving is None or serving.expires <= now:
        return True
    if signed_by(serving.certificate, material.authority.certificate):
        return True
    still_trusted = any(signed_by(serving.certificate, authority) for authority in published)
    return not still_trusted or trusted_for >= schedule.settle


def _due(pair: KeyPair, now: datetime, lifetime: timedelta) -> bool:
    return pair.expires - now < lifetime / 3
