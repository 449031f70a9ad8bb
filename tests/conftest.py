"""One real control plane for the whole run, emptied after each test that uses it."""

import pytest

from lab.cleanup import Checkpoint
from lab.control_plane import ControlPlane
from lab.fleet import Fleet


@pytest.fixture(scope="session")
def shared_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture(scope="session")
def pristine(shared_plane):
    return Checkpoint(shared_plane.kube)


@pytest.fixture
def plane(shared_plane, pristine):
    """etcd and the API server. Whatever a test creates there is deleted after it."""
    shared_plane.kube.warnings.clear()
    yield shared_plane
    if not shared_plane.api_server.running:
        shared_plane.restart_api_server()
    pristine.restore()


@pytest.fixture
def kube(plane):
    """The administrator's client."""
    return plane.kube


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


@pytest.fixture
def fleet(plane):
    """Simulated GPU nodes, with no gpupack but their agents. It starts empty."""
    with Fleet(plane) as nodes:
        yield nodes
