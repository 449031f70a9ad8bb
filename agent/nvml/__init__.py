"""Reads NVML in a child process, since its calls have no timeout and can hang in the kernel for good.

``source`` runs in the agent and manages the child. ``driver`` and ``card`` run in that
child, and are the only modules that load the library.
"""
