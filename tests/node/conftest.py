from contextlib import ExitStack

import pytest

from lab.hardware import NodeSpec
from tests.rigs.realnode.namespaces import unavailable
from tests.rigs.realnode.node import RealNode


def pytest_runtest_setup(item):
    if reason := unavailable():
        pytest.skip(reason)


@pytest.fixture
def real_node(plane):
    """`real_node(**spec)` starts the node, and waits until it offers its cards."""
    made = []
    with ExitStack() as stack:

        def start(**spec):
            made.append(stack.enter_context(RealNode(plane, NodeSpec("real", **spec))))
            return made[-1]

        yield start
    for node in made:
        print(f"--- kubelet\n{node.kubelet.logs()[-4000:]}\n--- agent\n{node.agent.logs()}")
