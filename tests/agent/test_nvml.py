"""The child process and `--once`, on the stand-in library, with no cluster."""

import asyncio
import os
import pickle
import subprocess
import sys

import pynvml
import pytest

from agent.nvml import source
from agent.nvml.causes import NO_HARDWARE, diagnose
from agent.nvml.source import Nvml
from agent.sources import MIB, Gpu, Sample, Xid
from tests.rigs.nvml.state import HANG, Card, Process, StandIn


@pytest.fixture
def nvml(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path / "nvml")
    for key, value in stand_in.env.items():
        monkeypatch.setenv(key, value)
    with stand_in.change():
        stand_in.cards = [Card("GPU-a", processes=[Process(os.getpid(), 3000, 40)])]
    return stand_in


def sampling(scenario):
    """Runs `scenario(until)`, where `await until(test)` gives the first sample that passes the test."""

    async def run():
        gpus = Nvml()

        async def until(test):
            async with asyncio.timeout(60):
                while not test(sample := await gpus.sample()):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
            return sample

        try:
            return await scenario(until)
        finally:
            await gpus.release()

    return asyncio.run(run())


def once(*flags):
    command = [sys.executable, "-m", "gpupack", "agent", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_an_old_driver_gives_what_it_can(nvml):
    nvml.install(old_driver=True)
    [card] = sampling(lambda until: until(lambda sample: sample.gpus)).gpus
    assert (card.memory_bytes, card.used_bytes) == (23034 * MIB, 3534 * MIB)
    assert (card.temperature, card.memory_temperature, card.fault) == (55, None, "")


def test_any_one_call_may_be_missing(nvml):
    nvml.install()
    optional = [
        "nvmlSystemGetDriverVersion", "nvmlEventSetCreate", "nvmlDeviceRegisterEvents", "nvmlEventSetWait_v2",
        "nvmlDeviceGetName", "nvmlDeviceGetPowerUsage", "nvmlDeviceGetTemperature", "nvmlDeviceGetMigMode",
        "nvmlDeviceGetProcessUtilization", "nvmlDeviceGetGraphicsRunningProcesses_v3", "nvmlShutdown",
        "nvmlDeviceGetMPSComputeRunningProcesses_v3", "nvmlDeviceGetUtilizationRates",
    ]  # fmt: skip
    with nvml.change():
        nvml.failures = dict.fromkeys(optional, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    [card] = sampling(lambda until: until(lambda sample: sample.gpus)).gpus
    assert (card.uuid, card.fault, card.used_bytes, card.utilization) == ("GPU-a", "", 3000 * MIB, None)
    assert [(process.used_bytes, process.utilization) for process in card.processes] == [(3000 * MIB, None)]
    assert card.partial


def test_work_charged_to_the_mps_server_does_not_make_its_clients_idle(nvml):
    nvml.install()
    with nvml.change():
        nvml.cards[0].processes = [Process(1, 28, 99), Process(2, 498, lists="m")]
    [card] = sampling(lambda until: until(lambda sample: sample.gpus)).gpus
    assert [process.utilization for process in card.processes] == [None, None]


def test_an_xid_names_its_card_and_instance_and_is_given_once(nvml):
    nvml.install()

    async def scenario(until):
        await until(lambda sample: sample.gpus)
        with nvml.change():
            nvml.xids.append(("GPU-a", 95, 2))
        assert (await until(lambda sample: sample.xids)).xids == (Xid("GPU-a", 95, 2),)
        assert (await until(lambda _: True)).xids == ()

    sampling(scenario)


def test_a_hang_in_starting_nvml_is_reported_and_outlived(nvml, monkeypatch):
    nvml.install()
    monkeypatch.setattr(source, "STALE", 0.5)
    monkeypatch.setattr(source, "KILL_AFTER", 1.5)
    with nvml.change():
        nvml.failures["nvmlInitWithFlags"] = HANG

    async def scenario(until):
        assert "driver hangs" in (await until(lambda _: True)).error
        with nvml.change():
            nvml.failures.clear()
        await until(lambda sample: sample.gpus)

    sampling(scenario)


def test_a_card_that_hung_is_tried_again_in_a_new_process(nvml, monkeypatch):
    nvml.install()
    monkeypatch.setattr(source, "RETRY_CARD", (0.1, 0.1))

    async def scenario(until):
        await until(lambda sample: sample.gpus)
        with nvml.change():
            nvml.cards[0].failures["nvmlDeviceGetMemoryInfo_v2"] = HANG
        await until(lambda sample: sample.gpus and sample.gpus[0].fault)
        with nvml.change():
            nvml.cards[0].failures.clear()
        [card] = (await until(lambda sample: sample.gpus and not sample.gpus[0].fault)).gpus
        assert card.used_bytes == 3000 * MIB

    sampling(scenario)


def test_a_card_that_hangs_beyond_sigkill_never_costs_the_others_their_readings(monkeypatch):
    sample = Sample((Gpu("GPU-a", fault="hangs"), Gpu("GPU-b")))
    children = []

    class Unkillable:
        """Answers, and stays in the kernel for good."""

        returncode = None
        close = kill = lambda _: None

        def __init__(self):
            self.stdin, self.stdout = self, asyncio.StreamReader()
            children.append(self)

        def write(self, _):
            data = pickle.dumps(sample)
            self.stdout.feed_data(len(data).to_bytes(4) + data)

        async def wait(self):
            raise TimeoutError

    monkeypatch.setattr(source, "_spawn", lambda *_: asyncio.sleep(0, Unkillable()))
    monkeypatch.setattr(source, "RETRY_CARD", (0, 0))

    async def scenario(until):
        return [await until(lambda _: True) for _ in range(10)]

    assert sampling(scenario) == [sample] * 10
    assert len(children) == 2


@pytest.mark.parametrize(
    ("code", "files", "cause"),
    [
        (
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            {"driver/nvidia/version": ""},
            "driver is loaded, so most likely the container runtime",
        ),
        (
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            {"pci/0/vendor": "0x10de\n", "pci/0/class": "0x030200\n"},
            "driver is not loaded",
        ),
        (
            pynvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            {"pci/0/vendor": "0x8086\n", "pci/0/class": "0x030000\n"},
            NO_HARDWARE,
        ),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, {}, "driver is not loaded"),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, {}, "upgraded while in use"),
        (pynvml.NVML_ERROR_NO_PERMISSION, {}, "/dev/nvidia"),
    ],
)
def test_a_failure_names_its_likely_cause(tmp_path, code, files, cause):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    sample = diagnose(code, "text", tmp_path, tmp_path / "pci")
    assert cause in sample.error
    assert sample.hardware == (cause != NO_HARDWARE)


def test_once_prints_cards_and_processes_with_no_cluster(nvml):
    nvml.install()
    with nvml.change():
        nvml.cards.append(Card("GPU-b", "[bold]GB10", usable=None, metered=False))
    done = once("--once")
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["0", "GPU-a", "NVIDIA", "L4", "3000MiB", "22500MiB", "40%", "55C", "61C", "70W", "ok"] in rows
    assert ["1", "GPU-b", "[bold]GB10", "-", "-", "-", "55C", "61C", "70W", "ok"] in rows
    assert [row[3:5] for row in rows if row[1:2] == [str(os.getpid())]] == [["3000MiB", "40%"]]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--once"], "driver is not loaded"),
        ([], "--node is required"),
        (["--once", "--proc-root", "/no/such"], "not a folder"),
    ],
)
def test_what_stops_the_command_is_said_in_one_line(nvml, flags, said):
    nvml.install()
    with nvml.change():
        nvml.failures["nvmlInitWithFlags"] = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    done = once(*flags)
    [line] = done.stderr.splitlines()
    assert (done.returncode, said in line) == (1, True)
