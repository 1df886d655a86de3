"""The control branch: a FasterNet* (Chen et al. 2023, with a stride-2 stem) behind zero-initialised selectors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .layers import ConvNorm, as_features, zero_conv

CONTROL_PLANES = 3  # skeletons to keep, skeletons to hide, and whether a person with no skeleton is kept


class FasterBlock(nn.Module):
    """A 3x3 convolution on a quarter of the channels, then a pointwise perceptron."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.split_sizes = [channels // 4, channels - channels // 4]
        self.partial = nn.Conv2d(channels // 4, channels // 4, 3, padding=1, bias=False)
        self.mix = nn.Sequential(ConvNorm(channels, 2 * channels), nn.Conv2d(2 * channels, channels, 1, bias=False))

    def forward(self, features: Tensor) -> Tensor:
        convolved, untouched = features.split(self.split_sizes, 1)
        return features + self.mix(torch.cat([self.partial(convolved), untouched], 1))


class FasterNet(nn.Module):
    """Gives one feature map per stage, each half the size of the last."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.widths = tuple(widths)
        self.stages = nn.ModuleList(
            nn.Sequential(ConvNorm(inputs, width, 2, 2, activation=nn.Identity), *map(FasterBlock, [width] * depth))
            for inputs, width, depth in zip((3, *widths), widths, depths, strict=False)
        )

    def forward(self, image: Tensor, join: Callable[[int, Tensor], Tensor] | None = None) -> list[Tensor]:
        """`join` takes each scale's number and features, and may add to them."""
        scales = [image]
        for index, stage in enumerate(self.stages):
            features = stage(scales[-1])
            scales.append(join(index, features) if join else features)
        return scales[1:]


class ControlBranch(nn.Module):
    """ControlMatting's equation 3."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], base_widths: Sequence[int]) -> None:
        super().__init__()
        self.projection = zero_conv(CONTROL_PLANES, 3)
        self.encoder = FasterNet(widths, depths)
        self.selectors = nn.ModuleList(map(zero_conv, widths, base_widths))

    def forward(self, image: Tensor, control: Tensor) -> list[Tensor]:
        """Return the residuals for the base encoder's features, finest first."""
        own = self.encoder(image + self.projection(as_features(control, image)))
        return [select(features) for select, features in zip(self.selectors, own, strict=True)]
