"""L-ASPP, self-attention and the recurrent decoder.

A batch holds whole clips, time first: frame t of clip b is row t * clips + b. One frame is a clip of length 1.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import ConvNorm, as_features, upsample_2x, zero_conv

_SHALLOW_SCALES = 2


class LiteAspp(nn.Module):
    """Local features, gated by a summary of the whole frame."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.local = ConvNorm(inputs, outputs)
        self.gate = nn.Conv2d(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.local(features) * self.gate(features.mean((2, 3), keepdim=True)).sigmoid()


class SelfAttention(nn.Module):
    def __init__(self, channels: int, heads: int = 2) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = ConvNorm(channels, 3 * channels, activation=nn.Identity)
        self.output = zero_conv(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.query_key_value(features).flatten(2).unflatten(1, (3 * self.heads, -1))
        query, key, value = tokens.chunk(3, 1)
        weights = functional.softmax(key.mT @ query * query.shape[2] ** -0.5, 2)
        return features + self.output((value @ weights).reshape(features.shape))


class ConvGru(nn.Module):
    """A ConvGRU whose update gate sees how far the candidate is from the state, so that it lets go on motion.

    `state_weight` scales the fraction of the state that is kept. It is 0 on the first frame, whose output is then
    the candidate itself rather than a blend with zeros.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reset = zero_conv(2 * channels, channels)
        self.candidate = nn.Conv2d(2 * channels, channels, 3, padding=1)
        self.keep = nn.Conv2d(2 * channels, channels, 3, padding=1)
        with torch.no_grad():  # initialize as a moving average that resets where the input changed
            self.candidate.weight[:, channels:] = 0
            self.keep.weight[:, :channels] = 0
            self.keep.weight[:, channels:] = -8 / (9 * channels)
            nn.init.constant_(self.keep.get_parameter("bias"), 1.5)

    def forward(self, clips: Tensor, state: Tensor, state_weight: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        outputs = []
        for frame, frame_state_weight in zip(clips.chunk(len(state_weight)), state_weight, strict=True):
            recalled = state * self.reset(torch.cat([frame, state], 1)).sigmoid()
            candidate = self.candidate(torch.cat([frame, recalled], 1)).tanh()
            change = state - candidate
            state = candidate + change * frame_state_weight * self.keep(torch.cat([frame, change.abs()], 1)).sigmoid()
            outputs.append(state)
        return torch.cat(outputs), state


class TemporalUnit(nn.Module):
    """Half of the channels go through a ConvGRU, and the other half through `parallel`."""

    def __init__(self, channels: int, attends: bool) -> None:
        super().__init__()
        self.gru = ConvGru(channels // 2)
        self.parallel = SelfAttention(channels // 2) if attends else nn.Identity()

    def forward(self, features: Tensor, state: Tensor, state_weight: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        current_features, recurrent_features = features.chunk(2, 1)
        recurrent_features, state = self.gru(recurrent_features, state, state_weight)
        return torch.cat([self.parallel(current_features), recurrent_features], 1), state


class Merge(nn.Module):
    """Joins coarse features to the encoder's finer ones. Channels shrink before the upsampling, where it is cheap."""

    def __init__(self, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.coarse = ConvNorm(coarse, outputs, activation=nn.Identity)
        self.skip = ConvNorm(skip, outputs, activation=nn.Identity)
        self.mix = ConvNorm(outputs, outputs, 3)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        """`coarse` has been through `self.coarse`."""
        return self.mix((upsample_2x(coarse) + self.skip(skip)).relu())


class Sobe(nn.Module):
    """Our reading of POBEVM's block: the coarser alpha gates the encoder's features into a body and an edge branch."""

    def __init__(self, skip: int, outputs: int) -> None:
        super().__init__()
        self.body = ConvNorm(skip, outputs // 2, 3)
        self.edge = ConvNorm(skip, outputs // 2, 3)
        self.fuse = zero_conv(outputs, outputs)

    def forward(self, skip: Tensor, coarser_logits: Tensor) -> Tensor:
        alpha = upsample_2x(coarser_logits).sigmoid()
        return self.fuse(torch.cat([self.body(skip * alpha), self.edge(skip * (4 * alpha * (1 - alpha)))], 1))


class Decoder(nn.Module):
    """One temporal unit per scale, coarsest first. Only the coarsest attends: attention costs area squared."""

    def __init__(self, skip_widths: Sequence[int], widths: Sequence[int], sobe: bool) -> None:
        super().__init__()
        self.sobes = nn.ModuleList(map(Sobe, skip_widths[2:], widths[2:]) if sobe else ())
        self.aspp = LiteAspp(skip_widths[0], widths[0])
        self.merges = nn.ModuleList(map(Merge, widths, skip_widths[1:], widths[1:]))
        self.units = nn.ModuleList(TemporalUnit(width, attends=index == 0) for index, width in enumerate(widths))

    def forward(
        self,
        skips: Sequence[Tensor],
        states: Sequence[Tensor],
        state_weight: Sequence[Tensor],
        heads: nn.ModuleList,
        context_rows: Tensor | None,
    ) -> tuple[Tensor, list[Tensor], list[Tensor], Tensor]:
        """Return the finest features, the next states, alpha logits from the second scale on, and the context."""
        features = self.aspp(skips[0])
        next_states: list[Tensor] = []
        logits: list[Tensor] = []
        for index, unit in enumerate(self.units):
            if index:
                merge = self.merges[index - 1]
                features = merge.get_submodule("coarse")(features)
                if index == len(self.units) - _SHALLOW_SCALES:
                    if context_rows is not None:
                        features = as_features(features.index_select(0, context_rows), features)
                    context = features
                features = merge(features, skips[index])
            if logits and self.sobes:
                features = features + self.sobes[index - 2](skips[index], logits[-1])
            features, state = unit(features, states[index], state_weight)
            next_states.append(state)
            if index:
                logits.append(heads[index - 1](features))
        return features, next_states, logits, context
