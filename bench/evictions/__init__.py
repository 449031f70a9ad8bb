"""Benchmarks of evictions: `over_size` in simulated time, and `planning` in CPU time."""
