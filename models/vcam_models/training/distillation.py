"""`vcam distill`: train the large network, label photos with it, and train both networks on the labels."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from ..catalog import BUILT_IN
from ..manifest import ARCHITECTURES
from ..utils.signals import stop_on_signal
from .batches import BatchSource
from .labelling import label_photos
from .recipe import STUDENT, TEACHER, ULTRA, Stage
from .synthesis.atlas import load_atlas
from .trainer import Trainer, load_starting_point, select_device, split_deadline

# Each stage's fraction of the time that remains at its start.
_TEACHER_TIME_FRACTION, _STUDENT_TIME_FRACTION = 0.23, 0.58


def distill(
    data: Sequence[Path],
    photo_directory: Path,
    keypoints: Mapping[str, np.ndarray],
    run: Path,
    minutes: float | None = None,
    stages: Sequence[Stage] = (TEACHER, STUDENT, ULTRA),
    large_model: Path | None = None,
) -> None:
    """Export `run/small/model` and `run/large/model`, also if a signal ends the run. The same call resumes.

    The large network starts from `large_model`, or else from the built-in one with a new adapter.
    With `minutes`, the stages are cut short so that the last one ends as the time is up.
    """
    deadline, device = time.monotonic() + 60 * (minutes or math.inf), select_device()
    teacher, student, ultra = stages
    small, large = (
        Trainer(run / name, load_starting_point(run / name, model, stage.name, ARCHITECTURES[architecture]), device)
        for name, model, stage, architecture in (
            ("small", BUILT_IN, student, "builtin"),
            ("large", large_model or BUILT_IN, teacher, "large"),
        )
    )
    with stop_on_signal() as stop:

        def train_stage(trainer: Trainer, stage: Stage, source: BatchSource, time_fraction: float) -> bool:
            return trainer.train_stage(stage, source, stop, split_deadline(deadline, time_fraction), bool(minutes))

        def load_source(*extra_roots: Path) -> BatchSource:
            torch.cuda.empty_cache()  # the previous atlas
            return BatchSource(load_atlas([*data, *extra_roots], run / "cache"), device)

        if large.progress.stage != teacher.name or train_stage(large, teacher, load_source(), _TEACHER_TIME_FRACTION):
            counts = label_photos(large.network, photo_directory, keypoints, run / "labelled", stop)
            tqdm.write(f"Labels: {dict(counts)}")
            if not stop.is_set():
                source = load_source(run / "labelled")
                if train_stage(small, student, source, _STUDENT_TIME_FRACTION):
                    train_stage(large, ultra, source, 1)
    from ..export import export_model

    for trainer in (small, large):
        export_model(trainer.network, trainer.progress, trainer.run_directory / "model")
