"""The leader's loops, which write to the cluster."""
