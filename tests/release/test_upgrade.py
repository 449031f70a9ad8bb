"""The last release's chart, webhook and extender are replaced under running pods, on simulated nodes."""

import subprocess
import sys

import pytest

from cluster import names
from extender.placement.reasons import Reason
from lab import helm, http, project
from lab.hardware import NodeSpec
from lab.install import Install
from lab.replica import Replica
from lab.wait import consistently, eventually
from tests.extender.driver import Driver

RELEASED = "24a2d70"


@pytest.fixture
def released(tmp_path):
    archive = subprocess.run(["git", "-C", project.ROOT, "archive", RELEASED], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASED}")
    subprocess.run(["tar", "-xC", tmp_path], input=archive.stdout, check=True)
    return tmp_path


def install_from(source, plane, values):
    program = Replica._program
    old = ["env", f"PYTHONPATH={source}", sys.executable, "-P", "-m", "gpupack"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(helm, "chart_dir", lambda: source / "deploy/chart")
        patch.setattr(
            Replica, "_program", lambda self, name: old if name == "gpupack" else program(self, name)
        )
        return Install(plane, values)


@pytest.mark.parametrize("settings", [{}, {"pinning": "plugin"}], ids=["none", "plugin"])
def test_an_upgrade_keeps_every_pod_its_card_and_its_reservation(released, plane, kube, settings):
    with install_from(released, plane, {"settings": settings}) as old, old.fleet() as fleet:
        assert "gpupack_extender_shortfalls" not in http.fetch(old.extender.url())[1]
        cluster = Driver(old, kube, fleet)
        nodes = fleet.add_all([NodeSpec("shared", replicas=4), NodeSpec("whole")])
        eventually(lambda: all(old.cards(node.name)[0]["uuid"] for node in nodes))
        on = {node.name: {"nodeSelector": {"kubernetes.io/hostname": node.name}} for node in nodes}
        cluster.run("sized", policy={"memory": "12Gi"}, **on["shared"])
        cluster.run("unsized", uses_mib=1000, **on["shared"])
        cluster.run("fraction", "0.75", **on["whole"])
        cluster.waits(cluster.create("waiting", policy={"memory": "12Gi"}, **on["shared"]), "GPU memory")

        def state():
            charges = {name: cluster.charge(name)["MiB"] for name in ("sized", "unsized", "fraction")}
            holders = [each["metadata"]["uid"] for each in cluster.holders()]
            return (
                cluster.running(),
                charges,
                holders,
                kube.get("Secret", "gpupack-webhook-tls", helm.NAMESPACE)["data"],
            )

        was = state()
        old.close()
        with Install(plane, {"settings": settings}) as new:
            cluster = Driver(new, kube, fleet)
            eventually(lambda: state() == was)
            consistently(lambda: state() == was, seconds=2)
            cluster.waits(cluster.create("new", policy={"memory": "12Gi"}, **on["shared"]), Reason.NO_MEMORY)
            assert names.PLUGIN_GPU in str(kube.get("Pod", "new")["spec"])

            kube.delete("Pod", "new")
            kube.delete("Pod", "sized")
            fleet.running("waiting")
