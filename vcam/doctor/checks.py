"""The checks of `vcam doctor` and of the first run."""

import os
import subprocess
import sys
from pathlib import Path

from vcam_engines.nvidia import system
from vcam_engines.pose import model_files
from vcam_models.errors import VcamError
from vcam_models.manifest import open_model

from ..control.settings_file import get_settings_path, read_settings_file
from ..live.messages import OutputConfig
from ..live.sinks import v4l2
from ..live.sources import webcam
from ..live.sources.capture import is_file
from ..log_setup import get_log_path
from ..settings import Settings
from . import linux_driver
from .finding import Finding

_OBS_FILTER = r"CLSID\{A3FCE0F5-3493-419F-958A-ABA1250EC20B}"
_OBS_EXTENSION = "com.obsproject.obs-studio.mac-camera-extension"
_PICK_OBS = Finding("Driver", "ok", 'In your call app, pick the camera called "OBS Virtual Camera".')
_PRIVACY_SETTINGS = {
    "win32": "Allow it in Settings > Privacy & security > Camera > Let desktop apps access your camera.",
    "darwin": "Allow it in System Settings > Privacy & Security > Camera.",
}


def run_checks(is_running: bool) -> list[Finding]:
    """Run every check. If `is_running`, vcam holds the devices itself, so they are not opened."""
    saved = read_settings_file(get_settings_path())
    settings, findings = saved.settings, [Finding("Settings", "problem", saved.warning)] if saved.warning else []
    findings += [_webcam(settings, is_running), *_driver(is_running), _gpu(), _model(settings), _pose(settings)]
    return [*findings, Finding("Log", "ok", f"The live camera's messages are in {get_log_path()}.")]


def _driver(is_running: bool) -> list[Finding]:
    if sys.platform == "win32":
        import winreg

        try:
            winreg.OpenKey(winreg.HKEY_CLASSES_ROOT, _OBS_FILTER).Close()
        except OSError:
            fix = "Run `winget install OBSProject.OBSStudio`. OBS need not run."
            return [Finding("Driver", "problem", f"OBS Studio's virtual camera is not installed. {fix}")]
        return [_PICK_OBS]
    if sys.platform == "darwin":
        listed = subprocess.run(["systemextensionsctl", "list"], capture_output=True, text=True, check=False).stdout
        if any(_OBS_EXTENSION in line and "activated enabled" in line for line in listed.splitlines()):
            return [_PICK_OBS]
        install = "" if Path("/Applications/OBS.app").exists() else "Run `brew install --cask obs`. "
        fix = "Open OBS, click Start Virtual Camera, allow its extension in System Settings, then quit OBS."
        return [Finding("Driver", "problem", f"OBS Studio's virtual camera is not active. {install}{fix}")]
    return linux_driver.check_driver(is_running)


def _webcam(settings: Settings, is_running: bool) -> Finding:
    if is_file(settings.camera):
        return Finding("Webcam", "ok", f"The file {settings.camera} plays in its place.")
    try:
        camera = webcam.find_webcam(settings.camera, webcam.list_webcams(v4l2.find_own_loopback()))
    except VcamError as error:
        # Linux lists only the devices that this user may open.
        for device in sorted(f"/dev/{node.name}" for node in v4l2.SYSFS.glob("video*")):
            if device not in v4l2.list_loopback_devices() and not os.access(device, os.R_OK | os.W_OK):
                return linux_driver.describe_permission_error("Webcam", device)
        return Finding("Webcam", "problem", str(error))
    if not is_running:
        try:
            webcam.Webcam(settings.camera, OutputConfig(), v4l2.find_own_loopback()).close()
        except VcamError as error:
            return Finding("Webcam", "problem", f"{error} {_PRIVACY_SETTINGS.get(sys.platform, '')}".strip())
    return Finding("Webcam", "ok", camera.name)


def _gpu() -> Finding:
    try:
        if system.query_gpu() is None:
            return Finding("GPU", "ok", "There is no NVIDIA GPU, so vcam runs on the CPU.")
        gpu = system.require_gpu()
    except VcamError as error:
        return Finding("GPU", "note", f"vcam runs on the CPU. {error}")
    if problem := system.describe_missing_tensorrt(gpu):
        return Finding("GPU", "note", problem)
    return Finding("GPU", "ok", f"vcam will try TensorRT on the {gpu.name}. `vcam status` says which engine runs.")


def _model(settings: Settings) -> Finding:
    try:
        open_model(settings.model).verify_graph()
    except VcamError as error:
        return Finding("Model", "problem", str(error))
    return Finding("Model", "ok", f"{settings.model or 'The built-in model'} is whole.")


def _pose(settings: Settings) -> Finding:
    directory = settings.pose_models or model_files.get_cache_directory()
    if not (missing := model_files.list_missing_files(directory)):
        return Finding("Pose", "ok", f"Its models are in {directory}.")
    if settings.pose_models:
        fix = "Put it there, or run `vcam set pose_models default`."
        return Finding("Pose", "problem", f"{directory / missing[0]} is missing or damaged. {fix}")
    return Finding("Pose", "note", "Its models are fetched once, when pose is first used (36 MB).")
