"""Small pieces that the encoders, decoder and refiner share."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional


class ConvNorm(nn.Sequential):
    """Convolution, batch norm and an optional activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: type[nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False),
            nn.BatchNorm2d(outputs),
            activation(),
        )


def fold_norms[T: nn.Module](network: T) -> T:
    """Fold each batch norm into its convolution, for inference."""
    for module in network.modules():
        if isinstance(module, ConvNorm):
            conv, norm, _ = module
            assert isinstance(conv, nn.Conv2d)
            assert isinstance(norm, nn.BatchNorm2d)
            module[0], module[1] = nn.utils.fuse_conv_bn_eval(conv, norm), nn.Identity()
    return network


def zero_conv(inputs: int, outputs: int) -> nn.Conv2d:
    """Return a zero-initialized 1x1 convolution."""
    conv = nn.Conv2d(inputs, outputs, 1)
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


def upsample_2x(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


def downsample_2x(planes: Tensor) -> Tensor:
    return functional.avg_pool2d(planes, 2)


def channel_sum(planes: Tensor) -> Tensor:
    """Sum the channels by additions, which OpenVINO fuses. Its reduction over a few channels is ten times slower."""
    return functools.reduce(torch.add, planes.split(1, 1))


def as_features(planes: Tensor, like: Tensor) -> Tensor:
    """Convert to channels-last, which is faster for convolutions. Arithmetic on a few planes prefers channels-first."""
    return planes.to(like.dtype).contiguous(memory_format=torch.channels_last)


def as_planes(features: Tensor, like: Tensor) -> Tensor:
    return features.contiguous().to(like.dtype)
