"""NVIDIA's programs, and the driver and container toolkit on the stack's node."""

import os
import shutil
import stat
from pathlib import Path
from typing import Literal

from lab import tools
from lab.hardware import NodeSpec
from tests.rigs.nvml import library
from tests.rigs.nvml.state import Card, StandIn
from tests.rigs.stack.cache import cached, run
from tests.rigs.stack.plane import NodeSandbox

Runtime = Literal["legacy", "cdi"]
"""The layouts that the chart's `agent.runtime` has these names for.

legacy: NVIDIA's runtime is the node's default, in the toolkit's default mode.
cdi: as under the GPU Operator, runc is the default, and the runtime class `nvidia` resolves CDI names.
"""

DRIVER_ROOT = "/run/nvidia/driver"
STATE_FOLDER = "/var/lib/kubelet/pod-resources/nvml"  # where the stand-in looks by default
DEFAULT_RUNTIME, NVIDIA_RUNTIME = "/run/nvidia/default-runtime", "/run/nvidia/nvidia-runtime"
CDI_ANNOTATION_PREFIX = "nvidia.cdi.k8s.io/"

_DRIVER_VERSION = "580.00"  # as the stand-in reports it
_LIBRARIES = f"{DRIVER_ROOT}/usr/lib/x86_64-linux-gnu"
_CONFIG = "/run/nvidia/config.toml"
_MAJOR, _UVM_MAJOR = 195, 510
_SMI = '#!/bin/sh\nfor node in /dev/nvidia[0-9]*; do test -c "$node" && echo "GPU: $node"; done\n'

_GO = ("go-nocgo ==1.26.3",)  # without conda-forge's C compiler; cgo uses the host's
_PLUGIN = ["github.com/NVIDIA/k8s-device-plugin/cmd/nvidia-device-plugin@v0.20.2"]
_DRA_DRIVER = ["sigs.k8s.io/dra-driver-nvidia-gpu/cmd/gpu-kubelet-plugin@v0.4.1"]
_TOOLKIT = [
    f"github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-{name}@v1.20.2"
    for name in ("container-runtime", "container-runtime-hook", "ctk", "cdi-hook")
]


def programs() -> Path:
    """Return the folder with NVIDIA's device plugin and toolkit."""
    return _installed("nvidia", "Building NVIDIA's device plugin and toolkit", _PLUGIN, _TOOLKIT)


def dra_driver() -> Path:
    """Return the folder with the kubelet plugin of NVIDIA's DRA driver."""
    return _installed("nvidia-dra", "Building NVIDIA's DRA driver", _DRA_DRIVER)


def _installed(name: str, what: str, *modules: list[str]) -> Path:
    """Return a folder with the programs of these modules, which `go install` builds once."""

    def build(folder: Path) -> None:
        work = folder / "work"
        caches = {each: str(work / each) for each in ("GOCACHE", "GOMODCACHE", "GOPATH")}
        env = caches | {"GOBIN": str(folder), "GOROOT": "", "CGO_ENABLED": "1", "CC": "gcc", "CXX": "g++"}
        for packages in modules:
            run(tools.binary("go", _GO), "install", *packages, env=env)
        shutil.rmtree(work)

    return cached(name, (_GO, *modules), what, build)


def install_driver(sandbox: NodeSandbox, spec: NodeSpec) -> StandIn:
    """Put the libraries, nvidia-smi and device nodes of `spec`'s cards on the node. Return its NVML."""
    for name in ("libnvidia-ml", "libcuda"):
        file = sandbox.path(f"{_LIBRARIES}/{name}.so.{_DRIVER_VERSION}")
        shutil.copy(library.compiled(f"-Wl,-soname,{name}.so.1"), file)  # libcuda has only to exist
        file.with_name(f"{name}.so.1").symlink_to(file.name)
    _write_script(sandbox.path(f"{DRIVER_ROOT}/usr/bin/nvidia-smi"), _SMI)
    numbers = {f"nvidia{minor}": (_MAJOR, minor) for minor in range(spec.cards)}
    numbers |= {
        "nvidiactl": (_MAJOR, 255),
        "nvidia-uvm": (_UVM_MAJOR, 0),
        "nvidia-uvm-tools": (_UVM_MAJOR, 1),
    }
    for name, pair in numbers.items():
        os.mknod(sandbox.path(f"{DRIVER_ROOT}/dev/{name}"), stat.S_IFCHR | 0o666, os.makedev(*pair))
    nvml, model = StandIn(sandbox.path(STATE_FOLDER)), spec.model
    with nvml.change():
        nvml.cards = [
            Card(spec.card_uuid(index), model.name, model.memory_mib, model.reserved_mib)
            for index in range(spec.cards)
        ]
    return nvml


def configure_toolkit(sandbox: NodeSandbox, runtime: Runtime) -> None:
    """Set up the toolkit for the containers that start from now on. containerd needs no restart."""
    folder, runc = programs(), shutil.which("runc")
    sandbox.path(_CONFIG).write_text(f"""
        accept-nvidia-visible-devices-as-volume-mounts = true
        nvidia-container-cli.root = "{DRIVER_ROOT}"
        nvidia-ctk.path = "{folder}/nvidia-cdi-hook"
        nvidia-container-runtime-hook.path = "{folder}/nvidia-container-runtime-hook"
        [nvidia-container-runtime]
        mode = "{"cdi" if runtime == "cdi" else "auto"}"
        runtimes = ["{runc}"]
        [nvidia-container-runtime.modes.cdi]
        spec-dirs = ["/run/cdi"]
        annotation-prefixes = ["{CDI_ANNOTATION_PREFIX}"]
        default-kind = "{"management." * (runtime == "cdi")}nvidia.com/gpu"
    """)
    nvidia = f"env NVIDIA_CTK_CONFIG_FILE_PATH={_CONFIG} {folder}/nvidia-container-runtime"
    for script, command in {
        NVIDIA_RUNTIME: nvidia,
        DEFAULT_RUNTIME: runc if runtime == "cdi" else nvidia,
    }.items():
        _write_script(sandbox.path(script), f'#!/bin/sh\nexec {command} "$@"\n')
    if runtime == "cdi":
        sandbox.run(
            *(folder / "nvidia-ctk", "cdi", "generate", "--output=/run/cdi/management.yaml"),
            *("--mode=management", "--vendor=management.nvidia.com", "--class=gpu"),
            *(f"--driver-root={DRIVER_ROOT}", f"--nvidia-cdi-hook-path={folder}/nvidia-cdi-hook"),
        )


def _write_script(path: Path, text: str) -> None:
    """Replace an executable file in one step, since containerd may be running it."""
    draft = path.with_suffix(".new")
    draft.write_text(text)
    draft.chmod(0o755)
    draft.replace(path)
