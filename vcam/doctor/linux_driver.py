"""Diagnoses why v4l2loopback is missing or unusable."""

import getpass
import os
import platform
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from vcam_models.errors import VcamError

from ..live.sinks import v4l2
from .finding import Finding

ROOT = Path("/")
_TOPIC = "Driver"
_AT_BOOT = (
    f"sh -c 'echo options v4l2loopback {v4l2.MODULE_OPTIONS} > /etc/modprobe.d/vcam.conf"
    " && echo v4l2loopback > /etc/modules-load.d/vcam.conf'"
)
_LOAD = (_AT_BOOT, f"modprobe v4l2loopback {v4l2.MODULE_OPTIONS}")
_RELOAD = ("modprobe -r v4l2loopback", *_LOAD)
# By family: the command that installs the driver with the headers that building it needs.
_INSTALL = {
    "debian": "apt-get install -y v4l2loopback-dkms linux-headers-{kernel}",
    "fedora": "dnf install -y akmod-v4l2loopback kernel-devel-{kernel}",
    "arch": "pacman -S --needed --noconfirm v4l2loopback-dkms linux-headers",
    "suse": "zypper install -y v4l2loopback-kmp-default",
}
_FIREFOX = (
    "Firefox on PipeWire lists only cameras that were there when PipeWire looked. "
    "If it misses this one, leave vcam running and run `systemctl --user restart wireplumber`."
)


def check_driver(is_running: bool) -> list[Finding]:
    if not v4l2.MODULE.exists():
        return [_diagnose_unloaded_module()]
    try:
        device, label = v4l2.find_loopback()
    except VcamError:
        others = ", ".join(v4l2.list_loopback_devices().values()) or "none"
        return [Finding(_TOPIC, "problem", f"v4l2loopback has no camera for vcam (it has: {others}).", _RELOAD)]
    if not os.access(device, os.R_OK | os.W_OK):
        return [describe_permission_error(_TOPIC, device)]
    if not is_running and (users := v4l2.list_device_users(device)):
        text = f"{device} is in use by {' and '.join(users)}. Close that, or stop its virtual camera."
        return [Finding(_TOPIC, "problem", text)]
    findings = [Finding(_TOPIC, "ok", f'In your call app, pick the camera called "{label}".')]
    if "Y" not in _text(v4l2.MODULE / "parameters/exclusive_caps"):
        text = "v4l2loopback was loaded without exclusive_caps=1, so Chrome, Teams and Slack will not list it."
        findings = [Finding(_TOPIC, "problem", text, _RELOAD)]
    if any(_text(name) == "wireplumber" for name in ROOT.glob("proc/[0-9]*/comm")):
        findings.append(Finding("Firefox", "note", _FIREFOX))
    return findings


def describe_permission_error(topic: str, device: str) -> Finding:
    text = f"You may not use {device}. Join the video group, then log out and in again."
    return Finding(topic, "problem", text, (f"usermod -aG video {shlex.quote(getpass.getuser())}",))


def _diagnose_unloaded_module() -> Finding:
    kernel = platform.release()
    if _run_modinfo("filename") is None:
        family = _get_distribution_family()
        install = (_INSTALL[family].format(kernel=shlex.quote(kernel)),) if family else ()
        if any(ROOT.glob("usr/src/v4l2loopback-*")):
            text = f"v4l2loopback is installed, but was not built for this kernel ({kernel}), as after an update."
            return Finding(_TOPIC, "problem", text, (*install, "dkms autoinstall", *_LOAD))
        hint = {"fedora": " It comes from RPM Fusion.", None: " Install your system's package of it, then load it."}
        return Finding(_TOPIC, "problem", f"v4l2loopback is not installed.{hint.get(family, '')}", (*install, *_LOAD))
    lockdown = _text(ROOT / "sys/kernel/security/lockdown")
    if _text(ROOT / "sys/module/module/parameters/sig_enforce") == "Y" or (lockdown and "[none]" not in lockdown):
        signer = _run_modinfo("signer")
        if not signer or "DKMS" in signer or "Secure Boot Module" in signer:
            shim_key = ROOT / "var/lib/shim-signed/mok/MOK.der"
            key = "/var/lib/shim-signed/mok/MOK.der" if shim_key.exists() else "/var/lib/dkms/mok.pub"
            signed = "is signed with this machine's own key" if signer else "is unsigned"
            text = (
                f"Secure Boot is on, and v4l2loopback {signed}. If it will not load, run `sudo mokutil --import {key}` "
                "and `sudo dkms autoinstall --force` in a terminal, restart, and choose Enroll MOK."
            )
            return Finding(_TOPIC, "problem", text, _LOAD)
    return Finding(_TOPIC, "problem", "v4l2loopback is installed, but not loaded.", _LOAD)


def _get_distribution_family() -> str | None:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return None
    names = f"{release['ID']} {release.get('ID_LIKE', '')}"
    return next((family for family in _INSTALL if family in names), None)


def _run_modinfo(field: str) -> str | None:
    """Return a field of modinfo's output, or None if this kernel has no such module."""
    path = f"{os.getenv('PATH', '')}:/usr/sbin:/sbin"  # Debian leaves these off an ordinary user's path
    with suppress(OSError, subprocess.SubprocessError):
        command = ["modinfo", "-F", field, "v4l2loopback"]
        return subprocess.check_output(command, env={"PATH": path}, stderr=subprocess.DEVNULL, text=True).strip()
    return None


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
