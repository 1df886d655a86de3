"""One scale of the progressive refined filter (ControlMatting, section 3.3)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import ConvNorm, as_features, as_planes, channel_sum, upsample_2x, zero_conv

_WINDOW = 5
_CERTAIN_WITHIN = 0.02
_CONTRAST_FLOOR = 0.02


class Filter(NamedTuple):
    """Alpha at any finer scale is `slope . pixel + offset`, clamped."""

    slope: Tensor
    offset: Tensor
    contrast: Tensor
    """The nearby foreground's color minus the nearby background's."""
    hidden: Tensor

    def alpha_at_double_size(self, guide: Tensor) -> Tensor:
        """Return alpha at twice the size, before clamping (equations 13 and 14)."""
        slope, offset = upsample_2x(torch.cat([self.slope, self.offset], 1)).split([3, 1], 1)
        return channel_sum(slope * guide) + offset


class FilterStage(nn.Module):
    """Predicts a local linear map from color to alpha, only where the coarser alpha is uncertain."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.gather = nn.Conv2d(features, width, 1) if features != width else nn.Identity()
        self.read_clues = nn.Conv2d(8, width, 1, bias=False)
        self.mix = ConvNorm(width, width, 3)
        self.head = zero_conv(width, 5)

    def forward(self, features: Tensor, guide: Tensor, alpha: Tensor) -> Filter:
        front_fraction, front, back = _estimate_local_colors(guide, alpha.detach())
        contrast = front - back
        # The least-squares slope of equation 9 for two colors, in a form that survives half precision.
        line = contrast / (channel_sum(contrast * contrast) + _CONTRAST_FLOOR)
        along_line = channel_sum((guide - (front + back) / 2) * line)
        guidance_features = as_features(torch.cat([alpha.detach(), along_line, line, guide], 1), features)
        hidden = self.mix(self.gather(features).add(self.read_clues(guidance_features)).relu())
        gain, shift, free_slope = as_planes(self.head(hidden), guide).split([1, 1, 3], 1)

        # Equations 11, 15 and 16. The threshold is a steep ramp, since a step would flicker.
        uncertain = (torch.minimum(front_fraction, 1 - front_fraction) / _CERTAIN_WITHIN).clamp(0, 1)
        slope = uncertain * (gain * line + free_slope)
        # Overshooting 0..1 is what lets the clamp cut an edge sharper than this grid.
        center = alpha + uncertain * (shift + (alpha - 0.5) / 2)
        return Filter(slope, center - channel_sum(slope * guide), contrast, hidden)


def _estimate_local_colors(guide: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return, per window, the foreground fraction and the mean colors of the foreground and the background."""
    inverse_alpha = 1 - alpha
    planes = torch.cat([alpha * guide, alpha, inverse_alpha * guide, inverse_alpha], 1)
    box = planes.new_full((8, 1, _WINDOW, _WINDOW), 1 / _WINDOW**2)
    sums = functional.conv2d(planes, box, padding=_WINDOW // 2, groups=8).to(guide)
    front, front_weight, back, back_weight = sums.split([3, 1, 3, 1], 1)
    front_fraction = front_weight / (front_weight + back_weight)
    return front_fraction, front / (front_weight + 0.01), back / (back_weight + 0.01)
