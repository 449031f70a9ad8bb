"""A real Kubernetes control plane with simulated GPU nodes, for the demo, tests and benchmarks."""
