"""One stack for the whole run. Marks give its setup, and a test's pods and faults are removed after it."""

import pytest

from cluster import names
from lab.helm import NAMESPACE
from lab.wait import eventually
from tests.rigs.stack.plugin import Plugin
from tests.rigs.stack.stack import Stack, unavailable


def pytest_addoption(parser):
    parser.addoption(
        "--exact-image", action="store_true", help="run the whole Dockerfile after a change of the source too"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "plugin(**fields): the device plugin's setup for the `stack` fixture")


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(600, func_only=True))  # the first set-up builds for minutes


def pytest_collection_modifyitems(items):
    """Run the tests with equal chart values together, since each change of them restarts gpupack."""
    places = [place for place, item in enumerate(items) if "stack" in item.fixturenames]
    ordered = sorted(
        (items[place] for place in places), key=lambda item: [*map(repr, marked(item, "chart").items())]
    )
    for place, item in zip(places, ordered, strict=True):
        items[place] = item


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    stack = (item.funcargs or {}).get("shared_stack")
    if report.failed and stack and not stack.sandbox.closed:  # the last test's teardown closes it
        report.sections.append(("The stack", stack.diagnosis()))
    return report


def marked(item, name):
    """Return the keywords of a test's nearest mark of this name."""
    return getattr(item.get_closest_marker(name), "kwargs", {})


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
    chart, plugin = marked(request.node, "chart"), marked(request.node, "plugin")
    # One replica each halves the cost of an upgrade.
    values = chart | {part: {"replicas": 1} | chart.get(part, {}) for part in ("webhook", "scheduler")}
    shared_stack.set_runtime(chart.get("agent", {}).get("runtime", "legacy"))
    shared_stack.set_plugin(Plugin(**plugin))
    shared_stack.upgrade(**values)
    offered = [Plugin(**plugin).replicas] * len(shared_stack.nvml.cards)
    eventually(lambda: [card["replicas"] for card in shared_stack.reported()] == offered, what="the agent")
    eventually(lambda: is_empty(shared_stack), what="the extender to see empty cards")
    yield shared_stack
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
