"""The deep guided filter (Wu et al. 2018), which ControlMatting's refiner is compared with."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import ConvNorm, as_features, as_planes, channel_sum, zero_conv
from .refiner import Filter


class GuidedFilter(nn.Module):
    """A guided filter whose slope comes from three pointwise layers, and not from a division."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Sequential(ConvNorm(width + 6, width), ConvNorm(width, width))
        self.head = zero_conv(width, 3)

    def forward(self, features: Tensor, guide: Tensor, alpha: Tensor) -> Filter:
        planes = torch.cat([guide, alpha, guide * alpha, guide * guide, alpha * alpha], 1)
        means = functional.avg_pool2d(planes, 3, 1, 1, count_include_pad=False)
        color, alpha_mean, product, color_square, alpha_square = means.split([3, 1, 3, 3, 1], 1)
        covariance, variance = product - color * alpha_mean, color_square - color * color
        hidden = self.mix(torch.cat([as_features(torch.cat([covariance, variance], 1), features), features], 1))
        slope = as_planes(self.head(hidden), guide)
        contrast = covariance / (alpha_square - alpha_mean * alpha_mean + 0.01)
        return Filter(slope, alpha_mean - channel_sum(slope * color), contrast, hidden)
