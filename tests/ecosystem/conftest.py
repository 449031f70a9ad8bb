"""A control plane for each test, since these controllers leave CRDs, webhooks and finalizers behind."""

from contextlib import ExitStack

import pytest

from lab.control_plane import ControlPlane
from lab.install import Install
from tests.extender.driver import Driver


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(3600))  # the first run builds for minutes


@pytest.fixture
def own_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def install(own_plane):
    """`install(**settings)` installs gpupack, and returns its driver."""
    with ExitStack() as stack:

        def start(**settings):
            installed = stack.enter_context(Install(own_plane, {"settings": settings}))
            stack.callback(lambda: print(installed.extender.logs()[-3000:]))
            return Driver(installed, own_plane.kube, stack.enter_context(installed.fleet()))

        yield start
