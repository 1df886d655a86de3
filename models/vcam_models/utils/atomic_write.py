"""Writes a file or a directory under a temporary name, and then renames it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory


def create_file_like(temp_path: Path, path: Path) -> None:
    """Create an empty file that is no more open to other users than `path` is."""
    temp_path.touch(path.stat().st_mode & 0o777 | 0o600 if path.exists() else 0o666, exist_ok=False)


def replace_file(temp_path: Path, path: Path) -> None:
    """Rename `temp_path` to `path`, whose permissions it keeps."""
    with temp_path.open("ab") as file:  # or a power cut could leave an empty file at `path`
        os.fsync(file.fileno())
    with suppress(OSError):  # `path` need not exist, and some file systems have no permissions
        shutil.copymode(path, temp_path)
    temp_path.replace(path)


@contextmanager
def atomic_write_path(path: Path) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` if the block ends without an error."""
    path = Path(os.path.realpath(path))  # a symlink stays a symlink
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".vcam-{os.urandom(6).hex()}")
    try:
        create_file_like(temp_path, path)
        yield temp_path
        replace_file(temp_path, path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_write_path(path) as temp_path:
        temp_path.write_bytes(content)


@contextmanager
def atomic_write_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that replaces `path`, whole, if the block ends without an error."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".vcam-", dir=path.parent) as parent:
        (temp_path := Path(parent, "new")).mkdir()
        yield temp_path
        if path.exists():
            path.rename(Path(parent, "old"))
        temp_path.rename(path)
