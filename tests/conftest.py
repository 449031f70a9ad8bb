"""One real control plane for the whole run, emptied after each test that uses it."""

import signal
from contextlib import ExitStack

import hypothesis
import pytest

from lab import hostname
from lab.cleanup import Checkpoint
from lab.control_plane import ControlPlane
from lab.fleet import Fleet
from lab.install import Install
from lab.wait import eventually
from tests.rigs.proxy import FaultProxy

pytest_plugins = ["tests.command_line"]

hypothesis.settings.register_profile(
    "steady", derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("steady")


def pytest_configure(config):
    config.addinivalue_line("markers", "chart(**values): the chart's values for the `installed` fixture")
    config.addinivalue_line(
        "markers", "slow: left out of `make test`, as is a test that needs a control plane"
    )
    config.addinivalue_line("markers", "main_path: in `make test`, although it needs a control plane")
    # A shell starts its background jobs with SIGINT ignored, which the programs under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared_cluster" in item.fixturenames and not item.get_closest_marker("main_path"):
            item.add_marker(pytest.mark.slow)


class SharedCluster:
    """Keeps an install running for as long as tests ask for the same one and leave it intact."""

    def __init__(self, plane):
        self.plane = plane
        self._install = self._recipe = self.proxy = None
        self._stack = ExitStack()
        self.bare = self._checkpoint = Checkpoint(plane.kube)

    def install(self, values, fault_proxy):
        if self._recipe != (values, fault_proxy):
            self.uninstall()
            self.proxy = self._stack.enter_context(FaultProxy(self.plane)) if fault_proxy else None
            server = self.proxy.server if self.proxy else None
            self._install = self._stack.enter_context(Install(self.plane, values, extender_server=server))
            self._recipe = values, fault_proxy
            self._checkpoint = Checkpoint(self.plane.kube)
        return self._install

    def uninstall(self):
        if self._install:
            self._stack.close()
            self._install = self._recipe = self.proxy = None
            self._checkpoint = self.bare
            self.bare.restore()

    def tidy(self):
        if not self.plane.api_server.running:
            self.plane.restart_api_server()
        if self.proxy:
            self.proxy.reset()
        if self._install and not self._install.intact():
            self.uninstall()
        if self._install and self._install.schedulers:
            self._empty_the_ledger()
        else:
            self._checkpoint.restore()
        self.plane.kube.warnings.clear()

    def _empty_the_ledger(self):
        """The next test may reuse the names. Nodes go last, since the ledger shows the rest only by node."""

        def nodes():
            return self._install.ledger()["nodes"].values()

        def forgotten(node):
            pools = node["resources"].values()
            pods = any(pool["unreported"] or any(card["charges"] for card in pool["cards"]) for pool in pools)
            return node["stale"] and not pods

        self._checkpoint.restore(sparing=["Node"])
        eventually(lambda: all(map(forgotten, nodes())), what="the extender to forget pods and readings")
        self._checkpoint.restore()
        eventually(lambda: not nodes(), what="the extender to forget the nodes")


@pytest.fixture(scope="session")
def shared_cluster():
    with ControlPlane() as plane:
        shared = SharedCluster(plane)
        yield shared
        shared.uninstall()


@pytest.fixture(scope="session")
def shared_plane(shared_cluster):
    """For a module that sets up its own state once. It must call `pristine.restore()` at its end."""
    return shared_cluster.plane


@pytest.fixture(scope="module")
def pristine(shared_cluster):
    shared_cluster.uninstall()
    return shared_cluster.bare


@pytest.fixture
def plane(shared_cluster, request):
    """etcd and the API server. Whatever a test creates there is deleted after it."""
    if "installed" not in request.fixturenames:
        shared_cluster.uninstall()
    yield shared_cluster.plane
    shared_cluster.tidy()


@pytest.fixture
def kube(plane):
    """The administrator's client."""
    return plane.kube


@pytest.fixture
def installed(shared_cluster, plane, request):
    """gpupack, from its chart. The nearest `chart` mark gives the values."""
    mark = request.node.get_closest_marker("chart")
    values = mark.kwargs if mark else {}
    if values.get("scheduler", {}).get("replicas", 1) > 1 and not hostname.available():
        pytest.skip("several scheduler replicas need a UTS namespace each, which this machine doesn't allow")
    install = shared_cluster.install(values, "proxy" in request.fixturenames)
    earlier = [len(container.logs()) for container in install.containers()]
    yield install
    for container, length in zip(install.containers(), earlier, strict=True):
        print(f"--- {container.process.name}\n{container.logs()[length:][-4000:]}")


@pytest.fixture
def proxy(installed, shared_cluster):
    """A fault proxy between the installed extender and the API server."""
    return shared_cluster.proxy


@pytest.fixture
def fleet(plane, request):
    """Simulated GPU nodes, none at first. Beside `installed`, their agents are the chart's."""
    charted = "installed" in request.fixturenames
    with request.getfixturevalue("installed").fleet() if charted else Fleet(plane) as nodes:
        yield nodes


@pytest.fixture
def spawn(plane):
    """`spawn(name, command, env)` starts a process that is killed after the test."""
    started = []

    def start(name, command, env=None):
        started.append(plane.sandbox.spawn(name, command, env))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        print(f"--- {process.name}\n{process.logs()[-4000:]}")


@pytest.fixture
def controllers(plane):
    """The controller manager, for a test that needs workloads or garbage collection."""
    process = plane.start_controllers()
    yield process
    process.kill()


@pytest.fixture
def default_scheduler(plane):
    """Plain kube-scheduler."""
    process = plane.start_scheduler()
    yield process
    process.kill()
