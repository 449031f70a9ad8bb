import re
from contextlib import ExitStack

import pytest

from lab.hardware import NodeSpec
from lab.wait import eventually
from tests.agent.looking import QUICK
from tests.rigs.nvml.machine import Machine
from tests.rigs.nvml.plugin_peers import peers


class PatientMachine(Machine):
    def start(self, **options):
        """On a busy machine the first report may be that the kubelet or NVML was too slow."""
        super().start(**options)
        eventually(lambda: not re.search("deadline exceeded|hangs", str(self.status())))
        return self


@pytest.fixture
def machine(plane):
    """`machine(**spec)` makes a node on the stand-in library. Its agent is stopped after the test."""
    made = []
    with ExitStack() as stack:

        def make(name="gpu1", **spec):
            made.append(stack.enter_context(PatientMachine(plane, NodeSpec(name, **spec))))
            return made[-1]

        yield make
    for each in made:
        log = each.agent.logs() if each.agent else ""
        print(log)
        assert "Traceback" not in log


@pytest.fixture
def plugin_node(machine):
    """`plugin_node(...)` starts a machine under `pinning: plugin`. Gives it, its kubelet and stock plugin."""
    with ExitStack() as stack:

        def start(
            *,
            socket="nvidia-gpu.sock",
            memory_limit="none",
            limiter="",
            driver_615=False,
            cgroup_v2=False,
            **spec,
        ):
            node = machine(**spec)
            node.settings = {"pinning": "plugin", "memoryLimit": memory_limit, "limiterLibrary": limiter}
            node.nvml.install(memory_limits=driver_615)
            if cgroup_v2:
                node.cgroup_root.mkdir()
                (node.cgroup_root / "cgroup.controllers").touch()
            kubelet, stock = stack.enter_context(peers(node, socket))
            node.start(**QUICK, driver=False)
            if not node.spec.mig:
                kubelet.wait_for_offer()
            return node, kubelet, stock

        yield start
