"""Why NVML fails, in words that lead to the remedy."""

from contextlib import suppress
from pathlib import Path

from agent.sources import Sample

NO_HARDWARE = "The node shows no NVIDIA card."

_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND = 9, 12

_RUNTIME = (
    "the container runtime is not NVIDIA's: install the NVIDIA Container Toolkit, then make nvidia "
    "the default runtime or give the agent and the device plugin its runtime class"
)
_CAUSES = {
    4: "the agent may not open /dev/nvidia*: check its security context and SELinux",
    _DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded: install it, or see dmesg for why it fails",
    13: "the driver is too old for the agent: upgrade it",
    15: "a card has fallen off the bus: reboot the node",
    18: "the driver was upgraded while in use: reboot the node, or restart the agent if it has been",
    999: "the container may have lost its devices in a systemd reload: restart the agent's pod",
}


def diagnose(code: int, text: str, proc_root: Path, pci: Path = Path("/sys/bus/pci/devices")) -> Sample:
    """The sample to give for NVML's error code and text."""
    loaded = (proc_root / "driver/nvidia/version").exists()
    if code != _LIBRARY_NOT_FOUND:
        cause = _CAUSES.get(code, "the driver is at fault: check nvidia-smi and dmesg on the node")
        return Sample(error=f"NVML failed ({text}). Most likely {cause}")
    missing = "The NVML library, libnvidia-ml.so.1, was not found."
    if loaded:
        return Sample(error=f"{missing} The driver is loaded, so most likely {_RUNTIME}")
    if _has_card(pci):
        return Sample(error=f"{missing} Most likely {_CAUSES[_DRIVER_NOT_LOADED]}. Otherwise {_RUNTIME}")
    return Sample(
        error=f"{missing} {NO_HARDWARE} If it has one, either its driver is missing or {_RUNTIME}",
        hardware=False,
    )


def _has_card(pci: Path) -> bool:
    for device in pci.glob("*"):
        with suppress(OSError):
            vendor, kind = (device / "vendor").read_text(), (device / "class").read_text()
            if vendor.strip() == "0x10de" and kind.startswith("0x03"):  # a display controller
                return True
    return False
