"""Turns an NVML error into a message that names the likely cause and its remedy."""

from contextlib import suppress
from pathlib import Path

from agent.sources import Sample
from cluster.gpunode import ErrorCode, GpuNodeStatus

NO_HARDWARE = "The node shows no NVIDIA card."

_NO_PERMISSION, _DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND, _FUNCTION_NOT_FOUND = 4, 9, 12, 13
_GPU_IS_LOST, _VERSION_MISMATCH, _UNKNOWN = 15, 18, 999

_RUNTIME = (
    "the container runtime is not NVIDIA's: install the NVIDIA Container Toolkit, then make nvidia "
    "the default runtime or give the agent and the device plugin its runtime class"
)
_RESTART = "The agent has its container restarted"
_CAUSES = {
    _NO_PERMISSION: "the agent may not open /dev/nvidia*: check its security context and SELinux",
    _DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded: install it, or see dmesg for why it fails",
    _FUNCTION_NOT_FOUND: "the driver is too old for the agent: upgrade it",
    _GPU_IS_LOST: "a card has fallen off the bus: reboot the node",
    _VERSION_MISMATCH: f"the driver was upgraded while in use. {_RESTART} to get the new library. "
    "If nvidia-smi fails on the node too, reboot the node",
    _UNKNOWN: f"the container has lost its devices in a systemd reload. {_RESTART} to get them back. "
    "If the error stays, check nvidia-smi and dmesg on the node",
}


def diagnose(code: int, text: str, proc_root: Path, pci: Path = Path("/sys/bus/pci/devices")) -> Sample:
    """Return the error sample for NVML's error code and text."""
    loaded = (proc_root / "driver/nvidia/version").exists()
    if code == _LIBRARY_NOT_FOUND:
        return _library_missing(loaded, pci)
    failed = f"NVML failed ({text}). Most likely"
    if code == _DRIVER_NOT_LOADED and loaded:
        return Sample(
            error=f"{failed} the container started before the driver, and lacks its devices. {_RESTART}",
            error_code=ErrorCode.NVML_FAILED,
            needs_new_container=True,
        )
    cause = _CAUSES.get(code, "the driver is at fault: check nvidia-smi and dmesg on the node")
    return Sample(
        error=f"{failed} {cause}",
        error_code=ErrorCode.DRIVER_NOT_LOADED if code == _DRIVER_NOT_LOADED else ErrorCode.NVML_FAILED,
        needs_new_container=code in (_VERSION_MISMATCH, _UNKNOWN),
    )


def lacks_hardware(report: GpuNodeStatus) -> bool:
    """Return whether an agent reports that its node has no NVIDIA card."""
    if report.error and report.error_code:
        return report.error_code == ErrorCode.NO_HARDWARE
    return NO_HARDWARE in report.error  # 0.1.0 stores no code


def _library_missing(driver_loaded: bool, pci: Path) -> Sample:
    missing = "The NVML library, libnvidia-ml.so.1, was not found."
    if driver_loaded:
        return Sample(
            error=f"{missing} The driver is loaded, so most likely {_RUNTIME}. {_RESTART}, in case it "
            "started before the toolkit. If the default runtime has changed since, delete the agent's pod",
            error_code=ErrorCode.LIBRARY_NOT_FOUND,
            needs_new_container=True,
        )
    if _has_card(pci):
        return Sample(
            error=f"{missing} Most likely {_CAUSES[_DRIVER_NOT_LOADED]}. Otherwise {_RUNTIME}",
            error_code=ErrorCode.DRIVER_NOT_LOADED,
        )
    return Sample(
        error=f"{missing} {NO_HARDWARE} If it has one, either its driver is missing or {_RUNTIME}",
        error_code=ErrorCode.NO_HARDWARE,
        hardware=False,
    )


def _has_card(pci: Path) -> bool:
    for device in pci.glob("*"):
        with suppress(OSError):
            vendor, kind = (device / "vendor").read_text(), (device / "class").read_text()
            if vendor.strip() == "0x10de" and kind.startswith("0x03"):  # a display controller
                return True
    return False
