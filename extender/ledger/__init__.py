"""Pods, nodes and readings, added up into what is free on each card. No I/O."""
