"""The parsers of cgroup paths and device IDs, on any text."""

import os.path
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent.cgroups import owner_of
from agent.nvml.limits import unified_path
from agent.offers import DeviceIds
from agent.sources import Gpu, Owner

UID, CID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0", "ab" * 32

quick = settings(max_examples=200, derandomize=True, deadline=None)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=10).map("".join)


@quick
@given(made_of("GPU-a", "nvidia0", "/gi1", "/vgpu", "::", "7", "7" * 12, "-", "\u0663", "\u00b2"))
@example("G/vgpu" + "7" * 46)  # too large for the GpuNode's schema, so no write would succeed
@example("GPU-a::" + "7" * 5000)  # too long for int()
def test_any_device_id_gives_a_replica_number_that_can_be_stored(device_id):
    _, number = DeviceIds([Gpu("GPU-a", minor=0)]).split(device_id)
    assert 0 <= number < 2**31


@quick
@given(made_of("/", "..", "docker", "cd" * 32, ".scope", ":", "\r", "\x85", "0::"))
def test_a_containers_own_sub_cgroups_still_belong_to_it(below):
    assert owner_of(f"0::/kubepods/pod{UID}/{CID}/{below}\n") == Owner(UID, CID)


@quick
@given(made_of("0::", "/", "..", ".", "a", "\n", "1:cpu:"))
@example("0:://../x")
def test_a_limit_is_never_read_outside_the_cgroup_root(text):
    assert Path(os.path.normpath(Path("/root") / unified_path(text))).is_relative_to("/root")
