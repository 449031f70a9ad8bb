"""What the lab raises when it can't do its job."""

from cluster.errors import GpupackError


class LabError(GpupackError):
    """The lab can't be set up, or one of its processes failed."""
