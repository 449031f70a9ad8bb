"""The lab's exception."""

from cluster.errors import GpupackError


class LabError(GpupackError):
    """The lab can't be set up, or one of its processes failed."""
