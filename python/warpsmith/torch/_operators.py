"""The operators under `torch.ops.warpsmith`, and their derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _kernels, _outputs
from ._outputs import Pair
from ._registration import define, define_differentiable, is_plain

Gradients = Sequence[Tensor | None]

_WINDOW = "int[2] stride, int[2] padding, int[2] dilation"


def _define_backward(
    name: str,
    options: str,
    kernel: Callable[..., Gradients],
    output: Callable[..., Tensor],
    unwritten: Callable[..., Gradients],
) -> Callable[..., Gradients]:
    """The operator's list has only the gradients that are wanted; a call has `None` for the rest."""

    def checked(function: Callable[..., Gradients]) -> Callable[..., list[Tensor]]:
        def run(dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> list[Tensor]:
            _outputs.check_gradient(dy, output(x, weight, None, *rest[:-1]))
            return [result for result in function(dy, x, weight, *rest) if result is not None]

        return run

    schema = f"{name}(Tensor dy, Tensor input, Tensor weight, {options}bool[3] wanted) -> Tensor[]"
    operator = define(schema, checked(kernel), checked(unwritten))

    def call(*arguments: Any) -> Gradients:
        if not torch.compiler.is_compiling() and is_plain(arguments[:3]):
            return kernel(*arguments)
        results = iter(operator(*arguments))
        return [next(results) if is_wanted else None for is_wanted in arguments[-1]]

    return call


_conv2d_backward = _define_backward(
    "conv2d_backward",
    f"{_WINDOW}, int groups, ",
    _kernels.conv2d_backward,
    _outputs.conv2d,
    lambda dy, x, weight, *rest: _outputs.gradients(dy, x, weight, rest[-1]),
)
_linear_backward = _define_backward(
    "linear_backward", "", _kernels.linear_backward, _outputs.linear, _outputs.linear_gradients
)


def needs_pytorch(dy: Tensor) -> bool:
    """The kernels' gradients have no gradients of their own, and cannot be batched."""
    if torch.is_grad_enabled():
        return True
    return not (torch.compiler.is_compiling() or torch._C._has_storage(dy))


def conv2d_gradients(
    dy: Tensor,
    wanted: Sequence[bool],
    x: Tensor,
    weight: Tensor,
    _bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Gradients:
    if not needs_pytorch(dy):
        return _conv2d_backward(dy, x, weight, stride, padding, dilation, groups, wanted)
    window = stride, padding, dilation, False, (0, 0), groups
    results = torch.ops.aten.convolution_backward(dy, x, weight, weight.shape[:1], *window, wanted)
    return [
        result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)
    ]


def _linear_gradients(
    dy: Tensor, wanted: Sequence[bool], x: Tensor, weight: Tensor, _bias: Tensor | None
) -> Gradients:
    if not needs_pytorch(dy):
        return _linear_backward(dy, x, weight, wanted)
    count = x.shape[:-1].numel()
    rows = dy.reshape(count, dy.shape[-1])
    return (
        dy @ weight if wanted[0] else None,
        rows.t() @ x.reshape(count, x.shape[-1]) if wanted[1] else None,
        rows.sum(0) if wanted[2] else None,
    )


def _separable_gradients(
    dy: Tensor,
    wanted: Sequence[bool],
    x: Tensor,
    filters: Tensor,
    mix: Tensor,
    first_bias: Tensor | None,
    second_bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    activation: str | None,
) -> Gradients:
    """What lies between the stages was never stored, so it is computed again."""
    x = x.contiguous(memory_format=torch.channels_last)
    first = x, filters, first_bias, stride, padding, dilation, x.shape[1]
    with torch.autocast(x.device.type, enabled=False):
        between = conv2d(*first)
    top = 6.0 if activation == "relu6" else torch.inf
    if activation:
        between = torch.nn.functional.hardtanh(between, 0.0, top)
    second = between, mix, second_bias, (1, 1), (0, 0), (1, 1), 1
    dz, dmix, dsecond = conv2d_gradients(dy, (True, wanted[2], wanted[4]), *second)
    assert dz is not None
    if activation:
        dz = torch.ops.aten.hardtanh_backward(dz, between, 0.0, top)
    dx, dfilters, dfirst = conv2d_gradients(dz, (wanted[0], wanted[1], wanted[3]), *first)
    return dx, dfilters, dmix, dfirst, dsecond


conv2d = define_differentiable(
    f"conv2d(Tensor input, Tensor weight, Tensor? bias, {_WINDOW}, int groups) -> Tensor",
    _kernels.conv2d,
    _outputs.conv2d,
    conv2d_gradients,
)
linear = define_differentiable(
    "linear(Tensor input, Tensor weight, Tensor? bias) -> Tensor",
    _kernels.linear,
    _outputs.linear,
    _linear_gradients,
)
separable = define_differentiable(
    "separable(Tensor input, Tensor depthwise_weight, Tensor pointwise_weight, "
    f"Tensor? depthwise_bias, Tensor? pointwise_bias, {_WINDOW}, str? activation) -> Tensor",
    _kernels.separable,
    _outputs.separable,
    _separable_gradients,
)
