"""Replaces the background in a video or a photo."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

from vcam_engines.base import OutputFormat, RenderResult, get_size
from vcam_engines.cpu.masks import render_mask
from vcam_models.errors import VcamError
from vcam_models.manifest import Size

from ..backgrounds.factory import open_background
from ..classical.motion import find_moving_blocks
from ..media import encodings, images, video_reader
from ..media.file_io import atomic_output_file
from ..media.roi_encoding import enable_roi_encoding
from ..media.video_reader import DecodedFrame
from ..media.video_writer import MattedFrame, VideoWriter
from ..pipeline.blocking_pipeline import BlockingPipeline
from ..settings import Settings
from .transcode import Process, open_video


def convert(
    source: Path,
    target: Path,
    settings: Settings,
    alpha: Path | None,
    overwrite: bool,
    matte: str = "network",
    compression: float = 0,
) -> None:
    is_photo = video_reader.is_photo(source)
    formats, alpha_formats = (images.FORMATS, images.LOSSLESS) if is_photo else (encodings.COMPOSITE, encodings.MATTE)
    if is_photo and (matte == "motion" or compression):
        raise VcamError(f"{source} is a photo, and --matte motion and --compress-background are for videos.")
    if matte == "motion" and (settings.people == "presenter" or settings.model or settings.has_effects):
        raise VcamError("--matte motion uses no model and knows no people. Leave out --model, --people and effects.")
    if compression and target.suffix.lower() == ".webm":
        raise VcamError("--compress-background writes H.264. Use .mp4, .mov or .mkv.")
    inputs = [source, *settings.inputs]
    with ExitStack() as stack:
        temp_path = stack.enter_context(atomic_output_file(target, formats, inputs, overwrite))
        alpha_temp_path = alpha and stack.enter_context(
            atomic_output_file(alpha, alpha_formats, [*inputs, target], overwrite)
        )
        if is_photo:
            _convert_photo(source, temp_path, alpha_temp_path, settings)
            return
        use_gpu = matte == "network" and settings.engine != "openvino" and not settings.is_passthrough
        video = stack.enter_context(open_video(source, use_gpu))
        encoding = encodings.COMPOSITE[temp_path.suffix.lower()]
        outputs = {temp_path: enable_roi_encoding(encoding, compression) if compression else encoding}
        if alpha_temp_path:
            outputs[alpha_temp_path] = encodings.MATTE[alpha_temp_path.suffix.lower()]
        writers = [VideoWriter(*each, video.reader, video.first, settings.rotation) for each in outputs.items()]
        output_format = writers[0].get_output_format()
        with (
            _matte_by_motion(settings)
            if matte == "motion"
            else _matte_by_network(settings, video.size, output_format) as process
        ):
            video.transcode(
                _matte_passthrough(process) if settings.is_passthrough and not settings.has_effects else process,
                writers,
            )


def _convert_photo(source: Path, target: Path, alpha: Path | None, settings: Settings) -> None:
    photo = images.read_photo(source)
    for path in filter(None, (target, alpha)):
        images.require_fit(get_size(photo), path)
    with closing(BlockingPipeline(settings, get_size(photo), "photo")) as runner:
        rendering = runner.process_still_image(photo)
    images.write_image(rendering.image, target)
    if alpha:
        images.write_image(rendering.alpha, alpha, lossless=True)
    runner.log_engine()


def _matte_passthrough(process: Process) -> Process:
    return lambda frames: (
        MattedFrame(decoded, RenderResult(decoded.rgb, rendering.alpha, rendering.coefficients))
        for decoded, rendering in process(frames)
    )


@contextmanager
def _matte_by_network(settings: Settings, size: Size, output_format: OutputFormat) -> Iterator[Process]:
    with closing(BlockingPipeline(settings, size, "video", output_format)) as runner:
        yield lambda frames: (MattedFrame(each, runner.process_frame(each.frame, each.time)) for each in frames)
    runner.log_engine()


@contextmanager
def _matte_by_motion(settings: Settings) -> Iterator[Process]:
    background = open_background(settings.background)

    def process(frames: Iterable[DecodedFrame]) -> Iterator[MattedFrame]:
        for decoded, mask in find_moving_blocks(frames, lambda each: each.rgb):
            replacement = background.get_frame(decoded.time, get_size(decoded.rgb)) if background else decoded.rgb
            yield MattedFrame(decoded, render_mask(decoded.rgb, mask, replacement))

    with closing(background) if background else nullcontext():
        yield process
