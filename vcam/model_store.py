"""Lists, adds and fetches the models of the catalogue."""

import logging
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from vcam_models import catalog
from vcam_models.errors import VcamError
from vcam_models.manifest import open_model, sha256
from vcam_models.utils.atomic_write import atomic_write_directory

from .media.file_io import require_readable_file

_logger = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 30


def listing() -> list[tuple[str, str, str]]:
    """Return each model's name, state and description."""
    state = "not fetched"
    with suppress(VcamError):
        open_model(catalog.get_model_directory("rvm"))
        state = "ready"
    return [
        ("builtin", "ready", f"vcam's own ({open_model().manifest.licence})"),
        ("rvm", state, f"{catalog.RVM.title} ({catalog.RVM.licence})"),
    ]


def add(file: Path) -> None:
    file, known = require_readable_file(file), catalog.RVM
    if file.stat().st_size != known.size or sha256(file) != known.sha256:
        name = known.url.rpartition("/")[2]
        raise VcamError(f"{file} is not the authors' {name}, which is all that vcam adds. Try `vcam models fetch rvm`.")
    from vcam_models.rvm import write_model

    with atomic_write_directory(catalog.get_model_directory("rvm")) as directory:
        write_model(file, directory, known.licence)


def fetch() -> None:
    known = catalog.RVM
    _logger.warning(
        f"Fetching {known.title} ({known.size / 1e6:.0f} MB), under the {known.licence} licence, from {known.url}"
    )
    with TemporaryDirectory() as directory:
        download = Path(directory, "rvm.onnx")
        try:
            with urlopen(known.url, timeout=_TIMEOUT_SECONDS) as response:
                download.write_bytes(response.read(known.size + 1))
        except (OSError, HTTPException) as error:
            raise VcamError(f"The download failed ({error}). Try again, or use `vcam models add FILE`.") from error
        if sha256(download) != known.sha256:
            raise VcamError("The download has the wrong hash, so it was thrown away. Try again.")
        add(download)
