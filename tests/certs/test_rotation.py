"""The decisions behind renewal, on a clock of our own."""

from datetime import UTC, datetime, timedelta

import pytest

from certs.issue import covers, signed_by
from certs.rotation import Schedule, bundle, may_switch, renew

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY, NO_TIME = timedelta(days=1), timedelta()
SCHEDULE = Schedule(lifetime=90 * DAY, ca_lifetime=900 * DAY, overlap=DAY)
HOSTS = ["webhook.ns.svc", "127.0.0.1"]
FIRST = renew({}, HOSTS, START, SCHEDULE)


def changes(secret, now=START, hosts=HOSTS, schedule=SCHEDULE):
    """Whether the CA is new, and whether the certificate is."""
    material = renew(secret, hosts, now, schedule)
    assert signed_by(material.leaf.certificate, material.authority.certificate)
    assert covers(material.leaf.certificate, hosts)
    assert renew(material.to_secret(), hosts, now, schedule).to_secret() == material.to_secret()
    return tuple(material.to_secret()[key] != secret.get(key) for key in ("ca.crt", "tls.crt"))


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (59, (False, False)),
        (61, (False, True)),
        (599, (False, True)),
        (601, (True, True)),
        (9999, (True, True)),
    ],
)
def test_each_is_renewed_in_its_last_third(days, expected):
    assert changes(FIRST.to_secret(), START + days * DAY) == expected


def test_a_certificate_that_ends_with_its_ca_is_not_renewed_in_a_loop():
    schedule = Schedule(lifetime=9000 * DAY, ca_lifetime=900 * DAY, overlap=DAY)
    assert changes({}, schedule=schedule) == (True, True)


def test_what_is_broken_is_replaced_and_the_rest_kept():
    secret, other = FIRST.to_secret(), renew({}, HOSTS, START, SCHEDULE).to_secret()
    assert changes(secret | {"tls.crt": b"junk"}) == (False, True)
    assert changes(secret | {"tls.key": other["tls.key"]}) == (False, True)
    assert changes(secret | {key: other[key] for key in ("tls.crt", "tls.key")}) == (False, True)
    assert changes(secret, hosts=["elsewhere.example"]) == (False, True)
    assert changes(secret | {"ca.key": b""}) == (True, True)


def test_a_new_ca_is_published_then_served_and_then_left_alone_in_the_bundle():
    second = renew({}, HOSTS, START, SCHEDULE)
    old, new = FIRST.authority.certificate, second.authority.certificate

    def switches(published, trusted_for, serving=FIRST.leaf, now=START):
        return may_switch(serving, second, published, trusted_for, now, SCHEDULE)

    assert bundle([old], new, NO_TIME, SCHEDULE) == [new, old]
    assert not switches([old], NO_TIME)
    assert not switches([new, old], SCHEDULE.settle / 2)
    assert switches([new, old], SCHEDULE.settle)
    assert bundle([new, old], new, DAY / 2, SCHEDULE) == [new, old]
    assert bundle([new, old], new, DAY, SCHEDULE) == [new]

    # There is nothing to wait for if what it serves is of no use any more.
    assert switches([], NO_TIME)
    assert switches([old], NO_TIME, serving=None)
    assert switches([old], NO_TIME, now=START + 91 * DAY)
