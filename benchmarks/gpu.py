"""Times the GPU engines from an RGB frame in host memory to the driver's I420 there, beside Robust Video Matting.

The poses are made beforehand, and change five times a second. It needs no tracker, so it runs on a bare GPU host.
"""

import importlib
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count, product
from pathlib import Path

import click
import numpy as np
import torch

from vcam.bench.sample_frames import generate_astronaut_frames, get_astronaut_keypoints
from vcam.bench.timing import TOTAL, time_frames
from vcam.media.image_ops import DRIVER_FORMAT
from vcam_engines.base import Engine, RenderBackground, get_size
from vcam_engines.registry import list_gpu_engines, open_on_gpu
from vcam_models.blur import Blur
from vcam_models.manifest import open_model
from vcam_models.skeleton import Control
from vcam_models.utils.cuda_graph import CudaGraphRunner

type Process = Callable[[np.ndarray], object]


def print_timing(label: str, load: Callable[[], Process], frames: list[np.ndarray]) -> None:
    started = time.perf_counter()
    process = load()
    load_seconds, stages = time.perf_counter() - started, time_frames(process, frames, 600)
    wall, cpu = stages.pop(TOTAL).values()
    stage_summary = ", ".join(f"{stage} {statistics['wall']['mean']:.2f}" for stage, statistics in stages.items())
    times = f"{wall['mean']:.2f} | {wall['median']:.2f} | {wall['p99']:.2f} | {cpu['mean']:.2f}"
    print(f"| {label} | {times} | {stage_summary} | {load_seconds:.0f} |", flush=True)


def load_engine(engine: Engine, background: RenderBackground, frame: np.ndarray) -> Process:
    engine.prepare(get_size(frame))
    controls = [Control([get_astronaut_keypoints() + np.array([step / 200, 0, 0])]) for step in range(4)]
    indices = count()
    return lambda each: (
        engine.render(each, background, controls[next(indices) // 6 % 4], output_format=DRIVER_FORMAT).i420
    )


def load_rvm(checkout: Path, background: np.ndarray) -> Process:
    """The authors' model in fp16, as one CUDA graph, to an RGB composite. Its time does not depend on its weights."""
    sys.path.append(str(checkout))
    network = importlib.import_module("model").MattingNetwork("mobilenetv3").eval().to("cuda", torch.float16)
    pixels = torch.from_numpy(background).cuda()
    behind, ratio = pixels.permute(2, 0, 1)[None].half() / 255, 480 / background.shape[1]
    staging, result = (torch.empty(background.shape, dtype=torch.uint8, pin_memory=True) for _ in range(2))
    with torch.no_grad():
        state = network(behind, downsample_ratio=ratio)[2:]

    @torch.no_grad()
    def composite() -> torch.Tensor:
        foreground, alpha, *next_state = network(pixels.permute(2, 0, 1)[None].half() / 255, *state, ratio)
        for tensor, value in zip(state, next_state, strict=True):
            tensor.copy_(value)
        return (torch.lerp(behind, foreground, alpha)[0].permute(1, 2, 0) * 255).byte().contiguous()

    replay = CudaGraphRunner(pixels.device).capture(composite)

    def process(frame: np.ndarray) -> None:
        np.copyto(staging.numpy(), frame)
        pixels.copy_(staging, non_blocking=True)
        result.copy_(replay())

    return process


@click.command()
@click.option("--height", "heights", type=int, multiple=True, default=[720, 1080, 2160])
@click.option("--quality", "qualities", multiple=True, default=["best"])
@click.option("--model", type=click.Path(path_type=Path), help="For ultra, a large model.")
@click.option("--rvm", type=click.Path(exists=True, path_type=Path), help="A checkout of RobustVideoMatting.")
def main(heights: list[int], qualities: list[str], model: Path | None, rvm: Path | None) -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; milliseconds a frame")
    print("| engine | quality | height | background | mean | median | p99 | CPU | stages | seconds to prepare |")
    for height in heights:
        frames = generate_astronaut_frames(16, (height * 16 // 9, height))
        image = frames[0][::-1].copy()
        for name, quality in product(list_gpu_engines(), qualities):
            with closing(open_on_gpu(name, open_model(model), quality)) as engine:
                for kind, background in (("image", image), ("blur", Blur())):
                    load = partial(load_engine, engine, background, frames[0])
                    print_timing(f"{name} | {quality} | {height} | {kind}", load, frames)
        if rvm:
            print_timing(f"RVM | 480x270 | {height} | image", partial(load_rvm, rvm, image), frames)


if __name__ == "__main__":
    main()
