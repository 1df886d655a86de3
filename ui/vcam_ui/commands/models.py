"""The commands that train, score and compile a model."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from vcam.settings import Settings
from vcam_models.errors import needs_extra

from . import options
from .options import PATH, positive

_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
_RVM_IS_READY = "It is under the GPL-3.0 licence. Use it with --model rvm, or `vcam set model rvm`."
_length = click.option("--length", type=positive, default=1, metavar="N", help="Multiply the images in each stage.")
_batch = click.option(
    "--batch", type=click.IntRange(1), default=1, metavar="N", help="Multiply the images in each step."
)


@click.command()
@click.argument("data", type=_DIRECTORY)
@click.argument("run", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--from", "start", metavar="DIRECTORY|builtin", help="Start a new run from this model, not from ImageNet."
)
@click.option("--architecture", metavar="NAME", help="For a new run: builtin, large, pobevm, guided or controlmatting.")
@click.option("--pose/--no-pose", default=True, help="Without it, a new model has no control branch.")
@click.option("--stage", metavar="NAME", help="Start a new run at this stage: stills, clips, control, joint or detail.")
@_length
@_batch
@click.option("--minutes", type=positive, metavar="N", help="Save and stop after this long.")
@click.option("--hurry", is_flag=True, help="Cut the stages short, so that the run is complete after --minutes.")
@options.pose_models
@options.overwrite
def train(
    data: Path,
    run: Path,
    start: str | None,
    architecture: str | None,
    pose: bool,
    stage: str | None,
    length: float,
    batch: int,
    minutes: float | None,
    hurry: bool,
    pose_models: Path | None,
    overwrite: bool,
) -> None:
    """Train on DATA, in the folder RUN. The same command resumes."""
    if hurry and not minutes:
        raise click.UsageError("--hurry needs --minutes.")
    from vcam.datasets.prepare import prepare
    from vcam_models.manifest import ARCHITECTURES

    if architecture and (start or architecture not in ARCHITECTURES):
        raise click.UsageError(f"--architecture is one of {', '.join(ARCHITECTURES)}, and excludes --from.")

    with needs_extra("train", "Training"):
        from filelock import FileLock

        from vcam_models.training import recipe, trainer

    if not overwrite:
        trainer.check_run_directory(run)
    decoded = run / "decoded"
    # Under torchrun the first process to get here does the work, and the others find it done.
    with FileLock(run / "decoded.lock"):
        prepare(data, decoded, pose_models)
    stages = [each.scale(length, batch) for each in recipe.RECIPE]
    if not pose:
        stages = [replace(each, conditioned=0) for each in stages if each.name != "control"]
    start_from = Path(start) if start else None
    trainer.train(
        [data, decoded], run, start_from, minutes, stage, stages, hurry, ARCHITECTURES.get(architecture or "")
    )
    click.echo(f"The model is in {run / 'model'}. Look at losses.png and samples.png beside it.")


@click.command()
@click.argument("photos", type=_DIRECTORY)
@click.argument("destination", metavar="OUT", type=click.Path(file_okay=False, path_type=Path))
@options.model
@options.pose_models
def label(photos: Path, destination: Path, model: Path | None, pose_models: Path | None) -> None:
    """Label PHOTOS with a model, preferably a large one, into the data directory OUT. The same command resumes."""
    if destination.resolve().is_relative_to(photos.resolve()):
        raise click.UsageError("OUT must be outside PHOTOS, or the labels would be read as photos.")
    from vcam.datasets.prepare import find_photo_keypoints
    from vcam_models.manifest import open_model
    from vcam_models.utils.signals import stop_on_signal

    with needs_extra("train", "Labelling"):
        from vcam_models.network.matting import MattingNetwork
        from vcam_models.training import labelling, trainer

    network = MattingNetwork.load(open_model(model)).to(trainer.select_device())
    keypoints = find_photo_keypoints(photos, destination / "cache", pose_models)
    with stop_on_signal() as stop:
        counts = labelling.label_photos(network, photos, keypoints, destination, stop)
    for result, count in counts.most_common():
        click.echo(f"{count:7}  {result}")
    if stop.is_set():
        raise click.Abort


@click.command()
@click.argument("data", type=_DIRECTORY)
@click.argument("photos", type=_DIRECTORY)
@click.argument("run", type=click.Path(file_okay=False, path_type=Path))
@_length
@_batch
@click.option("--minutes", type=positive, metavar="N", help="Cut the stages short, to be complete after this long.")
@click.option("--large", type=_DIRECTORY, metavar="DIRECTORY", help="Start from this large model, not from DINOv2.")
@options.pose_models
def distill(
    data: Path,
    photos: Path,
    run: Path,
    length: float,
    batch: int,
    minutes: float | None,
    large: Path | None,
    pose_models: Path | None,
) -> None:
    """Train a large and a small network on DATA, and on PHOTOS, which the large one labels. It can resume."""
    from vcam.datasets.prepare import find_photo_keypoints, prepare

    with needs_extra("train", "Training"):
        from vcam_models.training import distillation, recipe, trainer

    for name in ("small", "large"):
        trainer.check_run_directory(run / name)
    prepare(data, run / "decoded", pose_models)
    keypoints = find_photo_keypoints(photos, run / "decoded/photos", pose_models)
    stages = [stage.scale(length, batch) for stage in (recipe.TEACHER, recipe.STUDENT, recipe.ULTRA)]
    distillation.distill([data, run / "decoded"], photos, keypoints, run, minutes, stages, large)
    click.echo(f"The models are in {run / 'small/model'} and {run / 'large/model'}.")


@click.command()
@click.argument("data", type=_DIRECTORY)
@click.argument("destination", metavar="OUT", type=PATH)
@click.option("--megabytes", type=positive, default=40, show_default=True, metavar="N")
@options.pose_models
def pack(data: Path, destination: Path, megabytes: float, pose_models: Path | None) -> None:
    """Copy a random part of DATA, to train on another machine."""
    from vcam.datasets import prepare

    count = prepare.pack(data, destination, megabytes, pose_models)
    click.echo(f"Packed {count} images into {destination}.")


@click.command()
@click.argument("data", type=_DIRECTORY)
@click.option(
    "--scenes", type=click.IntRange(0), default=40, show_default=True, help="Clips to make from people and rooms."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")
@options.matting
def evaluate(data: Path, scenes: int, as_json: bool, **settings: Any) -> None:
    """Score a model on DATA: MAD, MSE, Grad, Conn and dtSSD."""
    from vcam.datasets import evaluate

    table = evaluate.evaluate(data, Settings("black", **settings), scenes)
    if as_json:
        click.echo(json.dumps(table, indent=2))
        return
    click.echo(" " * 8 + "".join(f"{name:>9}" for name in max(table.values(), key=len)))
    for kind, scores in table.items():
        click.echo(f"{kind:8}" + "".join(f"{score:9.2f}" for score in scores.values()))


@click.group(invoke_without_command=True)
@click.pass_context
def models(context: click.Context) -> None:
    """List the models that --model can name, or get another."""
    if context.invoked_subcommand is None:
        from vcam.model_store import listing

        for name, state, description in listing():
            click.echo(f"{name:9}{state:13}{description}")


@models.command()
@click.argument("file", type=PATH)
def add(file: Path) -> None:
    """Add Robust Video Matting from its authors' ONNX file."""
    from vcam import model_store

    model_store.add(file)
    click.echo(_RVM_IS_READY)


