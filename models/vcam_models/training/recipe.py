"""The stages of training, in order. They follow ControlMatting's three: the base, the control branch, everything."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..manifest import INPUT_SIZES, ULTRA_INPUT_SIZE
from .synthesis.sampler import SampleSpec


@dataclass(frozen=True)
class Stage:
    name: str
    images: int
    specs: dict[SampleSpec, float]
    """Each step draws one, by these weights."""
    rates: tuple[float, float]
    """The fraction of the full learning rate at the stage's start and end."""
    batch: int = 12
    """About this many images per step and process."""
    base_rate: float = 1
    """The scale of that rate for all modules but the control branch."""
    conditioned: float = 0
    """The fraction of scenes with pose on. The others bypass the control branch."""
    presenter: float = 0
    """The fraction of those scenes in which all but one person are background."""
    learns_statistics: bool = False
    """Batch norm's, outside the base encoder. A few clips are too alike to estimate them."""
    mines_backgrounds: bool = False
    """Whether backgrounds on which the network errs at the stage's start are sampled more often."""

    def scale(self, length: float, batch: int) -> Self:
        """Multiply the images in the stage by `length`, and those in each step by `batch`."""
        return replace(self, images=max(1, round(self.images * length)), batch=self.batch * batch)

    def rate(self, fraction: float) -> float:
        """Return the learning rate scale when `fraction` of the stage is done."""
        return (self.rates[0] + (self.rates[1] - self.rates[0]) * fraction) * min(1, 0.05 + fraction * 50)

    def draw(self, images_seen: int) -> tuple[SampleSpec, int]:
        """A step's spec and its number of clips. Every process draws the same."""
        rng, weights = np.random.default_rng(images_seen), np.array(list(self.specs.values()))
        spec = list(self.specs)[rng.choice(len(weights), p=weights / weights.sum())]
        return spec, max(1, self.batch // spec.length)


_FAST, _BALANCED, _BEST = INPUT_SIZES.values()
# Narrow and zoomed samples show people at each quality's scale, for few pixels.
_STILLS = {
    SampleSpec((192, 96)): 0.5,
    SampleSpec(_FAST): 1.5,
    SampleSpec((256, 160)): 1.5,
    SampleSpec((192, 192)): 2,
    SampleSpec((224, 192), zoom=1.2): 2,
    SampleSpec((192, 192), zoom=1.5): 1.5,
    SampleSpec((224, 224), zoom=1.6): 1,
}
_CLIPS = {
    SampleSpec(_FAST, 3): 0.7,
    SampleSpec((192, 192), 3, 1.2): 1,
    SampleSpec((256, 160), 4): 0.7,
    SampleSpec((192, 192), 6, 1.4): 0.6,
}
# Each new size costs seconds of compilation on a GPU, so these stages use only four.
_SQUARE = 320, 320
_FULL_FRAMES = {
    SampleSpec(_FAST): 1.3,
    SampleSpec(_FAST, 6): 0.9,
    SampleSpec(_BALANCED): 3,
    SampleSpec(_BALANCED, 3): 1.2,
    SampleSpec(_BALANCED, 6): 0.5,
    SampleSpec(_SQUARE): 1.3,
    SampleSpec(_SQUARE, 3): 0.5,
    SampleSpec(_BEST): 0.6,
}
_DETAILED = {
    SampleSpec(_FAST, 1, detail=2): 1,
    SampleSpec(_FAST, 6, detail=2): 1,
    SampleSpec(_BALANCED, 1, detail=2): 1,
    SampleSpec(_BALANCED, 6, detail=2): 1.5,
    SampleSpec(_BALANCED): 1.5,
    SampleSpec(_BEST, 2): 1,
    SampleSpec(_BEST, 6): 0.7,
}
RECIPE = (
    Stage("stills", 120_000, _STILLS, (1, 0.25), learns_statistics=True),
    Stage("clips", 80_000, _CLIPS, (0.25, 0.05)),
    Stage("control", 14_000, _STILLS, (1, 1), base_rate=0.1, conditioned=1, presenter=0.6, learns_statistics=True),
    Stage("joint", 280_000, _FULL_FRAMES, (0.55, 0.07), conditioned=0.7, presenter=0.3),
    Stage("detail", 60_000, _DETAILED, (0.08, 0), conditioned=0.7, presenter=0.25),
)

# `vcam distill`. Each size has one frame count and one `detail`, so that a GPU compiles it once.
_LARGE_SPECS = {
    SampleSpec(ULTRA_INPUT_SIZE, 1, detail=1.5): 5,
    SampleSpec(ULTRA_INPUT_SIZE, 3, detail=1.5): 1.3,
    SampleSpec(ULTRA_INPUT_SIZE, 6, detail=1.5): 0.9,
    SampleSpec((512, 576), 1, detail=1.5): 1.8,  # portrait photos, and `vcam label`'s smaller pass
}
_SMALL_SPECS = {
    SampleSpec(_FAST, 1, detail=2): 1.1,
    SampleSpec(_FAST, 6, detail=2): 0.7,
    SampleSpec(_BALANCED, 1, detail=2): 4,
    SampleSpec(_BALANCED, 3, detail=2): 1,
    SampleSpec(_BALANCED, 6, detail=2): 1.2,
    SampleSpec(_BEST, 1, detail=1.5): 1,
    SampleSpec(_BEST, 6, detail=1.5): 0.4,
}
TEACHER = Stage(
    "teacher", 150_000, _LARGE_SPECS, (0.35, 0.02), 6, conditioned=0.6, presenter=0.25, mines_backgrounds=True
)
STUDENT = replace(
    TEACHER, name="student", images=2_000_000, specs=_SMALL_SPECS, rates=(0.4, 0), batch=24, conditioned=0.7
)
ULTRA = replace(TEACHER, name="ultra", images=250_000, rates=(0.25, 0), conditioned=0.7)
DISTILLATION_STAGE_NAMES = TEACHER.name, STUDENT.name, ULTRA.name
