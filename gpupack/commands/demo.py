"""`gpupack demo`."""

import signal
from typing import Annotated

from typer import Option

from lab.tools import require_linux


def demo(
    keep: Annotated[bool, Option("--keep", help="Leave the cluster up afterwards, until Ctrl-C.")] = False,
) -> None:
    """Run one workload with plain kube-scheduler, then with gpupack.

    The control plane is real, and runs on loopback. The GPUs are simulated.
    It needs no cluster, container runtime or GPU, and never reads your kubeconfig.
    """
    require_linux()
    from gpupack.demo.story import tell  # only now: much of the lab can't be imported elsewhere

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    tell(keep=keep)
