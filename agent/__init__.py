"""The node agent: reads NVML and the kubelet, and publishes a GpuNode and metrics."""
