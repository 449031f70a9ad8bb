"""NVIDIA's real hook, given the agent's variables. The driver is the stand-in, which enforces nothing."""

import json
import os
import subprocess

import pytest

from cluster import names
from lab.manifests import pod
from tests.agent.conftest import machine, plugin_node  # noqa: F401 - fixtures
from tests.agent.looking import MIB
from tests.rigs.nvml import library
from tests.rigs.stack import nvidia
from tests.rigs.stack.stack import unavailable

pytestmark = pytest.mark.skipif(bool(unavailable()), reason=unavailable())


def test_the_hook_sets_the_pods_size_as_its_limit_on_each_card(plugin_node, tmp_path):  # noqa: F811
    node, kubelet, _ = plugin_node(cards=3, replicas=4, memory_limit="auto", driver_615=True, cgroup_v2=True)
    cards = [card.uuid for card in node.nvml.cards[1:]]
    bound = kubelet.bind(pod("a", 2, resource=names.PLUGIN_GPU, policy={"memory": "6Gi"}), *cards)
    env = [f"{each.key}={each.value}" for each in kubelet.allocate(bound, count=2).envs]

    (tmp_path / "config.json").write_text(json.dumps({"process": {"env": env}}))
    (libraries := tmp_path / "usr/lib64").mkdir(parents=True)
    (libraries / library.NAME).write_bytes(library.compiled("-DMEMORY_LIMITS").read_bytes())
    hook = [nvidia.programs() / "nvidia-cdi-hook", "apply-cuda-memory-limits", f"--driver-root={tmp_path}"]
    # The hook insists on cgroup v2, which it gets in a mount namespace of its own.
    on_v2 = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -rt cgroup2 none /mnt && mount -B /mnt /sys/fs/cgroup && "$@"',
    ]
    subprocess.run(
        [*on_v2, "sh", *hook, *(f"--gpu-id={card}" for card in cards)],
        input=json.dumps({"pid": os.getpid(), "bundle": str(tmp_path)}).encode(),
        env=os.environ | node.nvml.env,
        check=True,
    )

    assert [limit[:3] for limit in node.nvml.limits()] == [(card, 0, 6144 * MIB) for card in cards]
