"""The images on the stack's node, under the names that the chart and the examples use."""

import shutil
from pathlib import Path

from lab import tools
from tests.rigs.stack.archive import Image, write_layer
from tests.rigs.stack.dockerfile import PATH, base_image, gpupack_image

BUILT = "lab.invalid/gpupack:built"  # until the README's `docker build` names it
CUDA = "docker.io/nvidia/cuda:12.4.1-base-ubuntu22.04"  # sleeps, and has a shell and Python but no CUDA
PAUSE = "registry.k8s.io/pause:3.10"

_SLEEP = ["/busybox", "sh", "-c", "trap exit TERM; /busybox sleep 86400 & wait"]


def images(scratch: Path, *, exact: bool) -> dict[str, Image]:
    """Return the images by name, building what isn't cached. Small layers are written into `scratch`."""
    base = base_image().layers
    busybox = write_layer(scratch / "busybox.tar", {"busybox": Path(str(shutil.which("busybox")))})
    scheduler = {"usr/local/bin/kube-scheduler": tools.binary("kube-scheduler")}
    # CUDA's images preset these.
    variables = ["NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"]
    return {
        BUILT: gpupack_image(scratch, exact=exact),
        CUDA: Image([*base, busybox], {"Cmd": _SLEEP, "Env": [PATH, *variables]}),
        PAUSE: Image([busybox], {"Entrypoint": _SLEEP, "User": "65535:65535"}),
        # On the base, since conda-forge's build needs glibc's loader.
        f"registry.k8s.io/kube-scheduler:v{tools.KUBERNETES_VERSION}": Image(
            [*base, write_layer(scratch / "scheduler.tar", scheduler)], {"Env": [PATH]}
        ),
    }
