import os
import signal
import sys

import pytest

from lab.errors import LabError
from lab.sandbox import Sandbox
from lab.wait import eventually
from tests.lab.processes import descendants, leftovers, started

OWNER = """
import time
from lab.sandbox import Sandbox

with Sandbox() as sandbox:
    stubborn = sandbox.spawn("stubborn", ["sh", "-c", "trap '' TERM INT; sleep 300 & echo up; wait"])
    stubborn.wait_until(stubborn.logs)
    print("ready", flush=True)
    time.sleep(300)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_no_process_or_file_outlives_its_owner(tmp_path, number):
    with started([sys.executable, "-c", OWNER], tmp_path) as owner:
        assert owner.stdout.readline() == "ready\n"
        eventually(lambda: "sleep 300 " in descendants(tmp_path))

        os.killpg(owner.pid, number)  # as a terminal does

        eventually(lambda: not leftovers(tmp_path))


def test_a_process_that_fails_to_start_is_reported_with_its_log():
    with (
        Sandbox() as sandbox,
        pytest.raises(LabError, match=r"(?s)broken exited with status 3.*no such flag"),
    ):
        sandbox.spawn("broken", ["sh", "-c", "echo no such flag; exit 3"]).wait_until(lambda: False)


def test_stop_asks_first_and_then_insists():
    with Sandbox() as sandbox:
        polite = sandbox.spawn("polite", ["sh", "-c", "trap 'exit 0' TERM; echo up; sleep 300 & wait"])
        deaf = sandbox.spawn("deaf", ["sh", "-c", "trap '' TERM; echo up; sleep 300"])
        eventually(lambda: polite.logs() and deaf.logs())
        assert polite.stop() == 0
        assert deaf.stop(grace=0.1) == -signal.SIGKILL


def test_two_sandboxes_never_pick_the_same_port():
    with Sandbox() as one, Sandbox() as other:
        ports = [sandbox.free_port() for sandbox in (one, other) for _ in range(300)]
    assert len(set(ports)) == len(ports)
