"""Rigs that only tests and benchmarks use. The wheel has none of them."""
