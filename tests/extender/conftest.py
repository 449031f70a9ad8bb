import pytest

from tests.extender.driver import Driver


@pytest.fixture
def cluster(installed, kube, fleet):
    """gpupack from its chart, on the real control plane, with simulated GPU nodes."""
    return Driver(installed, kube, fleet)
