"""Trains four networks from ImageNet on the same few images, and scores each with `vcam evaluate`.

Arguments: the training data, the validation data, and an output directory for the runs.
"""

import sys
from dataclasses import replace
from pathlib import Path

from vcam.datasets.evaluate import evaluate
from vcam.datasets.prepare import prepare
from vcam.settings import Settings
from vcam_models.manifest import ARCHITECTURES, INPUT_SIZES
from vcam_models.training.recipe import Stage
from vcam_models.training.synthesis.sampler import SampleSpec
from vcam_models.training.trainer import train

FIRST = Stage("stills", 1800, {SampleSpec(INPUT_SIZES["fast"]): 1}, (1, 0.5), learns_statistics=True)
SECOND = replace(FIRST, name="joint", rates=(0.5, 0))
RUNS = {"plain": ("builtin", 0), "control": ("builtin", 1), "guided": ("guided", 0), "sobe": ("pobevm", 0)}


def main(data: Path, validation: Path, directory: Path) -> None:
    prepare(data, directory / "decoded", None)
    for name, (architecture, conditioned) in RUNS.items():
        recipe = [FIRST, replace(SECOND, conditioned=conditioned)]
        train([data, directory / "decoded"], directory / name, recipe=recipe, architecture=ARCHITECTURES[architecture])
        settings = Settings("black", "fast", model=directory / name / "model", pose=bool(conditioned))
        print(name, evaluate(validation, settings, scenes=10), flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
