"""Scores a model on labelled data, by the papers' metrics."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tqdm import tqdm

from vcam_models.errors import VcamError
from vcam_models.metrics import score_clip
from vcam_models.training.dataset import list_images, read_image
from vcam_models.training.synthesis.atlas import load_atlas
from vcam_models.training.synthesis.renderer import Renderer
from vcam_models.training.synthesis.sampler import SampleSpec, SceneSampler

from ..pipeline.blocking_pipeline import BlockingPipeline
from ..settings import FRAME_RATE, LIVE_SIZE, Settings
from .prepare import labelled_clips

_SPEC = SampleSpec((320, 180), length=10, detail=2)


def evaluate(data: Path, settings: Settings, scenes: int) -> dict[str, dict[str, float]]:
    """Return mean scores for each kind of data in the directory: photos, clips, and generated scenes."""
    photos, clips = list_images(data / "people"), labelled_clips(data)
    if not photos and not clips:
        raise VcamError(f"{data} has no RGBA photos in people/ and no labelled clips in clips/. See docs/training.md.")
    with closing(BlockingPipeline(settings, LIVE_SIZE)) as runner:

        def matted(frames: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            runner.pipeline.reset()
            for index, rgba in enumerate(frames):
                yield runner.process_frame(rgba[..., :3].copy(), index / FRAME_RATE).alpha, rgba[..., 3]

        # In order of shape, since each new shape costs the engine a compilation.
        by_shape = sorted(photos, key=lambda path: np.divide(*read_image(path, 4).shape[:2]))
        stills = (read_image(path, 4) for path in by_shape)
        kinds = {
            "photos": ([(runner.process_still_image(rgba[..., :3].copy()).alpha, rgba[..., 3])] for rgba in stills),
            "clips": map(matted, clips.values()),
            "scenes": map(matted, _generate_scenes(data, scenes if photos and list_images(data / "rooms") else 0)),
        }
        scores = {
            kind: [score_clip(pairs) for pairs in tqdm(items, kind, leave=False, disable=None)]
            for kind, items in kinds.items()
        }
    return {
        kind: {name: float(np.mean([row[name] for row in rows if name in row])) for name in max(rows, key=len)}
        for kind, rows in scores.items()
        if rows
    }


def _generate_scenes(data: Path, count: int) -> Iterator[np.ndarray]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        if count:
            atlas, rng = load_atlas([data], Path(cache)), np.random.default_rng(0)
            sampler, renderer = SceneSampler(atlas), Renderer(np, atlas.map_pixels())
            for _ in range(count):
                frames, targets = renderer.render(sampler.sample_batch(rng, _SPEC, 1))
                yield np.concatenate([frames, targets[:, 3:4]], 1).transpose(0, 2, 3, 1)
