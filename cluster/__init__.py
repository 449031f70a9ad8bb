"""The words that every part of gpupack shares, and its way of talking to Kubernetes."""

from cluster import _released
from cluster._renames import keep_working

keep_working(_released.MODULES, _released.NAMES)
