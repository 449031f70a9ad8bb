"""NVML, kept at arm's length: its calls have no timeout and can hang in the kernel for good.

``source`` runs in the agent and looks after a child process. ``driver`` and ``card`` run in that
child, and are the only modules that load the library.
"""
