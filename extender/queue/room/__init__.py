"""Finds the node on which to keep room for a waiting pod, and the pods that must leave it."""
