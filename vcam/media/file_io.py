"""Checks on the files that a command reads, and all-or-nothing writing of those that it makes."""

import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from vcam_models.errors import VcamError
from vcam_models.utils.atomic_write import create_file_like, replace_file

_logger = logging.getLogger(__name__)


def require_readable_file(path: Path) -> Path:
    path = Path(os.path.expanduser(path))  # `Path.expanduser` raises on a name such as "~draft.png"
    if not os.path.isfile(path):
        cause = "is not a file" if os.path.exists(path) else "does not exist"
        raise VcamError(f"{path} {cause}. Check the path.")
    if not os.access(path, os.R_OK):
        raise VcamError(f"You may not read {path}. Change its permissions.")
    if not path.stat().st_size:
        raise VcamError(f"{path} is empty. Save or copy it again.")
    return path


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths name one file, through any link, whether or not it exists yet."""
    one, other = (os.path.realpath(os.path.expanduser(path)) for path in (first, second))
    return one == other or (os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other))


def check_output_path(path: Path, suffixes: Collection[str], inputs: Iterable[Path], overwrite: bool) -> Path:
    path = Path(os.path.expanduser(path))
    if suffixes and path.suffix.lower() not in suffixes:
        raise VcamError(f"{path} is not a format that this can write. End its name in one of: {' '.join(suffixes)}")
    if any(is_same_file(path, source) for source in inputs):
        raise VcamError(f"{path} is also used by this command, so it cannot be the output. Choose another name.")
    if os.path.exists(path) and not path.is_file():
        raise VcamError(f"{path} is a folder or a device. Name a file.")
    if os.path.lexists(path) and not overwrite:
        raise VcamError(f"{path} already exists. Choose another name, or add --overwrite.")
    return path


def find_unused_path(path: Path) -> Path:
    """Return `path`, or else the first unused one of `NAME-2.EXT`, `NAME-3.EXT` and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not os.path.lexists(each))


def create_temp_file(path: Path, name: str | None = None) -> Path:
    """Create an empty file beside `path`, which nobody may read who may not read `path`."""
    return _create_beside(path, lambda temp_path: create_file_like(temp_path, path), name)


def publish_file(temp_path: Path, path: Path, overwrite: bool) -> None:
    """Rename a finished file to `path`, or to an unused name if `path` was taken meanwhile."""
    is_free = not os.path.lexists(path) or (overwrite and path.is_file())
    destination = path if is_free else find_unused_path(path)
    replace_file(temp_path, destination)
    if not is_free:
        _logger.warning("%s appeared while vcam worked, so the output is %s.", path, destination)


@contextmanager
def atomic_output_file(
    path: Path, suffixes: Collection[str], inputs: Iterable[Path], overwrite: bool
) -> Iterator[Path]:
    """Yield a temporary file beside `path`, which is published only if the block ends without an error."""
    path = check_output_path(path, suffixes, inputs, overwrite)
    temp_path = create_temp_file(path)
    try:
        yield temp_path
        publish_file(temp_path, path, overwrite)
    finally:
        temp_path.unlink(missing_ok=True)


@contextmanager
def atomic_output_directory(path: Path) -> Iterator[Path]:
    """Like `atomic_output_file`, for a directory. It replaces only an empty directory."""
    path = Path(os.path.realpath(os.path.expanduser(path)))
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise VcamError(f"{path} already exists. Name a new or empty folder.")
    temp_path = _create_beside(path, Path.mkdir)
    try:
        yield temp_path
        if path.exists():
            path.rmdir()
        temp_path.rename(path)
    finally:
        shutil.rmtree(temp_path, ignore_errors=True)


def _create_beside(path: Path, create: Callable[[Path], None], name: str | None = None) -> Path:
    temp_path = find_unused_path(path.absolute().with_name(name or f".vcam-{os.urandom(6).hex()}{path.suffix}"))
    try:
        create(temp_path)
    except OSError as error:
        raise VcamError(f"Cannot write in {temp_path.parent}: {error.strerror}. Choose another folder.") from error
    return temp_path
