"""Installs vcam outside the checkout, as a wheel and from a git URL, with pip and with uv, and runs the camera."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).resolve().parents[1]
UV = [sys.executable, "-m", "uv"]
SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"


def run(*command: object, directory: Path, **environment: object) -> None:
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    subprocess.run([*map(str, command)], check=True, cwd=directory, env=variables)


def install(tool: str, source: str, directory: Path) -> Path:
    if tool == "uv":
        tool_directories = {"UV_TOOL_DIR": directory / "tools", "UV_TOOL_BIN_DIR": directory / SCRIPTS}
        run(*UV, "tool", "install", "-q", "--python", "3.14", source, directory=directory, **tool_directories)
    else:
        run(*UV, "venv", "-q", "--seed", "--allow-existing", "--python", "3.14", ".", directory=directory)
        run(shutil.which("pip", path=directory / SCRIPTS), "install", "-q", "--no-compile", source, directory=directory)
    return Path(shutil.which("vcam", path=directory / SCRIPTS) or "")


def main() -> None:
    with TemporaryDirectory() as name:
        run(*UV, "build", "-q", "--wheel", "--out-dir", name, directory=CHECKOUT)
        for source in (str(next(Path(name).glob("*.whl"))), f"git+{CHECKOUT.as_uri()}"):
            for tool in ("pip", "uv"):
                with TemporaryDirectory() as position:
                    vcam, directory = install(tool, source, Path(position)), Path(position)
                    options = "--camera", CHECKOUT / "docs/app.png", "--output", "out.mp4", "--seconds", "10"
                    run(vcam, "run", "--no-pose", *options, directory=directory, XDG_CONFIG_HOME=directory)
                    run(vcam, "convert", CHECKOUT / "docs/app.png", "out.png", directory=directory)
                    print(f"{source} installs with {tool}, and runs.")


if __name__ == "__main__":
    main()
