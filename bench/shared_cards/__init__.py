"""Compares `pinning: plugin` with `none` on nodes of several time-sliced cards."""
