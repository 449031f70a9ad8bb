import pytest

from agent.cgroups import Cgroups, owner_of
from agent.sources import NO_POD, Owner

UID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
UID_ = UID.replace("-", "_")
CID, OUTER = "ab" * 32, "cd" * 32
SLICE = f"kubepods-burstable.slice/kubepods-burstable-pod{UID_}.slice"

PATHS = [
    f"/kubepods/burstable/pod{UID}/{CID}",
    f"/kubepods/pod{UID}/{CID}",
    f"/kubepods/besteffort/pod{UID}/crio-{CID}",
    f"/kubepods.slice/{SLICE}/cri-containerd-{CID}.scope",
    f"/kubepods.slice/{SLICE}/docker-{CID}.scope",
    f"/kubepods.slice/{SLICE}/crio-{CID}.scope/container",
    f"/kubepods.slice/kubepods-pod{UID_}.slice/crio-{CID}.scope",
    f"/system.slice/containerd.service/kubepods-besteffort-pod{UID_}.slice:cri-containerd:{CID}",
    f"/docker/{OUTER}/kubepods/burstable/pod{UID}/{CID}",
    f"/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{UID_}.slice/cri-containerd-{CID}.scope",
    f"/kubepods/pod{UID[::-1].replace('-', '')}/{OUTER}/kubepods/pod{UID}/{CID}",
    f"/../../{SLICE}/cri-containerd-{CID}.scope",
    f"/../../pod{UID}/{CID}",
    f"/kubepods/pod{UID}/{CID}/docker/{OUTER}",
]


@pytest.mark.parametrize(
    "form", ["0::{}\n", "12:rdma:/\n11:cpu,cpuacct:{}\n1:name=systemd:/init.scope\n0::/\n"]
)
def test_every_driver_and_runtime_leads_to_the_container(form):
    assert {path: owner_of(form.format(path)) for path in PATHS} == dict.fromkeys(PATHS, Owner(UID, CID))


def test_a_static_pods_uid_has_no_dashes():
    assert owner_of(f"0::/kubepods/burstable/pod{'e' * 32}/{CID}") == Owner("e" * 32, CID)


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/user.slice/user-0.slice",
        f"/docker/{CID}",
        f"/machine.slice/libpod-{CID}.scope",
        f"/machine.slice/libpod_pod_{CID}.slice",
    ],
)
def test_a_host_process_or_a_plain_container_is_no_pod(path):
    assert owner_of(f"0::{path}\n") == NO_POD


def test_a_pid_that_is_used_again_is_looked_up_again(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text(f"0::{PATHS[0]}")
    cgroups = Cgroups(tmp_path)
    assert cgroups.owners({7, 8}) == {7: Owner(UID, CID)}
    (tmp_path / "7/cgroup").write_text("0::/init.scope")
    assert cgroups.owners({7}) == {7: NO_POD}


def test_a_process_that_has_exited_keeps_its_owner_while_nvml_lists_it(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text(f"0::{PATHS[0]}")
    cgroups = Cgroups(tmp_path)
    cgroups.owners({7})
    (tmp_path / "7/cgroup").unlink()
    assert [cgroups.owners(pids) for pids in ({7}, (), {7})] == [{7: Owner(UID, CID)}, {}, {}]
