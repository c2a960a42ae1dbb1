"""What each of PyTorch's functions is in warpsmith's layers.

A rule takes the shape of one sample's result, and then the function's own arguments, with a `Value`
for each tensor that depends on the model's input.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._functional import Size, pair
from ._graph import Unsupported, Value

Shape = tuple[int, ...]
Rule = Callable[..., Value]

RULES: dict[str, Rule] = {}

# Any of their arguments may be a `Value`. Of the other functions', only the first is.
JOINS: set[str] = set()

# They take no more than a shape, a type or a device from their other arguments.
LIKE_ANOTHER = {"to", "type_as", "view_as", "reshape_as", "expand_as"}


def rule(*names: str, joins: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        JOINS.update(names if joins else ())
        return function

    return register


def _text(size: Size) -> str:
    return "x".join(map(str, pair(size)))


@rule("conv2d")
def _conv2d(
    _: Shape,
    input: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Value:
    outputs, _inputs, *taps = weight.shape
    if isinstance(padding, str):
        spans = [step * (count - 1) for step, count in zip(pair(dilation), taps, strict=True)]
        zeros = spans if padding == "same" else [0, 0]
    else:
        zeros = [2 * side for side in pair(padding)]
    left, right, top, bottom = input.border
    sides = "x".join(
        f"{before + both // 2}+{after + both - both // 2}"
        for both, before, after in zip(zeros, (top, left), (bottom, right), strict=True)
    )
    layer = f"conv:{outputs}:k{_text(taps)}:s{_text(stride)}:p{sides}:d{_text(dilation)}:g{groups}"
    return replace(input.image(), border=(0,) * 4).then(layer, weight=weight, bias=bias)


@rule("linear")
def _linear(_: Shape, input: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    if input.axis(-1) != "c" or len(weight.shape) != 2:
        raise Unsupported("it mixes an axis other than the channels")
    layer = f"conv:{weight.shape[0]}:k1" if "h" in input.axes else f"dense:{weight.shape[0]}"
    return input.then(layer, weight=weight, bias=bias)


@rule("separable")
def _separable(
    shape: Shape, input: Value, filters: Tensor, mix: Tensor, first: Any, second: Any, *options: Any
) -> Value:
    stride, padding, dilation, activation = options
    between = _conv2d(shape, input, filters, first, stride, padding, dilation, input.size("c"))
    return _conv2d(shape, between.then(activation) if activation else between, mix, second)


@rule("pad")
def _pad(
    _: Shape, input: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Value:
    if mode != "constant" or value or len(pad) > 4 or min(pad) < 0:
        raise Unsupported("it pads with something other than zeros around the image")
    more = [*pad, 0, 0][:4]
    return replace(input.image(), border=tuple(map(sum, zip(input.border, more, strict=True))))


@rule("batch_norm")
def _batch_norm(
    _: Shape,
    input: Value,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if training or input.axis(1) != "c":
        raise Unsupported("it has no running statistics for each channel")
    statistics = {"running_mean": running_mean, "running_var": running_var}
    return input.then(f"batchnorm:e{eps!r}", **_affine(input, weight, bias), **statistics)


@rule("layer_norm")
def _layer_norm(
    _: Shape,
    input: Value,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Value:
    if len(normalized_shape) != 1 or input.axis(-1) != "c":
        raise Unsupported("it normalises over more than the channels")
    return input.then(f"layernorm:e{eps!r}", **_affine(input, weight, bias))


def _affine(x: Value, weight: Tensor | None, bias: Tensor | None) -> dict[str, Any]:
    return {
        "weight": torch.ones(x.size("c")) if weight is None else weight,
        "bias": torch.zeros(x.size("c")) if bias is None else bias,
    }


def _activation(name: str, _: Shape, input: Value, inplace: bool = False) -> Value:
    return input.then(name)


for _name in ("relu", "relu6", "sigmoid", "tanh", "silu", "hardsigmoid", "hardswish"):
    RULES[_name] = functools.partial(_activation, _name)


@rule("hardtanh")
def _hardtanh(
    _: Shape, input: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Value:
    if (min_val, max_val) != (0, 6):
        raise Unsupported("it clamps to bounds other than a ReLU6's")
    return input.then("relu6")


@rule("leaky_relu")
def _leaky_relu(
    _: Shape, input: Value, negative_slope: float = 0.01, inplace: bool = False
) -> Value:
    return input.then(f"leakyrelu:{float(negative_slope)!r}")


@rule("gelu")
def _gelu(_: Shape, input: Value, approximate: str = "none") -> Value:
    return input.then("gelu-tanh" if approximate == "tanh" else "gelu")


@rule("dropout", "dropout2d", "alpha_dropout")
def _dropout(
    _: Shape, input: Value, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    if training and p:
        raise Unsupported("it drops values even in eval() mode")
    return input


@rule("contiguous", "clone", "float", "double", "to", "type_as")
def _unchanged(_: Shape, input: Value, *args: Any, **kwargs: Any) -> Value:
    return input


def _window(size: Size, stride: Size | None, padding: Size, ceil_mode: bool) -> str:
    return f"{_text(size)}:s{_text(stride or size)}:p{_text(padding)}{':ceil' * ceil_mode}"


@rule("max_pool2d")
def _max_pool2d(
    _: Shape,
    input: Value,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    if tuple(pair(dilation)) != (1, 1):
        raise Unsupported("it is a dilated pool")
    return input.image().then(f"maxpool:{_window(kernel_size, stride, padding, ceil_mode)}")


@rule("avg_pool2d")
def _avg_pool2d(
    _: Shape,
    input: Value,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if divisor_override is not None:
        raise Unsupported("it has a divisor of its own")
    window = _window(kernel_size, stride, padding, ceil_mode)
    return input.image().then(f"avgpool:{window}{'' if count_include_pad else ':exclude-pad'}")


@rule("adaptive_avg_pool2d")
def _adaptive_avg_pool2d(shape: Shape, input: Value, output_size: Any) -> Value:
    x = input.image()
    return x if shape == x.shape else x.then(f"adaptiveavgpool:{_text(shape[1:])}")


@rule("adaptive_max_pool2d")
def _adaptive_max_pool2d(
    shape: Shape, input: Value, output_size: Any, return_indices: bool = False
) -> Value:
    height, width = input.image().shape[1:]
    if height % shape[1] or width % shape[2]:
        raise Unsupported("its windows are of different sizes")
    return input.then(f"maxpool:{height // shape[1]}x{width // shape[2]}")


@rule("mean")
def _mean(_: Shape, input: Value, dim: Size = (), keepdim: bool = False) -> Value:
    axes = {input.axis(index) for index in ([dim] if isinstance(dim, int) else dim)}
    if axes != {"h", "w"} or "c" not in input.axes:
        raise Unsupported("it averages over something other than the whole image")
    return replace(input.then("globalavgpool"), axes=input.axes if keepdim else "c")


@rule("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as")
def _reshape(shape: Shape, input: Value, *args: Any, **kwargs: Any) -> Value:
    if shape == input.shape:
        return input

    def without_ones(axes: str) -> list[str]:
        return [axis for axis in axes if input.size(axis) > 1]

    for axes in ("chw", "hwc", "c", "hw"):
        if shape == tuple(map(input.size, axes)) and without_ones(axes) == without_ones(input.axes):
            return replace(input, axes=axes)
    if shape == (math.prod(input.shape),) and without_ones(input.axes) == without_ones("chw"):
        return replace(input.then("flatten"), axes="c")
    raise Unsupported(f"it reshapes samples of {list(input.shape)} to {list(shape)}")


@rule("permute")
def _permute(_: Shape, input: Value, *order: Any, dims: Sequence[int] = ()) -> Value:
    dims = dims or (order[0] if isinstance(order[0], Sequence) else order)
    axes = "".join(map(input.axis, dims))
    if axes[0] != "n":
        raise Unsupported("it moves the batch's axis")
    return replace(input, axes=axes[1:])


@rule("transpose")
def _transpose(shape: Shape, input: Value, dim0: int, dim1: int) -> Value:
    order = list(range(len(shape) + 1))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return _permute(shape, input, order)


@rule("getitem")
def _index(shape: Shape, input: Value, index: Any) -> Value:
    parts = index if isinstance(index, tuple) else (index,)
    if all(part is None or part is ... or part == slice(None) for part in parts):
        return _reshape(shape, input)
    match parts:
        case (slice(), slice(step=None | 1) as channels, *_) if (
            all(isinstance(part, slice) or part is ... for part in parts)
            and input.axis(1) == "c"
            and shape[1:] == input.shape[1:]
        ):
            start, stop, _step = channels.indices(input.size("c"))
            return input.then(f"slice:{start}:{stop}")
    raise Unsupported("it takes something other than a range of channels")


@rule("cat", "concat", "concatenate", joins=True)
def _cat(_: Shape, tensors: Sequence[Value], dim: int = 0) -> Value:
    if not all(isinstance(value, Value) and value.axis(dim) == "c" for value in tensors):
        raise Unsupported("it joins constants, or along an axis other than the channels")
    return tensors[0].then("concat", *tensors[1:])


def _scaled(shape: Shape, x: Value, factor: Any = 1.0, term: Any = 0.0) -> Value:
    def per_channel(constant: Any) -> Tensor:
        values = torch.as_tensor(constant, dtype=torch.float64)
        axes = zip(reversed(f"n{x.axes}"), reversed(values.shape), strict=False)
        if shape != x.shape or any(size > 1 and axis != "c" for axis, size in axes):
            raise Unsupported("its constant is not one value for each channel")
        return values.flatten().expand(x.size("c"))

    scaled = x.then("scale:fixed", weight=per_channel(factor), bias=per_channel(term))
    return replace(scaled, shape=shape)


def _value_first(one: Any, other: Any) -> tuple[Value, Any]:
    return (one, other) if isinstance(one, Value) else (other, one)


@rule("add", "radd", "iadd", joins=True)
def _add(shape: Shape, input: Any, other: Any) -> Value:
    x, other = _value_first(input, other)
    if not isinstance(other, Value):
        return _scaled(shape, x, term=other)
    if not x.shape == other.shape == shape:
        raise Unsupported("it adds tensors of different shapes")
    return x.then("add", other)


@rule("sub", "isub", joins=True)
def _sub(shape: Shape, input: Any, other: Any) -> Value:
    return _add(shape, input, _scaled(shape, other, -1.0) if isinstance(other, Value) else -other)


@rule("rsub", joins=True)
def _rsub(shape: Shape, input: Any, other: Any) -> Value:
    return _sub(shape, other, input)


@rule("mul", "rmul", "imul", joins=True)
def _mul(shape: Shape, input: Any, other: Any) -> Value:
    x, other = _value_first(input, other)
    if not isinstance(other, Value):
        return _scaled(shape, x, factor=other)

    def is_gate(value: Value) -> tuple[bool, bool]:
        return value.shape != shape, value.node.layer in ("sigmoid", "hardsigmoid")

    def unexpanded(value: Value) -> Value:
        source = value.expanded_from
        return source if source and source.axes == value.axes else value

    signal, gate = sorted(map(unexpanded, (x, other)), key=is_gate)
    lines_up = gate.shape == tuple(signal.size(axis) if axis == "c" else 1 for axis in signal.axes)
    if is_gate(signal) == is_gate(gate) or signal.shape != shape:
        raise Unsupported("it multiplies two tensors, and it is not clear which is the gate")
    if gate.shape != shape and not (lines_up and gate.pixels == 1):
        raise Unsupported("its gate is not one value for each channel")
    return signal.then("multiply", gate)


@rule("expand_as", "expand")
def _expand(shape: Shape, input: Value, *args: Any, **kwargs: Any) -> Value:
    if len(shape) != len(input.shape):
        raise Unsupported("it expands a tensor to more axes")
    return input if shape == input.shape else replace(input, expanded_from=input)


@rule("div", "truediv", "itruediv", "true_divide")
def _div(shape: Shape, input: Value, other: Any) -> Value:
    return _scaled(shape, input, factor=1 / torch.as_tensor(other, dtype=torch.float64))
