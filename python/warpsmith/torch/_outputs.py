"""Checks each operator's arguments and makes its outputs, unwritten.

These are the operators' fake implementations too, so a compiled graph sees the very strides and
errors that a call has.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

Pair = Sequence[int]

DTYPES = {torch.float32: "f32", torch.float64: "f64", torch.bfloat16: "bf16", torch.float16: "f16"}


def is_channels_last(tensor: Tensor) -> bool:
    """By its strides, which tell even where an axis of one element makes both layouts the same."""
    _, channel, row, column = tensor.stride()
    return 0 < channel <= column <= row and channel < row


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    _check(x, weight, bias, axes=4)
    size = _size(x, weight, stride, padding, dilation, groups)
    return _image(x, weight.shape[0], size, is_channels_last(x) or is_channels_last(weight))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    _check(x, weight, bias, axes=2)
    if x.dim() == 0 or x.shape[-1] != weight.shape[1]:
        raise ValueError(f"the weight of shape {_of(weight)} cannot take an input of {_of(x)}")
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def separable(
    x: Tensor,
    depthwise_weight: Tensor,
    pointwise_weight: Tensor,
    depthwise_bias: Tensor | None,
    pointwise_bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    activation: str | None,
) -> Tensor:
    _check(x, depthwise_weight, depthwise_bias, axes=4)
    _check(x, pointwise_weight, pointwise_bias, axes=4)
    size = _size(x, depthwise_weight, stride, padding, dilation, x.shape[1] if x.dim() > 1 else 1)
    if pointwise_weight.shape[1:] != (depthwise_weight.shape[0], 1, 1) or not len(pointwise_weight):
        raise ValueError(
            f"the pointwise weight has shape {_of(pointwise_weight)}, but must have "
            f"[outputs, {depthwise_weight.shape[0]}, 1, 1]"
        )
    if activation not in (None, "relu", "relu6"):
        raise ValueError(f"the activation must be None, 'relu' or 'relu6', not {activation!r}")
    layout = any(map(is_channels_last, (x, depthwise_weight, pointwise_weight)))
    return _image(x, pointwise_weight.shape[0], size, layout)


def gradients(dy: Tensor, x: Tensor, weight: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
    """Those of the input, the weight and the bias. Autograd takes them as laid out like these."""
    _check_backward(dy, x, weight)
    return [
        torch.empty_like(x) if wanted[0] else None,
        torch.empty_like(weight) if wanted[1] else None,
        dy.new_empty(weight.shape[0]) if wanted[2] else None,
    ]


def linear_gradients(
    dy: Tensor, x: Tensor, weight: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    _check_backward(dy, x, weight)
    shapes = x.shape, weight.shape, weight.shape[:1]
    return [dy.new_empty(shape) if wanted[i] else None for i, shape in enumerate(shapes)]


def check_gradient(dy: Tensor, y: Tensor) -> None:
    if dy.shape != y.shape:
        raise ValueError(f"the output's gradient has shape {_of(dy)}, but must have {_of(y)}")


def _check(x: Tensor, weight: Tensor, bias: Tensor | None, axes: int) -> None:
    if x.dtype not in DTYPES:
        raise TypeError(f"the input must be float32, float64, bfloat16 or float16, not {x.dtype}")
    _check_alike(x, weight, "the weight")
    if weight.dim() != axes:
        raise ValueError(f"the weight has shape {_of(weight)}, but must have {axes} axes")
    if bias is not None:
        _check_alike(x, bias, "the bias")
        if bias.shape != weight.shape[:1]:
            raise ValueError(f"the bias has shape {_of(bias)}, but must have [{weight.shape[0]}]")


def _check_backward(dy: Tensor, x: Tensor, weight: Tensor) -> None:
    """A model may have been moved or cast since its forward pass."""
    _check_alike(x, weight, "the weight")
    _check_alike(x, dy, "the output's gradient")


def _check_alike(x: Tensor, other: Tensor, name: str) -> None:
    if other.device != x.device:
        raise ValueError(f"{name} is on {other.device}, but the input on {x.device}")
    if other.dtype != x.dtype:
        raise TypeError(f"{name} is {other.dtype}, but the input {x.dtype}")


def _size(
    x: Tensor, weight: Tensor, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> tuple[int, int]:
    if x.dim() != 4:
        raise ValueError(
            f"the input has shape {_of(x)}, but must be [batch, channels, rows, columns]"
        )
    (_, channels, height, width), (outputs, depth, down, across) = x.shape, weight.shape
    if not len(stride) == len(padding) == len(dilation) == 2:
        raise ValueError("the stride, the padding and the dilation must each be one number or two")
    if min(*stride, *dilation, groups) < 1 or min(padding) < 0:
        raise ValueError("the stride, dilation and groups must be at least 1, and the padding 0")
    if max(*stride, *padding, *dilation) >= 2**32:
        raise ValueError("the stride, the padding or the dilation is too large")
    if depth * groups != channels or outputs % groups or weight.numel() == 0:
        raise ValueError(
            f"the weight of shape {_of(weight)} cannot take an input of {_of(x)} in {groups} groups"
        )
    rows = (height + 2 * padding[0] - dilation[0] * (down - 1) - 1) // stride[0] + 1
    columns = (width + 2 * padding[1] - dilation[1] * (across - 1) - 1) // stride[1] + 1
    if rows < 1 or columns < 1 or height == 0 or width == 0:
        raise ValueError(
            f"no output: a filter of {down}×{across} does not fit an input of {_of(x)}"
        )
    return rows, columns


def _image(x: Tensor, channels: int, size: tuple[int, int], channels_last: bool) -> Tensor:
    """As in PyTorch, it is channels-last only if an operand is, since `view` would fail on it."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    shape = (x.shape[0], channels, *size)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


def _of(tensor: Tensor) -> list[int]:
    return list(tensor.shape)
