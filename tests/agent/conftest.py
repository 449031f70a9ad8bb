import re
from contextlib import ExitStack

import pytest

from lab.hardware import NodeSpec
from lab.nvml.machine import Machine
from lab.wait import eventually
from tests.agent.kubelet import attached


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
    """`plugin_node(**spec)` gives a machine under `pinning: plugin`, its kubelet and its stock plugin."""
    with ExitStack() as stack:

        def make(*, cards=1, replicas=1, spec=None, **options):
            node = machine(cards=cards, replicas=replicas, **spec or {})
            return node, *stack.enter_context(attached(node, **options))

        yield make
