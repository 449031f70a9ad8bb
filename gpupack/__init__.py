"""The command line: it wires the services together, and holds the tools for people."""

from cluster._renames import keep_working
from gpupack import _released

keep_working(_released.MODULES, _released.NAMES)
