"""When the agent offers gpupack.io/gpu."""

import socket

from agent.plugin.server import PluginServer
from agent.report import Report
from agent.sources import PodResources
from cluster.names import GPU
from cluster.settings import Settings


def test_it_is_offered_only_once_the_cards_are_listed(tmp_path_factory):
    root = tmp_path_factory.mktemp("k")  # a socket's path must be short
    (root / "device-plugins").mkdir()
    plugin = PluginServer(None, None, root, Settings(pinning="plugin"))
    failed, offered = Report(0, error="no NVML"), PodResources(offered={GPU: ("GPU-a::0", "GPU-a::1")})
    with socket.socket(socket.AF_UNIX) as stock_plugin:
        stock_plugin.bind(str(root / "device-plugins/nvidia-gpu.sock"))
        stock_plugin.listen()

        plugin.update(failed, offered, cards_listed=False)
        assert not plugin._healthy
        assert plugin.warning.endswith("NVML has yet to list its cards")

        plugin.update(failed, offered, cards_listed=True)  # as last known
        assert (plugin._healthy, plugin.warning) == (True, "")
