from contextlib import ExitStack

import pytest

from lab.hardware import NodeSpec
from lab.nvml.machine import Machine


@pytest.fixture
def machine(plane):
    """`machine(**spec)` makes a node on the stand-in library. Its agent is stopped after the test."""
    made = []
    with ExitStack() as stack:

        def make(name="gpu1", **spec):
            made.append(stack.enter_context(Machine(plane, NodeSpec(name, **spec))))
            return made[-1]

        yield make
    for each in made:
        log = each.agent.logs() if each.agent else ""
        print(log)
        assert "Traceback" not in log
