"""Turns a stage into batches: worker processes sample scene parameters, and the training device renders them."""

import os
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from .recipe import Stage
from .synthesis.atlas import Atlas
from .synthesis.parameters import SceneBatch
from .synthesis.renderer import Renderer
from .synthesis.sampler import SceneSampler

_MAX_ATLAS_FRACTION = 0.6  # of the GPU's memory; a larger atlas is rendered on the CPU


class Batch(NamedTuple):
    """The fields are those of `RenderedBatch` and `SceneBatch`."""

    frames: Tensor
    targets: Tensor
    controls: Tensor
    conditioned: Tensor
    context_rows: Tensor
    previous_rows: Tensor


class _SceneDataset(Dataset[SceneBatch]):
    """A batch depends only on the images seen before it and on the process, so a resumed run repeats nothing."""

    def __init__(self, sampler: SceneSampler, stage: Stage, rank: int) -> None:
        self._sampler, self._stage, self._rank = sampler, stage, rank

    def __getitem__(self, images_seen: int) -> SceneBatch:
        rng, stage = np.random.default_rng([images_seen, self._rank + 1]), self._stage
        return self._sampler.sample_batch(rng, *stage.draw(images_seen), stage.conditioned, stage.presenter)


class BatchSource:
    def __init__(self, atlas: Atlas, device: torch.device) -> None:
        self.atlas, self.device = atlas, device
        self.rank, self.process_count = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
        self.pixels = torch.from_numpy(atlas.map_pixels())
        if device.type == "cuda" and self.pixels.nbytes < _MAX_ATLAS_FRACTION * torch.cuda.mem_get_info(device)[1]:
            self.pixels = self.pixels.to(device)
        self._renderer = Renderer(torch, self.pixels)

    def iterate_batches(
        self, stage: Stage, images_seen: int, background_errors: Sequence[float] | None = None
    ) -> Generator[tuple[int, Batch], None, None]:
        """Yield each batch's clip count and the batch, endlessly."""
        is_on_gpu = self.device.type == "cuda"
        loader = DataLoader(
            _SceneDataset(SceneSampler(self.atlas, background_errors), stage, self.rank),
            batch_size=None,
            sampler=self._iterate_step_starts(stage, images_seen),
            num_workers=max(1, (os.cpu_count() or 1) // self.process_count - 3) if is_on_gpu else 0,
            pin_memory=is_on_gpu,
        )
        for scenes in loader:
            extras = scenes.controls, scenes.conditioned, scenes.context_rows, scenes.previous_rows
            clip_count = int((scenes.previous_rows == torch.arange(len(scenes.controls))).sum())
            yield clip_count, Batch(*self._renderer.render(scenes), *extras)

    def _iterate_step_starts(self, stage: Stage, images_seen: int) -> Iterator[int]:
        while True:
            yield images_seen
            spec, clip_count = stage.draw(images_seen)
            images_seen += clip_count * spec.length * self.process_count
