"""When an agent that can't read NVML asks for a new container."""

import pynvml
import pytest

from agent.inventory import Inventory
from agent.liveness import FIRST_WAIT, LONGEST_WAIT, Liveness
from agent.nvml.causes import NO_HARDWARE, diagnose, lacks_hardware
from agent.report import moment
from agent.sources import Sample
from cluster.gpunode import Device, ErrorCode, GpuNodeStatus

BROKEN = Sample(error="mismatch", error_code=ErrorCode.NVML_FAILED, needs_new_container=True)


def container(previous, started, *, booted_at=0):
    """Run a container whose NVML stays broken. Returns its lifetime, and the GpuNode that it leaves."""
    liveness, now = Liveness(), started
    liveness.restore(previous, now=now, booted_at=booted_at)
    liveness.update(BROKEN, now)
    while not liveness.failure:
        liveness.update(BROKEN, now := now + 1)
    since = moment(liveness.error_since)
    return now - started, GpuNodeStatus(error=BROKEN.error, error_code=BROKEN.error_code, error_since=since)


@pytest.mark.parametrize(
    ("error", "loaded", "code", "restart"),
    [
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, True, "NvmlFailed", True),
        (pynvml.NVML_ERROR_UNKNOWN, True, "NvmlFailed", True),
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, True, "LibraryNotFound", True),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, True, "NvmlFailed", True),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, False, "DriverNotLoaded", False),
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, False, "NoHardware", False),
        (pynvml.NVML_ERROR_NO_PERMISSION, True, "NvmlFailed", False),
        (pynvml.NVML_ERROR_GPU_IS_LOST, True, "NvmlFailed", False),
    ],
)
def test_only_errors_that_a_new_container_can_clear_ask_for_one(tmp_path, error, loaded, code, restart):
    if loaded:
        (tmp_path / "driver/nvidia").mkdir(parents=True)
        (tmp_path / "driver/nvidia/version").touch()
    sample = diagnose(error, "text", tmp_path, tmp_path / "pci")
    assert (sample.error_code, sample.needs_new_container) == (code, restart)
    assert ("container restarted" in sample.error) == restart


def test_restarts_that_do_not_help_come_ever_more_slowly():
    status, now, lifetimes = GpuNodeStatus(), 1000, []
    for _ in range(8):
        lifetime, status = container(status, now)
        lifetimes.append(lifetime)
        now += lifetime + 30  # three failed probes
    assert lifetimes == [FIRST_WAIT, 35, 100, 230, 490, LONGEST_WAIT, LONGEST_WAIT, LONGEST_WAIT]


def test_a_reboot_or_another_kind_of_error_starts_the_wait_again():
    _, status = container(GpuNodeStatus(), 1000)
    assert container(status, 9000, booted_at=8000)[0] == FIRST_WAIT
    assert container(status.model_copy(update={"error_code": "DriverNotLoaded"}), 9000)[0] == FIRST_WAIT


def test_an_error_that_clears_in_time_causes_no_restart():
    liveness = Liveness()
    for now, sample in enumerate([BROKEN] * 4 + [Sample()] + [BROKEN] * 4 + [Sample()] * 9):
        liveness.update(sample, now)
        assert not liveness.failure
    assert liveness.error_since is None


def test_codes_decide_and_sentences_only_where_the_report_has_no_code():
    assert lacks_hardware(GpuNodeStatus(error="reworded", error_code="NoHardware"))
    assert lacks_hardware(GpuNodeStatus(error=NO_HARDWARE))
    assert not lacks_hardware(GpuNodeStatus(error=NO_HARDWARE, error_code="NvmlFailed"))
    assert not lacks_hardware(GpuNodeStatus(error_code="NoHardware"))  # left behind by a rollback

    inventory = Inventory()
    devices = [Device(uuid="new", problem="reworded", xid=79), Device(uuid="old", problem="Xid 48: fatal")]
    inventory.restore([*devices, Device(uuid="well")], same_boot=True)
    assert [inventory.fatal_xid(uuid) for uuid in ("new", "old", "well")] == [79, 48, None]
