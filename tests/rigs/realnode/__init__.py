"""A node with a real kubelet, containerd and containers, in namespaces of its own. It needs root."""
