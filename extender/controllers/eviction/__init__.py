"""Keeps room for the pods that are first in line, and evicts pods. Only `evictor.py` does I/O."""
