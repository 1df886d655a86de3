"""A before-and-after sheet that needs no camera."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from vcam_engines.base import get_size
from vcam_models.errors import needs_extra

from ..media.file_io import atomic_output_file, find_unused_path
from ..media.images import FORMATS, write_image
from ..pipeline.blocking_pipeline import BlockingPipeline
from ..settings import Settings

_CAPTION_HEIGHT = 44
_DEFAULT_OUTPUT = Path("vcam-demo.png")


def demo(target: Path | None, settings: Settings, overwrite: bool) -> Path:
    with needs_extra("demo", "The demo's photo"):
        from skimage.data import astronaut  # Eileen Collins, by NASA: public domain
    target = target or (_DEFAULT_OUTPUT if overwrite else find_unused_path(_DEFAULT_OUTPUT))
    photo = astronaut()
    panels = [_add_caption(photo, "camera")]
    with atomic_output_file(target, FORMATS, settings.inputs, overwrite) as temp_path:
        for background in (settings.background, "hills"):
            with closing(
                BlockingPipeline(replace(settings, background=background), get_size(photo), "photo")
            ) as runner:
                rendering = runner.process_still_image(photo)
            panels.append(_add_caption(rendering.image, Path(background).name))
        panels.append(_add_caption(cv2.cvtColor(rendering.alpha, cv2.COLOR_GRAY2RGB), "matte"))
        write_image(np.hstack(panels), temp_path)
    runner.log_engine()
    return target


def _add_caption(image: np.ndarray, caption: str) -> np.ndarray:
    strip = np.full((_CAPTION_HEIGHT, image.shape[1], 3), 28, np.uint8)
    cv2.putText(strip, caption, (14, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (235, 235, 235), 1, cv2.LINE_AA)
    return np.vstack([image, strip])
