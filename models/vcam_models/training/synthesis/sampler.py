"""Samples the parameters of short clips with known alpha, and draws their control planes. It reads no pixels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...manifest import Size
from ...skeleton import Control
from . import backgrounds
from .atlas import Atlas
from .camera_noise import LUMA, sample_camera
from .layer import Layer
from .motion import CameraShift
from .parameters import LayerBatch, SceneBatch, pack_params
from .people import PeopleSampler, SpritePool, sample_index
from .pose_noise import sample_controls

_SPEEDS, _SPEED_WEIGHTS = (0.1, 0.6, 1.0, 3.0), np.cumsum([0.25, 0.3, 0.35, 0.1])
_MAX_ERROR_BOOST, _FULL_BOOST_ERROR = 6, 0.01


class SampleSpec(NamedTuple):
    size: Size
    """Of the network's input."""
    length: int = 1
    """Frames, starting from a state reset."""
    zoom: float = 1
    """Above 1 the frame is a crop of a larger one, which shows people at a higher quality's scale for fewer pixels."""
    detail: float = 1
    """The size of the rendered and scored frame, over `size`."""

    @property
    def frame_size(self) -> Size:
        return round(self.size[0] * self.detail), round(self.size[1] * self.detail)


class _Clip(NamedTuple):
    """Each array and list has one item per frame, but for `layers`."""

    layers: list[Layer]
    """From the background to the front."""
    is_hiding: np.ndarray
    chairs: list[np.ndarray]
    cameras: list[np.ndarray]
    controls: list[Control]
    context_frames: np.ndarray


class SceneSampler:
    def __init__(self, atlas: Atlas, background_errors: Sequence[float] | None = None) -> None:
        """`background_errors` is the fraction of each background that a network takes for a person."""
        self._backgrounds, self._pool = atlas.backgrounds, SpritePool(atlas)
        density = np.array([sprite.edge_density for sprite in atlas.backgrounds])
        weights = np.clip((density + 1) / (np.median(density) + 1), 0.4, 1.6)  # clutter is what gets taken for people
        if background_errors is not None:
            weights *= 1 + _MAX_ERROR_BOOST * np.minimum(np.array(background_errors) / _FULL_BOOST_ERROR, 1)
        self._background_weights = np.cumsum(weights)

    def sample_batch(
        self,
        rng: np.random.Generator,
        spec: SampleSpec,
        clip_count: int,
        conditioned_probability: float = 0,
        presenter_probability: float = 0,
    ) -> SceneBatch:
        conditioned = rng.random(clip_count) < conditioned_probability
        clips = [
            self._sample_clip(rng, spec, flag, flag and rng.random() < presenter_probability) for flag in conditioned
        ]
        frames = [(clip, time) for time in range(spec.length) for clip in clips]
        depths = range(max(len(clip.layers) for clip in clips))
        background, *layers = (_pack_layers(frames, depth) for depth in depths)
        controls = np.zeros((len(frames), 3, *spec.size[::-1]), np.uint8)
        for row, (clip, time) in enumerate(frames):
            if clip.controls:
                is_same = time and _get_identity(clip.controls[time]) == _get_identity(clip.controls[time - 1])
                controls[row] = controls[row - clip_count] if is_same else clip.controls[time].draw(spec.size)
        rows = np.arange(len(frames))
        return SceneBatch(
            spec.frame_size,
            background,
            np.stack([clip.chairs[time] for clip, time in frames]),
            layers,
            np.stack([clip.cameras[time] for clip, time in frames]),
            controls,
            np.tile(conditioned, spec.length),
            np.array([clip.context_frames[time] for clip, time in frames]) * clip_count + rows % clip_count,
            np.where(rows < clip_count, rows, rows - clip_count),
        )

    def _sample_clip(self, rng: np.random.Generator, spec: SampleSpec, conditioned: bool, has_presenter: bool) -> _Clip:
        length, size, times = spec.length, spec.frame_size, np.arange(spec.length)
        speed = _SPEEDS[sample_index(rng, _SPEED_WEIGHTS)]
        shift_frame = int(rng.integers(1, length + 1)) if rng.random() < 0.1 else length
        shift = CameraShift(shift_frame, rng.uniform(-0.3, 0.3) * size[0])
        people_sampler = PeopleSampler(self._pool, rng, size, spec.zoom, length, speed, shift)
        people = people_sampler.sample_presenter_scene() if has_presenter else people_sampler.sample_everyone()
        is_hiding = np.full(length, has_presenter)
        if has_presenter and rng.random() < 0.15:  # the user switches
            is_hiding = (times < rng.integers(length + 1)) ^ (rng.random() < 0.5)

        person_color = people[-1].color_matrix[:, :3] @ people[-1].sprites[0].color if people else None
        sprite = self._backgrounds[sample_index(rng, self._background_weights)]
        layers = [backgrounds.sample_background(rng, sprite, size, length, speed, shift, person_color)]
        if not any(layer.keeps_background for layer in people) and rng.random() < (0.2 if people else 0.4):
            layers += backgrounds.sample_wall_portrait(rng, self._pool.sample_photo(rng), size, length, shift)
        layers += people
        chair = backgrounds.sample_chair(rng, size, [layer.motion.position[0] for layer in people])
        if is_monochrome := rng.random() < 0.03:
            layers = [replace(layer, color_matrix=np.tile(LUMA @ layer.color_matrix, (3, 1))) for layer in layers]
            chair = chair._replace(color=np.full(3, LUMA @ chair.color))
        shifted_chair = chair._replace(center=(chair.center[0] + shift.pixels / size[1], chair.center[1]))

        controls = []
        if conditioned:
            tracked = layers[1:]
            if not is_hiding.any() and rng.random() < 0.05:  # the tracker takes a lamp or a coat for a person
                tracked.append(people_sampler.sample_person(rng.random(), 2, False, rng.uniform(0.3, 1)))
            sources = [(layer.get_keypoints, layer.is_hidden) for layer in tracked]
            controls = sample_controls(rng, sources, is_hiding.tolist(), size)
        is_low_motion = (speed <= 1) & (times != shift_frame) & (is_hiding == np.roll(is_hiding, 1))
        reuses_context = is_low_motion & (rng.random(length) < 0.55) & (times % 3 > 0)
        return _Clip(
            layers,
            is_hiding,
            [pack_params(chair if time < shift_frame else shifted_chair) for time in times],
            sample_camera(rng, length, spec.detail, is_monochrome),
            controls,
            np.maximum.accumulate(np.where(reuses_context, 0, times)),
        )


def _pack_layers(frames: Sequence[tuple[_Clip, int]], depth: int) -> LayerBatch:
    rows = [
        (row, *clip.layers[depth].pack_frame(time, clip.is_hiding[time]))
        for row, (clip, time) in enumerate(frames)
        if depth < len(clip.layers)
    ]
    if len(rows) == 1 < len(frames):  # `torch.compile` would compile again for a size of 1
        rows *= 2
    return LayerBatch(*map(np.array, zip(*rows, strict=True)))


def _get_identity(control: Control) -> tuple[object, ...]:
    return [*map(id, control.keep)], [*map(id, control.hide)], control.keeps_unknown
