"""The operators, with the arguments that `torch.nn.functional` takes."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor
from torch.nn import functional

from . import _operators

Size = int | Sequence[int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Tensor:
    """As `torch.nn.functional.conv2d`. Tensors that are not channels-last cost a copy each."""
    x, window = _windowed(input, weight, stride, padding, dilation)
    y = _operators.conv2d(x, weight, bias, *window, groups)
    return y.squeeze(0) if input.dim() == 3 else y


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`, with a weight of two axes and a bias of one."""
    return _operators.linear(input, weight, bias)


def separable(
    input: Tensor,
    depthwise_weight: Tensor,
    pointwise_weight: Tensor,
    depthwise_bias: Tensor | None = None,
    pointwise_bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    activation: Literal["relu", "relu6"] | None = None,
) -> Tensor:
    """A depthwise convolution, `activation`, and a 1×1 convolution, in one kernel where that pays.

    The weights are shaped as `nn.Conv2d` has them. What lies between the stages is not kept, so the
    backward pass computes it again.
    """
    x, window = _windowed(input, depthwise_weight, stride, padding, dilation)
    tensors = depthwise_weight, pointwise_weight, depthwise_bias, pointwise_bias
    y = _operators.separable(x, *tensors, *window, activation)
    return y.squeeze(0) if input.dim() == 3 else y


def _windowed(
    x: Tensor, weight: Tensor, stride: Size, padding: Size | str, dilation: Size
) -> tuple[Tensor, tuple[Sequence[int], ...]]:
    """A batch, with the stride, the even padding and the dilation that an operator takes for it."""
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor)):
        raise TypeError("the input and the weight must be tensors")
    stride, dilation = pair(stride), pair(dilation)
    if x.dim() == 3:
        x = x.unsqueeze(0)
    if not isinstance(padding, str):
        return x, (stride, pair(padding), dilation)
    if padding == "valid":
        return x, (stride, (0, 0), dilation)
    if padding != "same" or tuple(stride) != (1, 1):
        raise ValueError(f"padding={padding!r} is neither 'valid' nor, at stride 1, 'same'")
    spans = [step * (taps - 1) for step, taps in zip(dilation, weight.shape[2:], strict=False)]
    if len(spans) == 2 and (spans[0] % 2 or spans[1] % 2):
        x = functional.pad(x, (0, spans[1] % 2, 0, spans[0] % 2))
    return x, (stride, [span // 2 for span in spans], dilation)


def pair(size: Size) -> Sequence[int]:
    # The compiler of PyTorch 2.9 cannot take a union here.
    if not isinstance(size, (tuple, list)):
        return size, size  # type: ignore[return-value]
    return (size[0], size[0]) if len(size) == 1 else size
