"""A short way for an eager convolution that is like an earlier one.

An eager step often waits for Python and not for the GPU. All that the policy and the checks ask of a
call follows from its tensors' metadata, its layer's options, the stream and two switches, so their
answer is kept. Only dense, channels-last tensors come this way.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from . import _kernels, _outputs
from ._functional import pair
from ._operators import conv2d_gradients, needs_pytorch
from ._policy import is_on_default_stream, is_parametrised, reason_to_stay
from ._registration import PLAIN_TYPES, cast, is_intercepted, is_plain, recorder

MOST_KEPT = 4096

Metadata = tuple[object, ...]


class Checked(NamedTuple):
    # Those of the input and the weight, once they are cast.
    metadata: tuple[Metadata, Metadata]
    geometry: Any
    output_strides: tuple[int, ...]
    is_cast: bool


# `None` takes the long way.
_checked: dict[Metadata, Checked | None] = {}


def conv2d(layer: nn.Conv2d, x: Tensor, is_forced: bool) -> Tensor | None:
    """The layer's output, or `None` if the call must take the long way."""
    if (
        type(x) not in PLAIN_TYPES
        or is_intercepted()
        or forward_ad._current_level >= 0
        or is_parametrised(layer)
    ):
        return None
    weight, bias = layer.weight, layer.bias
    device = "cuda" if x.is_cuda else "cpu"
    key = (
        _metadata(x),
        _metadata(weight),
        None if bias is None else _metadata(bias),
        (layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode, is_forced),
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
        _kernels.allows_tf32(True),
        is_on_default_stream(x),
    )
    try:
        checked = _checked[key]
    except KeyError:
        if len(_checked) >= MOST_KEPT:
            _checked.clear()
        checked = _checked[key] = _check(layer, x, is_forced)
    except TypeError:
        # An option has been replaced by a list.
        return None
    if checked is None:
        return None
    tensors = cast((x, weight, bias)) if checked.is_cast else (x, weight, bias)
    y: Tensor = _record(*tensors, checked)
    return y


def _metadata(tensor: Tensor) -> Metadata:
    if type(tensor) not in PLAIN_TYPES or tensor.layout is not torch.strided or tensor.is_nested:
        return ()
    return tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.is_neg()


def _check(layer: nn.Conv2d, x: Tensor, is_forced: bool) -> Checked | None:
    tensors = x, layer.weight, layer.bias
    is_simple = (
        is_plain(tensors)
        and not reason_to_stay(layer, x, is_forced)
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
        and all(t.is_contiguous(memory_format=torch.channels_last) for t in tensors[:2])
        and (layer.bias is None or layer.bias.is_contiguous())
    )
    if not is_simple:
        return None
    window: Any = layer.stride, layer.padding, layer.dilation
    options: Any = *map(pair, window), layer.groups
    operands: Any = cast(tensors)
    y = _outputs.conv2d(*operands, *options)
    if not (y.numel() and y.is_contiguous(memory_format=torch.channels_last)):
        return None
    return Checked(
        metadata=(_metadata(operands[0]), _metadata(operands[1])),
        geometry=(*(tuple(tensor.shape) for tensor in (x, layer.weight, y)), *options),
        output_strides=y.stride(),
        is_cast=any(mine is not given for mine, given in zip(operands, tensors, strict=True)),
    )


def _forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, checked: Checked) -> Tensor:
    ctx.save_for_backward(x, weight, bias)
    ctx.checked, geometry = checked, checked.geometry
    y = x.new_empty_strided(geometry[2], checked.output_strides)
    inputs, offsets = (x.data_ptr(), weight.data_ptr()), None if bias is None else bias.data_ptr()
    _kernels._launcher(x, True).forward(geometry, inputs, offsets, y.data_ptr())
    return y


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight, bias), checked, wanted = ctx.saved_tensors, ctx.checked, ctx.needs_input_grad
    # A hook may have changed what was saved, and the model may have been moved or cast.
    is_usual = (
        not (needs_pytorch(dy) or torch.compiler.is_compiling())
        and is_plain((dy,))
        and dy.is_contiguous(memory_format=torch.channels_last)
        and (_metadata(x), _metadata(weight)) == checked.metadata
    )
    if not is_usual:
        return *conv2d_gradients(dy, wanted[:3], x, weight, bias, *checked.geometry[3:]), None
    dx = torch.empty_like(x) if wanted[0] else None
    dw = torch.empty_like(weight) if wanted[1] else None
    db = dy.new_empty(weight.shape[0]) if wanted[2] else None
    inputs = x.data_ptr(), weight.data_ptr(), dy.data_ptr()
    outputs = [None if result is None else result.data_ptr() for result in (dx, dw, db)]
    _kernels._launcher(x, True).backward(checked.geometry, inputs, outputs)
    return dx, dw, db, None


_record = recorder("conv2d", _forward, _backward)
