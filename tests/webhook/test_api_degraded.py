"""Audit mode, and a webhook whose API server is slow, away or unwilling."""

import signal

import pytest

from lab.http import fetch
from lab.manifests import pod
from lab.wait import eventually
from tests.webhook.client import Client, write_pair
from tests.webhook.install import CONFIGURATION, NAMESPACE, Install, Replica
from tests.webhook.samples import TOLERATION, policy_of, workload


def test_audit_mode_reports_and_changes_and_refuses_nothing(plane):
    with Install(plane, {"mode": "audit", "resourceNames": ["example.com/card-*"]}) as cluster:
        cluster.probe = pod("probe", resource="example.com/card-a")
        cluster.start()
        stored = cluster.admit(cluster.probe)
        assert (policy_of(stored), TOLERATION in stored["spec"]["tolerations"]) == ({}, False)
        assert (
            "gpupack, in audit mode, would tolerate the taint nvidia.com/gpu:NoSchedule"
            in plane.kube.warnings
        )
        assert cluster.webhook.metric("admissions_total", outcome="would_patch") >= 1

        for bad in (pod("p", policy={"memory": "6000"}), workload("Job", pod("j", 0), {"memory": "1Gi"})):
            cluster.admit(bad)
            assert "in audit mode, would refuse this" in plane.kube.warnings[0]
        assert cluster.webhook.metric("admissions_total", outcome="would_refuse") == 2

        # The chart's conditions follow resourceNames.
        calls = cluster.calls()
        cluster.admit(pod("p"))
        cluster.admit(pod("p", resource="examplexcom/card-a"))
        assert cluster.calls() == calls

        plane.kube.create(pod("p", policy={"memory": "6Gi", "cards": "all"}))
        plane.kube.patch("Pod", "p", {"metadata": {"annotations": {"gpupack.io/memory": "1Gi"}}})
        assert {hook["failurePolicy"] for hook in plane.kube.get(CONFIGURATION, "gpupack")["webhooks"]} == {
            "Ignore"
        }


def owned_by(job, gpus=1):
    owned = pod("p", gpus)
    identity = {key: job["metadata"][key] for key in ("name", "uid")}
    owned["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "controller": True, **identity}
    ]
    return owned


def test_a_failed_owner_look_up_delays_only_gpu_pods(plane, tmp_path):
    ca = write_pair(tmp_path)
    with Install(plane) as cluster:
        seen, unseen = (
            plane.kube.create(workload("Job", pod(n), {"memory": "1Gi"})) for n in ("seen", "unseen")
        )
        webhook = cluster.spawn(f"--tls-dir={tmp_path}").wait()
        client = Client(webhook.port, ca)
        assert policy_of(client.admit(owned_by(seen)))["memory"] == "1Gi"

        plane.api_server.send(signal.SIGSTOP)
        try:
            # The client gives up before the look-up itself would.
            assert policy_of(client.admit(owned_by(seen), timeout="1s"))["memory"] == "1Gi"
            with pytest.raises(AssertionError, match=r"can't read Job unseen.*try again"):
                client.admit(owned_by(unseen), timeout="1s")
            for cpu in (owned_by(unseen, 0), owned_by(unseen, "0")):  # these wait for no look-up
                assert (client.admit(cpu), client.warnings) == (cpu, [])
            assert fetch(f"{webhook.probes}/readyz")[0] == 200
        finally:
            plane.api_server.send(signal.SIGCONT)
        assert webhook.metric("lookup_failures_total", kind="Job") == 2
        assert policy_of(client.admit(owned_by(unseen)))["memory"] == "1Gi"


def test_without_permissions_it_answers_but_is_not_ready(plane, spawn, tmp_path):
    ca = write_pair(tmp_path)
    plane.create_namespace(NAMESPACE)
    job = plane.kube.create(workload("Job", pod("j"), {"memory": "1Gi"}))
    kubeconfig = plane.write_kubeconfig(plane.token("default", "default"))
    webhook = Replica(plane.sandbox, [f"--tls-dir={tmp_path}", f"--kubeconfig={kubeconfig}"], spawn).wait(
        "healthz"
    )
    eventually(lambda: "forbidden" in fetch(f"{webhook.probes}/readyz")[1])
    assert fetch(f"{webhook.probes}/readyz")[0] == 503

    client = Client(webhook.port, ca)
    with pytest.raises(AssertionError, match="forbidden"):
        client.admit(owned_by(job))
