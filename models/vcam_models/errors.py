"""The exception that every layer raises for an error that the user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class VcamError(Exception):
    """An error for the user. Its message names the cause and the fix in a line or two."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Translate a failed import of an optional dependency into an error that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        from .utils.installation import get_install_command  # here, because its imports are slow

        command = get_install_command(extra)
        raise VcamError(f"{feature} needs {error.name}, which is not installed. Run: {command}") from error
