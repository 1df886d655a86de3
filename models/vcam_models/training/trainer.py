"""The training loop. Under `torchrun` each process samples its own scenes, and the first one writes the files."""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event

import cv2
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, distributed
from tqdm import tqdm

from ..compositor import unclamped_alpha
from ..errors import VcamError
from ..manifest import Architecture, Progress, open_model, sha256
from ..network.matting import MattingNetwork
from ..network.mobilenet import IMAGENET_REPOSITORY, IMAGENET_SHA256, MobileNet
from ..network.vit_adapter import DINOV2_REPOSITORY, DINOV2_SHA256
from ..utils.atomic_write import write_atomically
from ..utils.signals import stop_on_signal
from . import report
from .batches import BatchSource
from .checkpoint import Checkpoint
from .fused_ops import fuse_conv_bn_for_training
from .inference import measure_background_errors
from .optimizer import Optimizer
from .recipe import DISTILLATION_STAGE_NAMES, RECIPE, Stage
from .synthesis.atlas import load_atlas
from .train_step import TrainStep

CHECKPOINT = "checkpoint.safetensors"
_SAVE_INTERVAL_SECONDS = 90
_MAX_GPU_STEP_SECONDS = 0.5


class Trainer:
    def __init__(self, run_directory: Path, start: Checkpoint, device: torch.device) -> None:
        self.run_directory, self.device = run_directory, device
        self.network, self.progress = start.network.to(device), start.progress
        on_cpu = device.type == "cpu"
        fuse_conv_bn_for_training(self.network, fix_depthwise=on_cpu)
        if on_cpu and isinstance(
            self.network.encoder, MobileNet
        ):  # the first layers cost most, and their ImageNet weights suffice
            self.network.encoder.stem.requires_grad_(False)
            self.network.encoder.blocks[:2].requires_grad_(False)
        if on_cpu and self.network.adapter:  # with no gradient through the transformer, its backward pass is skipped
            self.network.adapter.vit.requires_grad_(False)
            self.network.adapter.control_embedding.requires_grad_(False)
        self._optimizer_state, self._train_step = start.optimizer, TrainStep(self.network, device)
        self._losses: dict[str, list[Tensor]] = defaultdict(list)

    def is_complete(self, stage: Stage) -> bool:
        return self.progress.stage == stage.name and self.progress.stage_images >= stage.images

    def train_stage(self, stage: Stage, source: BatchSource, stop: Event, deadline: float, hurry: bool) -> bool:
        """Train until `stage` is complete, `stop` is set, or `deadline` passes. Return whether it is complete.

        With `hurry`, the learning rate schedule is compressed so that the stage completes at `deadline`.
        """
        if self.is_complete(stage):
            return True
        position = self.progress.stage_images if self.progress.stage == stage.name else 0
        optimizer = self._configure_stage(stage, is_starting=not position)
        errors = self._load_background_errors(stage, source) if stage.mines_backgrounds else None
        saved_at = time.monotonic()
        with (
            tqdm(desc=stage.name, total=stage.images, initial=position, unit=" images", disable=source.rank > 0) as bar,
            closing(source.iterate_batches(stage, self.progress.images_seen, errors)) as batches,
        ):
            stepped_at = saved_at
            while True:
                clip_count, batch = next(batches)
                output = self._train_step.accumulate_gradients(batch, clip_count, stage.conditioned > 0)
                for name, value in output.losses.items():
                    self._losses[name].append(value.clone())
                optimizer.step(stage.rate(position / stage.images))
                advance = image_count = len(batch.frames) * source.process_count
                now = time.monotonic()
                if hurry:  # a step that compiled counts as a short one
                    elapsed = min(now - stepped_at, _MAX_GPU_STEP_SECONDS if self.device.type == "cuda" else math.inf)
                    fraction = elapsed / (elapsed + deadline - now) if now < deadline else 1
                    advance = max(image_count, math.ceil((stage.images - position) * fraction))
                advance, is_stopping = self._all_reduce_max(advance, stop.is_set() or (now > deadline and not hurry))
                position, stepped_at = position + advance, now
                self.progress = Progress(stage.name, position, self.progress.images_seen + image_count)
                bar.update(min(advance, stage.images - bar.n))
                is_last = is_stopping or position >= stage.images
                if is_last or now > saved_at + _SAVE_INTERVAL_SECONDS:
                    self._optimizer_state = optimizer.state()
                    self._save(output.sample, source.rank)
                    saved_at = time.monotonic()
                if is_last:
                    self._train_step.discard_graphs()  # they hold memory, and the addresses of this optimizer's buffers
                    return not is_stopping

    def _configure_stage(self, stage: Stage, is_starting: bool) -> Optimizer:
        encoder, control = self.network.encoder, self.network.control
        self.network.train(stage.learns_statistics)
        if isinstance(encoder, MobileNet):  # it has ImageNet's statistics
            encoder.eval()
        elif control and stage.name == "control" and is_starting:
            control.encoder.load_state_dict(encoder.state_dict())
        if control:
            control.requires_grad_(stage.conditioned > 0)
        return Optimizer(self.network, self._optimizer_state, stage.base_rate)

    def _load_background_errors(self, stage: Stage, source: BatchSource) -> list[float]:
        """They are measured once per stage and saved, so that a resumed run samples the same scenes."""
        path = self.run_directory / f"background-errors-{stage.name}-{len(source.atlas.backgrounds)}.json"
        if not path.exists():
            write_atomically(path, json.dumps(list(measure_background_errors(self.network, source))).encode())
        return list(json.loads(path.read_bytes()))

    def _all_reduce_max(self, *values: int) -> Sequence[int]:
        if not distributed.is_initialized():  # reading a tensor would wait for the GPU
            return values
        tensor = torch.tensor(values, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def _save(self, sample: tuple[Tensor, ...], rank: int) -> None:
        if rank == 0:
            self.run_directory.mkdir(parents=True, exist_ok=True)
            Checkpoint(self.network, self.progress, self._optimizer_state).save(self.run_directory / CHECKPOINT)
            means = {name: torch.stack(values).mean().item() for name, values in self._losses.items()}
            report.record_losses(self.run_directory, self.progress.images_seen, means)
            frames, coefficients, target = sample
            report.save_samples(
                self.run_directory, frames / 255, unclamped_alpha(frames / 255, coefficients), target / 255
            )
        self._losses.clear()


def select_device() -> torch.device:
    """Return this process's training device, and configure the libraries for training."""
    device = torch.device(f"cuda:{os.getenv('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.set_num_threads(1)  # the cores sample scenes
    cv2.setNumThreads(1)
    torch.set_flush_denormal(True)
    # oneDNN's default of 1,024 kernels is too few for this network at several sizes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32768")
    return device


def train(
    data: Sequence[Path],
    run: Path,
    start_from: Path | None = None,
    minutes: float | None = None,
    first_stage: str | None = None,
    recipe: Sequence[Stage] = RECIPE,
    hurry: bool = False,
    architecture: Architecture | None = None,
) -> None:
    """Follow the recipe until it ends, the time is up, or a signal comes; then export `run/model`.

    With `hurry`, the stages are cut short so that the last one ends as the time is up.
    `architecture` is for a run that starts from no model. It gets a control branch if any stage has poses.
    """
    deadline, device = time.monotonic() + 60 * (minutes or math.inf), select_device()
    source = BatchSource(load_atlas(data, run / "cache"), device)
    start = load_starting_point(run, start_from, first_stage, architecture or Architecture())
    torch.manual_seed(0)
    if any(stage.conditioned for stage in recipe):
        start.network = start.network.extend_architecture(start.network.architecture.with_control())
    names = [stage.name for stage in recipe]
    if start.progress.stage in DISTILLATION_STAGE_NAMES:  # such a model has been through the whole recipe
        start.progress = Progress(names[-1], recipe[-1].images, start.progress.images_seen)
    if start.progress.stage not in ("", *names):
        raise VcamError(f"There is no stage called {start.progress.stage!r}. Choose one of: {', '.join(names)}.")
    remaining = recipe[names.index(start.progress.stage or names[0]) :]
    trainer = Trainer(run, start, device)
    with _process_group(source.process_count), stop_on_signal() as stop:
        for index, stage in enumerate(remaining):
            fraction = stage.images / sum(later.images for later in remaining[index:]) if hurry else 1
            if not trainer.train_stage(stage, source, stop, split_deadline(deadline, fraction), hurry):
                break
    if source.rank == 0:
        from ..export import export_model

        export_model(trainer.network, trainer.progress, run / "model")


def check_run_directory(run: Path) -> None:
    """Raise if exporting would replace a model that the checkpoint in `run` did not produce."""
    if any((run / "model").glob("*")) and not (run / CHECKPOINT).exists():
        raise VcamError(f"{run / 'model'} already exists. Name another directory, or give `vcam train` --overwrite.")


def split_deadline(deadline: float, fraction: float) -> float:
    """Return the time at which `fraction` of the time until `deadline` has passed."""
    now = time.monotonic()
    return now + (deadline - now) * fraction


def load_starting_point(
    run: Path, start_from: Path | None, first_stage: str | None, architecture: Architecture
) -> Checkpoint:
    if (run / CHECKPOINT).exists():
        tqdm.write(f"Resuming from {run / CHECKPOINT}.")
        return Checkpoint.load(run / CHECKPOINT)
    if start_from:
        model = open_model(start_from)
        network, progress = MattingNetwork.load(model), model.manifest.progress
        if architecture.vit_adapter and not network.adapter:
            network = _load_dinov2(network.extend_architecture(replace(network.architecture, vit_adapter=True)))
        return Checkpoint(network, Progress(first_stage, 0, progress.images_seen) if first_stage else progress)
    torch.manual_seed(0)
    network = MattingNetwork(architecture)
    if isinstance(network.encoder, MobileNet):
        network.encoder.load_imagenet(_download_weights(IMAGENET_REPOSITORY, IMAGENET_SHA256))
    return Checkpoint(_load_dinov2(network), Progress(first_stage or ""))


def _load_dinov2(network: MattingNetwork) -> MattingNetwork:
    if network.adapter:
        network.adapter.vit.load_dinov2(_download_weights(DINOV2_REPOSITORY, DINOV2_SHA256))
    return network


def _download_weights(repository: str, expected_sha256: str) -> dict[str, Tensor]:
    tqdm.write(f"Starting from the pretrained weights {repository} (Apache-2.0), from huggingface.co.")
    path = Path(hf_hub_download(repository, "model.safetensors"))
    if sha256(path) != expected_sha256:
        raise VcamError(f"{path} has the wrong hash. Delete it and try again, or start with --from builtin.")
    return load_file(path)


@contextmanager
def _process_group(processes: int) -> Iterator[None]:
    if processes > 1:
        distributed.init_process_group()
    try:
        yield
    finally:
        if processes > 1:
            distributed.destroy_process_group()
