"""Runs the real command line in a process of its own."""

import subprocess
import sys

VCAM = [sys.executable, "-m", "vcam_ui"]


def run_cli(*arguments, cwd=None):
    done = subprocess.run([*VCAM, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


def run_cli_expecting_error(*arguments, cwd=None):
    """The message, once it is known to be short and to come with a failing status."""
    done = subprocess.run([*VCAM, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=600)
    assert done.returncode != 0
    assert 1 <= len(done.stderr.splitlines()) <= 2, done.stderr
    return done.stderr
