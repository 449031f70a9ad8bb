"""Which addresses a service listens on. Each case has a network of its own, with nothing but loopback."""

import shutil
import subprocess
import sys

import pytest

OWN_NETWORK = ["unshare", "--map-root-user", "--net"]
PROBE = """
import fcntl, socket, struct, sys
from cluster.serve import listen

host, kernel = sys.argv[1:]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
socket.has_ipv6 = kernel == "with IPv6"
with listen(host, 8080):
    for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
        if socket.socket(family).connect_ex((address, 8080)) == 0:
            print(address)
"""


def reached_at(host, kernel):
    command = [*OWN_NETWORK, sys.executable, "-c", PROBE, host, kernel]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture(scope="module", autouse=True)
def own_network():
    has_ipv6 = [*OWN_NETWORK, "grep", "-qx", "0", "/proc/sys/net/ipv6/conf/lo/disable_ipv6"]
    if not shutil.which("unshare") or subprocess.run(has_ipv6, capture_output=True).returncode:
        pytest.skip("needs a network namespace with IPv6, which this machine doesn't allow")


@pytest.mark.parametrize(
    ("host", "kernel", "addresses"),
    [
        ("0.0.0.0", "with IPv6", ["127.0.0.1", "::1"]),
        ("::", "without IPv6", ["127.0.0.1"]),
        ("127.0.0.1", "with IPv6", ["127.0.0.1"]),
        ("::1", "with IPv6", ["::1"]),
    ],
)
def test_an_unspecified_address_is_every_family_that_the_kernel_has(host, kernel, addresses):
    assert reached_at(host, kernel) == addresses
