"""Installs the launcher and the login entry on each system, in the user's own directories."""

import os
import plistlib
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

from vcam_models.utils.atomic_write import write_atomically

from .icon import draw_icon

_RUN_KEY = r"Software\Microsoft\Windows\CurrentVersion\Run"
_BUNDLE_ID = "vcam.tray"
_SHORTCUT = (
    "$link = (New-Object -ComObject WScript.Shell).CreateShortcut($env:VCAM_LINK);"
    "$link.TargetPath = $env:VCAM_PYTHON; $link.Arguments = '-P -m vcam_ui'; $link.IconLocation = $env:VCAM_ICON;"
    "$link.Save()"
)


def _command(*arguments: str) -> list[str]:
    python = Path(sys.executable)
    # Without -P, a directory called vcam in the home directory would shadow the installed package.
    return [
        str(python.with_name("pythonw.exe") if sys.platform == "win32" else python),
        "-P",
        "-m",
        "vcam_ui",
        *arguments,
    ]


def format_desktop_entry(command: list[str], icon: Path) -> str:
    """Return a desktop entry. Its specification has each argument quoted, and then escaped again as a string."""

    def escaped(text: str) -> str:
        return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\t", "\\t").replace("\r", "\\r")

    # Through env, since GLib resolves the program before it unescapes %% to %.
    quoted = ('"' + re.sub(r'(["`$\\])', r"\\\1", word).replace("%", "%%") + '"' for word in command)
    lines = ["[Desktop Entry]", "Type=Application", "Name=vcam", "Comment=Replace your background in video calls"]
    lines += [f"Exec=env {escaped(' '.join(quoted))}", f"Icon={escaped(str(icon))}", "Categories=AudioVideo;Video;", ""]
    return "\n".join(lines)


def _write_icon_file(suffix: str) -> Path:
    path = platformdirs.user_data_path("vcam", appauthor=False, ensure_exists=True) / f"icon{suffix}"
    if not path.exists():
        draw_icon().save(path)
    return path


def install_launcher() -> None:
    """Install the launcher. It is rewritten at each start, so that it follows a reinstall."""
    if sys.platform == "win32":
        link = Path(os.environ["APPDATA"], r"Microsoft\Windows\Start Menu\Programs\vcam.lnk")
        names = {"VCAM_LINK": str(link), "VCAM_PYTHON": _command()[0], "VCAM_ICON": str(_write_icon_file(".ico"))}
        command = ["powershell", "-NoProfile", "-Command", _SHORTCUT]
        subprocess.run(command, env=os.environ | names, creationflags=subprocess.CREATE_NO_WINDOW, check=False)
    elif sys.platform == "darwin":
        contents = Path.home() / "Applications/vcam.app/Contents"
        properties = {"CFBundleName": "vcam", "CFBundleExecutable": "vcam", "CFBundleIconFile": "icon"}
        properties |= {"CFBundleIdentifier": _BUNDLE_ID, "NSCameraUsageDescription": "vcam replaces your background."}
        write_atomically(contents / "Info.plist", plistlib.dumps(properties))
        write_atomically(contents / "Resources/icon.icns", _write_icon_file(".icns").read_bytes())
        write_atomically(contents / "MacOS/vcam", os.fsencode(f"#!/bin/sh\nexec {shlex.join(_command())}\n"))
        (contents / "MacOS/vcam").chmod(0o755)
    else:
        entry = format_desktop_entry(_command(), _write_icon_file(".png"))
        write_atomically(platformdirs.user_data_path() / "applications/vcam.desktop", os.fsencode(entry))


def _get_login_file() -> Path:
    if sys.platform == "darwin":
        return Path.home() / f"Library/LaunchAgents/{_BUNDLE_ID}.plist"
    return platformdirs.user_config_path() / "autostart/vcam.desktop"


def starts_at_login() -> bool:
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_CURRENT_USER, _RUN_KEY) as key:
            return bool(winreg.QueryValueEx(key, "vcam"))
        return False
    return _get_login_file().exists()


def set_start_at_login(starts: bool) -> None:
    command = _command("--hidden")
    if sys.platform == "win32":
        import winreg

        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, _RUN_KEY) as key, suppress(FileNotFoundError):
            if starts:
                winreg.SetValueEx(key, "vcam", 0, winreg.REG_SZ, subprocess.list2cmdline(command))
            else:
                winreg.DeleteValue(key, "vcam")
    elif not starts:
        _get_login_file().unlink(missing_ok=True)
    elif sys.platform == "darwin":
        agent = {"Label": _BUNDLE_ID, "ProgramArguments": command, "RunAtLoad": True}
        write_atomically(_get_login_file(), plistlib.dumps(agent))
    else:
        write_atomically(_get_login_file(), os.fsencode(format_desktop_entry(command, _write_icon_file(".png"))))
