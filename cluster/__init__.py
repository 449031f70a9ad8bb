"""The types, settings and Kubernetes client that every part of gpupack shares."""

from cluster import _released
from cluster._renames import keep_working

keep_working(_released.MODULES, _released.NAMES)
