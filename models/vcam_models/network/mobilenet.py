"""MobileNetV3-Large (Howard et al. 2019) without its classifier, as the base encoder."""

import re
from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from .layers import ConvNorm

IMAGENET_REPOSITORY = "timm/mobilenetv3_large_100.ra_in1k"
IMAGENET_SHA256 = "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85"

# Per block: kernel, expanded channels, output channels, stride, squeezed channels.
_GROUPS = (
    ((3, 16, 16, 1, 0),),
    ((3, 64, 24, 2, 0), (3, 72, 24, 1, 0)),
    ((5, 72, 40, 2, 24), (5, 120, 40, 1, 32), (5, 120, 40, 1, 32)),
    ((3, 240, 80, 2, 0), (3, 200, 80, 1, 0), (3, 184, 80, 1, 0), (3, 184, 80, 1, 0)),
    ((3, 480, 112, 1, 120), (3, 672, 112, 1, 168)),
    ((5, 672, 160, 2, 168), (5, 960, 160, 1, 240), (5, 960, 160, 1, 240)),
)
_FIRST_HARDSWISH_GROUP = 3
_LAST_GROUPS_OF_A_SCALE = (0, 1, 2, 4, 5)


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        summary = self.conv_reduce(features.mean((2, 3), keepdim=True)).relu()
        return features * functional.hardsigmoid(self.conv_expand(summary))


class InvertedResidual(nn.Module):
    def __init__(
        self, inputs: int, kernel: int, wide: int, outputs: int, stride: int, squeezed: int, activation: type[nn.Module]
    ) -> None:
        super().__init__()
        self.expand = ConvNorm(inputs, wide, activation=activation) if wide != inputs else nn.Identity()
        self.depthwise = ConvNorm(wide, wide, kernel, stride, groups=wide, activation=activation)
        self.se = SqueezeExcite(wide, squeezed) if squeezed else nn.Identity()
        self.project = ConvNorm(wide, outputs, activation=nn.Identity)
        self.is_residual = stride == 1 and inputs == outputs

    def forward(self, features: Tensor) -> Tensor:
        change = self.project(self.se(self.depthwise(self.expand(features))))
        return features + change if self.is_residual else change


class MobileNet(nn.Module):
    """Gives features at 1/2, 1/4, 1/8, 1/16 and 1/32 of the input."""

    widths = (16, 24, 40, 112, 160)

    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvNorm(3, 16, 3, 2, activation=nn.Hardswish)
        self.blocks = nn.ModuleList()
        inputs = 16
        for index, group in enumerate(_GROUPS):
            activation = nn.Hardswish if index >= _FIRST_HARDSWISH_GROUP else nn.ReLU
            blocks = nn.Sequential()
            for kernel, wide, outputs, stride, squeezed in group:
                blocks.append(InvertedResidual(inputs, kernel, wide, outputs, stride, squeezed, activation))
                inputs = outputs
            self.blocks.append(blocks)

    def forward(self, image: Tensor, join: Callable[[int, Tensor], Tensor]) -> list[Tensor]:
        """`join` takes each scale's number and features, and may add to them."""
        features = self.stem(image)
        scales: list[Tensor] = []
        for index, group in enumerate(self.blocks):
            features = group(features)
            if index in _LAST_GROUPS_OF_A_SCALE:
                scales.append(join(len(scales), features))
                if index:  # what joins at 1/2 goes only to the decoder, so training need not go back through that scale
                    features = scales[-1]
        return scales

    def load_imagenet(self, weights: dict[str, Tensor]) -> None:
        """Load the tensors of `IMAGENET_REPOSITORY`, which have timm's names."""
        self.load_state_dict({name: weights[_timm_name(name)] for name in self.state_dict()})


def _timm_name(name: str) -> str:
    layers = {"stem": ("conv_stem", "bn1")}
    if name.startswith("blocks.0."):  # the first block has no expansion
        layers |= {"depthwise": ("conv_dw", "bn1"), "project": ("conv_pw", "bn2")}
    else:
        layers |= {"expand": ("conv_pw", "bn1"), "depthwise": ("conv_dw", "bn2"), "project": ("conv_pwl", "bn3")}
    return re.sub(r"\b(stem|expand|depthwise|project)\.(\d)", lambda m: layers[m[1]][int(m[2])], name)
