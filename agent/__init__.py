"""The node agent: NVML and the kubelet in, a GpuNode and metrics out."""
