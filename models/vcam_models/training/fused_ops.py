"""Forward passes that give the network's own results, with a much cheaper backward pass on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..network.layers import ConvNorm


class _FixedDepthwise(torch.autograd.Function):
    """A depthwise convolution that learns only its bias: its kernel's gradient has no tuned CPU code."""

    @staticmethod
    def forward(context: Any, features: Tensor, kernel: Tensor, bias: Tensor, stride: int) -> Tensor:
        context.save_for_backward(kernel)
        context.stride, context.shape = stride, features.shape
        return functional.conv2d(features, kernel, bias, stride, kernel.shape[2] // 2, groups=len(kernel))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor, None]:
        (kernel,), (gradient,), stride = context.saved_tensors, gradients, context.stride
        bias_gradient = gradient.permute(0, 2, 3, 1).flatten(0, 2).sum(0)
        if stride > 1:
            batch, channels, height, width = context.shape
            spread = gradient.new_zeros(batch, height, width, channels).permute(0, 3, 1, 2)
            spread[..., ::stride, ::stride] = gradient
            gradient = spread
        # The input's gradient is itself a forward convolution, with the kernel flipped.
        flipped = kernel.flip(2, 3).to(gradient)
        passed_back = functional.conv2d(gradient, flipped, None, 1, kernel.shape[2] // 2, groups=len(kernel))
        return passed_back, None, bias_gradient, None


class _FoldedConvNorm(ConvNorm):
    """Folds a batch norm with fixed statistics into its convolution, which saves a pass over the features each way."""

    def forward(self, features: Tensor) -> Tensor:
        conv: Any
        norm: Any
        conv, norm, activation = self
        if norm.training:
            return super().forward(features)
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        kernel, bias = conv.weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale
        if conv.groups > 1 and not kernel.requires_grad:
            features = _FixedDepthwise.apply(features, kernel, bias, conv.stride[0])
        else:
            features = functional.conv2d(features, kernel, bias, conv.stride, conv.padding, groups=conv.groups)
        return features.relu_() if isinstance(activation, nn.ReLU) else activation(features)


def fuse_conv_bn_for_training(network: nn.Module, fix_depthwise: bool) -> None:
    for module in network.modules():
        if isinstance(module, ConvNorm):
            module.__class__ = _FoldedConvNorm
            if fix_depthwise and module[0].groups != 1:
                module[0].requires_grad_(False)
                module[1].get_parameter("weight").requires_grad_(False)
