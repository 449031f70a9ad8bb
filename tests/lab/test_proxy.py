import pytest
import urllib3

from lab.kube import ApiError, Kube
from lab.manifests import pod
from tests.rigs.proxy import FaultProxy


@pytest.fixture
def faults(plane):
    with FaultProxy(plane) as proxy:
        yield proxy


@pytest.fixture
def client(plane, faults):
    return Kube(faults.server, plane.tls.certificate, plane.admin_token)


def watch_pods(client):
    """Returns a stream that is known to be open."""
    events = client.watch("Pod", client.request("GET", client.path("Pod"))["metadata"]["resourceVersion"])
    client.create(pod("first"))
    assert next(events)["object"]["metadata"]["name"] == "first"
    return events


def test_a_refused_request_has_no_effect(kube, client, faults):
    faults.refuse("POST .*/pods", status=429)
    with pytest.raises(ApiError, match="429"):
        client.create(pod("p"))
    assert kube.find("Pod", "p") is None
    client.create(pod("p"))


def test_a_request_whose_answer_is_dropped_has_its_effect(kube, client, faults):
    fault = faults.drop_answer("POST .*/pods")
    with pytest.raises(urllib3.exceptions.HTTPError):
        client.create(pod("p"))
    assert fault.hits == 1
    assert kube.find("Pod", "p")


def test_an_open_watch_can_be_expired(client, faults):
    events = watch_pods(client)
    faults.expire_watches("/pods")
    assert [event["object"]["code"] for event in events] == [410]


def test_a_frozen_watch_misses_events_and_stays_open(client, faults):
    events = watch_pods(client)
    faults.freeze_watches()
    client.create(pod("missed"))
    faults.expire_watches()
    assert [event["object"].get("code") for event in events] == [410]
