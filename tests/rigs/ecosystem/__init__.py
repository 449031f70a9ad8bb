"""Real Kueue and Karpenter on the lab's control plane, for `make test-ecosystem`."""
