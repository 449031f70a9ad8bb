"""The node agent: reads NVML and the kubelet, and publishes a GpuNode and metrics."""

from agent import _released
from cluster._renames import keep_working

keep_working(_released.MODULES, _released.NAMES)
