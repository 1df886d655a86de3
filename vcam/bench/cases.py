"""Times the pipeline for each engine, quality, size and background. Each case has its own process."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

from vcam_engines import registry
from vcam_models.errors import VcamError

from ..processor import Processor
from .sample_frames import generate_astronaut_frames, read_clip_frames, write_panning_video
from .timing import time_frames

_BACKGROUNDS = {"colour": "navy", "blur": "blur", "image": "hills"}
_DIFFERENT_FRAMES = 24


class Case(NamedTuple):
    engine: str
    quality: str
    height: int
    background: str
    """The kind: color, blur, image or video."""

    @property
    def size(self) -> tuple[int, int]:
        return round(self.height * 8 / 9) * 2, self.height // 2 * 2


def usable_engines() -> list[str]:
    try:
        return ["openvino", *registry.list_gpu_engines()]
    except VcamError:
        return ["openvino"]


def measure(
    choices: Sequence[Sequence[Any]], clip: Path | None, count: int, options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield each case's timings. `choices` lists the values of `Case`'s fields; `options` are `Processor`'s."""
    with TemporaryDirectory() as directory:
        for case in map(Case._make, product(*choices)):
            video = Path(directory, f"{case.height}.mp4")
            if case.background == "video" and not video.exists():
                write_panning_video(video, case.size)
            background = _BACKGROUNDS.get(case.background, video)
            yield case._asdict() | _run_in_subprocess(case, clip, count, options | {"background": background})


def _run_in_subprocess(*arguments: Any) -> dict[str, Any]:
    peak = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        timing = pool.submit(_time, *arguments)
        while not wait([timing], 0.05).done:
            with suppress(psutil.Error):
                for child in multiprocessing.active_children():
                    peak = max(peak, psutil.Process(child.pid).memory_info().rss)
        stages, footage_bytes = timing.result()
    return {"peak_megabytes": round((peak - footage_bytes) / 1e6), "milliseconds": stages}


def _time(case: Case, clip: Path | None, count: int, options: dict[str, Any]) -> tuple[dict[str, Any], int]:
    frames = (
        read_clip_frames(clip, _DIFFERENT_FRAMES, case.size)
        if clip
        else generate_astronaut_frames(_DIFFERENT_FRAMES, case.size)
    )
    if len(frames) < 2:
        raise VcamError(f"{clip} has only one frame. Name a video of people who move.")
    with Processor(engine=case.engine, quality=case.quality, **options) as processor:
        return time_frames(processor.process, frames, count), sum(frame.nbytes for frame in frames)