@models.command()
@click.argument("name", type=click.Choice(["rvm"], case_sensitive=False))
def fetch(name: str) -> None:
    """Download a model from its authors."""
    from vcam import model_store

    model_store.fetch()
    click.echo(_RVM_IS_READY)


@click.group()
def engine() -> None:
    """Work with TensorRT plans."""


@engine.command()
@click.option("--output", type=PATH, required=True, metavar="FILE", help="Where to put a copy of the plan.")
@options.size
@click.option("--turing", is_flag=True, help="For an RTX 20 or GTX 16 GPU, not a later one.")
@options.quality
@options.model
@options.overwrite
def build(output: Path, size: tuple[int, int], turing: bool, quality: str, model: Path | None, overwrite: bool) -> None:
    """Build a plan ahead of time, into the cache. It needs no GPU."""
    from vcam.media.file_io import atomic_output_file
    from vcam_models.manifest import open_model

    with needs_extra("nvidia", "Building a plan"):
        from vcam_engines.nvidia.graph import build_step_graph
        from vcam_engines.nvidia.plan import TensorRt

        library = TensorRt(target="turing" if turing else "")

    opened = open_model(model)
    with atomic_output_file(output, (), opened.directory.iterdir(), overwrite) as temp_path:
        graph = build_step_graph(opened, size, opened.manifest.input_size(quality, size), half=True)
        shutil.copyfile(library.ensure_plan(graph), temp_path)
    click.echo(f"Wrote {output}, and kept the plan in the cache for `vcam run`.")


COMMANDS = [train, label, distill, pack, evaluate, models, engine]
