"""Keeps room for the pods that are first in line, and evicts pods. Only `_evictor.py` does I/O."""
