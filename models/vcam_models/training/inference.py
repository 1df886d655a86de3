"""Runs a network on batches of stills, to label photos and to find the backgrounds on which it errs."""

from collections.abc import Iterator
from itertools import batched

import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from ..compositor import downscale, unclamped_alpha
from ..manifest import INPUT_SIZES, Size
from ..network.matting import MattingNetwork
from .batches import BatchSource
from .synthesis.sprites import Sprite


def get_batch_size(device: torch.device) -> int:
    return 48 if device.type == "cuda" else 1


@torch.no_grad()
@torch.compiler.set_stance("force_eager")  # training has compiled parts of the network for other shapes
def predict_alpha(network: MattingNetwork, frames: Tensor, input_size: Size) -> Tensor:
    """Return the alpha of each of `frames` (planes), matted independently with pose off."""
    image, dtype = downscale(frames, *input_size[::-1]), torch.float16 if frames.is_cuda else torch.float32
    state = [tensor.to(dtype) for tensor in network.initial_state(image, len(image))]
    with torch.autocast("cuda", dtype, frames.is_cuda):
        coefficients = network(image, state).coefficients
    return unclamped_alpha(frames, coefficients.float()).clamp(0, 1)


def measure_background_errors(network: MattingNetwork, source: BatchSource) -> Iterator[float]:
    """Yield the mean alpha that `network` predicts for each background, where 0 is correct."""
    size = INPUT_SIZES["balanced"]

    def read_background(sprite: Sprite) -> Tensor:
        pixels = source.pixels[sprite.offset :][: sprite.width * sprite.height].to(source.device)
        planes = pixels.view(torch.uint8).view(1, sprite.height, sprite.width, 4).permute(0, 3, 1, 2)[:, :3]
        return functional.interpolate(planes / 255, size[::-1], mode="bilinear")

    sprites = tqdm(source.atlas.backgrounds, "scoring backgrounds", leave=False, disable=None)
    for chunk in batched(sprites, get_batch_size(source.device)):
        yield from predict_alpha(network, torch.cat([*map(read_background, chunk)]), size).mean((1, 2, 3)).tolist()
