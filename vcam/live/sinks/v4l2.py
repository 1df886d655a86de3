"""Lists the loopback devices on Linux, and diagnoses why one fails to open."""

import os
import re
from contextlib import suppress
from pathlib import Path

from vcam_models.errors import VcamError

SYSFS = Path("/sys/class/video4linux")
MODULE = Path("/sys/module/v4l2loopback")
MODULE_OPTIONS = "exclusive_caps=1 card_label=vcam"
_MODPROBE = f"sudo modprobe v4l2loopback {MODULE_OPTIONS}"
# vcam's label first. Any other label may be a laptop's own webcam, which some drivers present as a loopback.
_USABLE_LABELS = ("vcam", "dummy video device", "loopback video device", "obs virtual camera")


def list_loopback_devices() -> dict[str, str]:
    """Return the labels of the loopback devices, by path."""
    nodes = sorted(attribute.parent for attribute in SYSFS.glob("video*/max_openers"))
    return {f"/dev/{node.name}": (node / "name").read_text(errors="replace").strip() for node in nodes}


def find_loopback() -> tuple[str, str]:
    devices = list_loopback_devices()
    for usable in _USABLE_LABELS:
        for device, label in devices.items():
            if usable in label.lower():
                return device, label
    if devices:
        fix = f"Add one with `sudo v4l2loopback-ctl add -x 1 -n vcam`, or unload the driver and run `{_MODPROBE}`."
        raise VcamError(f"No virtual camera is labelled vcam (found: {', '.join(devices.values())}). {fix}")
    raise VcamError(f"The virtual camera's driver is not loaded. Install v4l2loopback-dkms, then run `{_MODPROBE}`.")


def find_own_loopback() -> str | None:
    with suppress(VcamError):
        return find_loopback()[0]
    return None


def get_driver_version() -> tuple[int, ...]:
    """Return the driver's version, or an empty tuple if it reports none."""
    try:
        return tuple(map(int, re.findall(r"\d+", (MODULE / "version").read_text())[:3]))
    except OSError:
        return ()


def list_device_users(device: str) -> list[str]:
    """Return the other programs that have `device` open, as far as this user may see."""
    names = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int(process.name) != os.getpid() and any(
                os.path.realpath(link) == device for link in process.glob("fd/*")
            ):
                names[process.name] = (process / "comm").read_text(errors="replace").strip()
    return [f"{name} (process {number})" for number, name in names.items()]


def describe_open_error(device: str) -> str:
    """Return the cause of a failed open, and its fix."""
    if os.path.exists(device) and not os.access(device, os.R_OK | os.W_OK):
        return f"You may not use {device}. Run `sudo usermod -aG video $USER`, then log out and in again."
    users = " and ".join(list_device_users(device)) or "another program"
    return f"It is in use by {users}. Close that, or turn its camera off."
