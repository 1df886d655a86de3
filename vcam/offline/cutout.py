"""Cuts the people out of a photo or a video, onto transparency."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from vcam_engines.base import OutputFormat, RenderResult, get_size
from vcam_engines.cpu.kernel import blend
from vcam_models.errors import VcamError

from ..media import encodings, images
from ..media.file_io import atomic_output_directory, atomic_output_file
from ..media.image_ops import alpha_composite
from ..media.video_reader import DecodedFrame, is_photo
from ..media.video_writer import MattedFrame, VideoWriter
from ..pipeline.blocking_pipeline import BlockingPipeline
from ..settings import Settings
from .transcode import Writer, open_video

_logger = logging.getLogger(__name__)
_CLEAR_BELOW = 0.02 * 255


def cutout(
    source: Path,
    target: Path,
    settings: Settings,
    overwrite: bool,
    method: str = "network",
    trimap: Path | None = None,
) -> None:
    if is_photo(source):
        with atomic_output_file(
            target, images.LOSSLESS, filter(None, [source, trimap, *settings.inputs]), overwrite
        ) as temp_path:
            has_anyone = _cut_photo(source, temp_path, settings, method, trimap)
    elif method == "bayesian":
        raise VcamError(f"{source} is a video, and Bayesian matting is for photos.")
    else:
        has_anyone = _cut_video(source, target, settings, overwrite)
    if not has_anyone:
        _logger.warning(f"Nobody was found in {source}, so the cut-out is empty.")


def _cut_photo(source: Path, target: Path, settings: Settings, method: str, trimap: Path | None) -> bool:
    pixels = images.read_pixels(source)
    images.require_fit(get_size(pixels), target)
    photo = alpha_composite(pixels) if pixels.shape[2] == 4 else pixels
    if not trimap:
        with closing(BlockingPipeline(settings, get_size(photo), "photo")) as runner:
            foreground, alpha = blend(photo, runner.process_still_image(photo).coefficients, None)
        runner.log_engine()
    if method == "bayesian":
        from ..classical import bayesian

        regions = _read_trimap(trimap) if trimap else bayesian.compute_trimap(alpha)
        if trimap or (regions.min(), regions.max()) == (0, 255):  # or the network's matte has no edge to refine
            foreground, alpha = bayesian.bayesian_matte(photo, regions)
    result = _zero_transparent_pixels(foreground, np.minimum(alpha, pixels[..., 3]) if pixels.shape[2] == 4 else alpha)
    images.write_image(result, target, lossless=True)
    return bool(result.any())


def _read_trimap(path: Path) -> np.ndarray:
    """Read a trimap. Transparent pixels are unknown."""
    pixels = images.read_pixels(path)
    return cv2.cvtColor(
        alpha_composite(pixels, (128, 128, 128)) if pixels.shape[2] == 4 else pixels, cv2.COLOR_RGB2GRAY
    )


def _cut_video(source: Path, target: Path, settings: Settings, overwrite: bool) -> bool:
    if target.suffix and target.suffix.lower() not in encodings.CUTOUT:
        raise VcamError(f"{target} cannot hold a transparent video. Use .mov, .webm, or a folder's name for PNG files.")
    inputs, has_anyone = [source, *settings.inputs], False
    with (
        atomic_output_file(target, (), inputs, overwrite)
        if target.suffix
        else atomic_output_directory(target) as temp_path,
        open_video(source) as video,
        closing(BlockingPipeline(settings, video.size, "video", OutputFormat(download=None))) as runner,
    ):

        def process(frames: Iterable[DecodedFrame]) -> Iterator[MattedFrame]:
            nonlocal has_anyone
            for decoded in frames:
                coefficients = runner.process_frame(decoded.rgb, decoded.time).coefficients
                foreground, alpha = blend(decoded.rgb, coefficients, None)
                has_anyone = has_anyone or bool(alpha.any())
                yield MattedFrame(
                    decoded, RenderResult(_zero_transparent_pixels(foreground, alpha), alpha, coefficients)
                )

        writer: AbstractContextManager[Writer] = (
            VideoWriter(temp_path, encodings.CUTOUT[target.suffix.lower()], video.reader, video.first)
            if target.suffix
            else nullcontext(_PngSequence(temp_path))
        )
        video.transcode(process, [writer])
    runner.log_engine()
    return has_anyone


class _PngSequence:
    def __init__(self, directory: Path) -> None:
        self._paths = (directory / f"{number:06}.png" for number in count(1))

    def write(self, matted: MattedFrame) -> None:
        images.write_image(matted.rendering.image, next(self._paths), lossless=True)


def _zero_transparent_pixels(foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Zero the nearly transparent pixels, whose color channels would otherwise retain the camera background."""
    rgba = cv2.cvtColor(foreground, cv2.COLOR_RGB2RGBA)
    rgba[..., 3] = alpha
    rgba.view(np.uint32)[..., 0] *= alpha >= _CLEAR_BELOW
    return rgba
