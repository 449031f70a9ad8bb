"""One stack for the whole run. Marks give its setup, and a test's pods and faults are removed after it."""

import pytest

from cluster import names
from lab._stack.plugin import Plugin
from lab._stack.stack import Stack, unavailable
from lab.helm import NAMESPACE
from lab.wait import eventually


def pytest_addoption(parser):
    parser.addoption(
        "--exact-image", action="store_true", help="run the whole Dockerfile after a change of the source too"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "plugin(**fields): the device plugin's setup for the `stack` fixture")


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(600, func_only=True))  # the first set-up builds for minutes


@pytest.fixture(scope="session")
def shared_stack(pytestconfig):
    if reason := unavailable():
        pytest.skip(reason)
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print()
        started = Stack(exact_image=pytestconfig.getoption("exact_image", default=False))
    with started:
        yield started


@pytest.fixture
def stack(shared_stack, request):
    """The stack, as the nearest `chart` and `plugin` marks say. The toolkit follows `agent.runtime`."""
    chart, plugin = (
        getattr(request.node.get_closest_marker(name), "kwargs", {}) for name in ("chart", "plugin")
    )
    # One replica each halves the cost of an upgrade.
    values = chart | {part: {"replicas": 1} | chart.get(part, {}) for part in ("webhook", "scheduler")}
    shared_stack.set_runtime(chart.get("agent", {}).get("runtime", "legacy"))
    shared_stack.set_plugin(Plugin(**plugin))
    shared_stack.upgrade(**values)
    offered = [Plugin(**plugin).replicas] * len(shared_stack.nvml.cards)
    eventually(lambda: [card["replicas"] for card in shared_stack.reported()] == offered, what="the agent")
    eventually(lambda: is_empty(shared_stack), what="the extender to see empty cards")
    yield shared_stack
    print(shared_stack.diagnosis())
    tidy(shared_stack)


@pytest.fixture
def kube(stack):
    """The administrator's client."""
    return stack.kube


def is_empty(stack):
    cards = stack.ledger_cards()
    known = {card["uuid"] for card in cards} >= {card.uuid for card in stack.nvml.cards}
    return known and not any(card["charges"] or card["strayMiB"] for card in cards)


def tidy(stack):
    stack.node.kubelet.start()
    stack.repair_nvml()
    for process in [process for card in stack.nvml.cards for process in card.processes]:
        stack.end(process)
    stack.shell("kubectl delete deployments,replicasets,jobs,pods,resourcequotas --all --timeout=2m")
    stack.shell(f"kubectl delete pods -n {NAMESPACE} -l {names.HOLDER_LABEL} --timeout=2m")
    stack.wait_for_gpupack()
