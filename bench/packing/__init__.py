"""Measures how well gpupack packs."""
