"""Builds the command that adds an extra to this installation of vcam."""

import json
import shlex
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit


def get_install_command(extra: str, package: str | None = None) -> str:
    """Return the command that adds `extra` and `package`. It names vcam's source, as vcam is on no package index."""
    distribution = next(iter(metadata.distributions(name="vcam")), None)
    origin = json.loads(distribution and distribution.read_text("direct_url.json") or "{}")  # noqa: RUF021
    is_uv = distribution and (distribution.read_text("INSTALLER") or "").strip() == "uv"
    receipt, packages = Path(sys.prefix, "uv-receipt.toml"), [package] if package else []
    if receipt.exists():  # installing a tool again replaces its extras
        installed = tomllib.loads(receipt.read_text("utf-8"))["tool"]["requirements"][0].get("extras", [])
        options = ["--python", "{}.{}".format(*sys.version_info), "--compile-bytecode"]
        options += [f"--with={name}" for name in packages]
        return _join(["uv", "tool", "install", *options, _get_requirement(origin, sorted({extra, *installed}))])
    installer = (
        ["uv", "pip", "install", "--python", sys.executable] if is_uv else [sys.executable, "-m", "pip", "install"]
    )
    editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
    return _join([*installer, *editable, _get_requirement(origin, [extra]), *packages])


def _get_requirement(origin: dict[str, object], extras: list[str]) -> str:
    url, suffix = str(origin.get("url", "")), f"[{','.join(extras)}]"
    if "vcs_info" in origin:
        return f"vcam{suffix} @ git+{url}"
    if url.startswith("file:"):
        from urllib.request import url2pathname  # here, because the import is slow

        return url2pathname(urlsplit(url).path) + suffix
    return f"vcam{suffix} @ {url}" if url else f".{suffix}"


def _join(arguments: list[str]) -> str:
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)
