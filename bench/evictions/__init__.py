"""Benchmarks of evictions: `over_size` in simulated time, `planning` in CPU time, `start` in real time."""
