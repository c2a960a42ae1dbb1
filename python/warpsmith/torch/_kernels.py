"""Runs each operator on PyTorch's own memory and current stream.

The native calls take addresses on trust. So each is that of a dense, channels-last tensor, whose
shape, type and device `_outputs` has checked, and which is referenced until the call returns. From
then on the caching allocator hands its memory only to later work on the same stream.
"""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import _devices
from .._native import Launcher
from . import _outputs
from ._outputs import DTYPES, Pair

# What takes CPU tensors. With "emulator", the tests run the GPU's kernels on them.
HOST_DEVICE = "cpu"


def allows_tf32(is_convolution: bool) -> bool:
    """By `fp32_precision`. The older `allow_tf32` switches write that, and raise after a mix of both."""
    kind = "conv" if is_convolution else "matmul"
    return torch._C._get_fp32_precision_getter("cuda", kind) == "tf32"


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
) -> Tensor:
    y = _outputs.conv2d(x, weight, bias, stride, padding, dilation, groups)
    if y.numel():
        x, weight, target = _channels_last(x), _channels_last(weight), _writable(y)
        bias = _dense(bias)
        geometry = x.shape, weight.shape, y.shape, stride, padding, dilation, groups
        inputs = x.data_ptr(), weight.data_ptr()
        _launcher(x, True).forward(geometry, inputs, _address(bias), target.data_ptr())
        _settle(y, target)
    return y


def conv2d_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    dx, dw, db = results = _outputs.gradients(dy, x, weight, wanted)
    if not dy.numel():
        return _zeroed(results)
    targets = [None if result is None else _writable(result) for result in (dx, dw)]
    # Only the weight's gradient reads the input.
    x, weight, dy = (
        _channels_last(x) if wanted[1] else x,
        _channels_last(weight),
        _channels_last(dy),
    )
    geometry = x.shape, weight.shape, dy.shape, stride, padding, dilation, groups
    inputs = x.data_ptr(), weight.data_ptr(), dy.data_ptr()
    _launcher(x, True).backward(geometry, inputs, [_address(out) for out in (*targets, db)])
    _settle(dx, targets[0])
    _settle(dw, targets[1])
    return results


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = _outputs.linear(x, weight, bias)
    if not (x.numel() and y.numel()):
        return y.zero_() if bias is None else y.copy_(bias)
    x, weight, bias = x.contiguous(), weight.contiguous(), _dense(bias)
    inputs = x.data_ptr(), weight.data_ptr()
    _launcher(x, False).forward(_as_convolution(x, weight, y), inputs, _address(bias), y.data_ptr())
    return y


def linear_backward(
    dy: Tensor, x: Tensor, weight: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    results = _outputs.linear_gradients(dy, x, weight, wanted)
    if not (x.numel() and dy.numel()):
        sums = dy.reshape(math.prod(dy.shape[:-1]), dy.shape[-1]).sum(0)
        return [*_zeroed(results[:2]), sums if wanted[2] else None]
    x, weight, dy = x.contiguous(), weight.contiguous(), dy.contiguous()
    inputs = x.data_ptr(), weight.data_ptr(), dy.data_ptr()
    addresses = [_address(result) for result in results]
    _launcher(x, False).backward(_as_convolution(x, weight, dy), inputs, addresses)
    return results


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
    operands, biases = (x, depthwise_weight, pointwise_weight), (depthwise_bias, pointwise_bias)
    y = _outputs.separable(*operands, *biases, stride, padding, dilation, activation)
    if y.numel():
        dense, target = [_channels_last(operand) for operand in operands], _writable(y)
        biases = _dense(depthwise_bias), _dense(pointwise_bias)
        geometry = x.shape, depthwise_weight.shape, y.shape, stride, padding, dilation, x.shape[1]
        inputs, offsets = [tensor.data_ptr() for tensor in dense], list(map(_address, biases))
        _launcher(x, True).separable(geometry, inputs, offsets, activation, target.data_ptr())
        _settle(y, target)
    return y


def _as_convolution(
    x: Tensor, weight: Tensor, y: Tensor
) -> tuple[Pair, Pair, Pair, Pair, Pair, Pair, int]:
    return _as_pixels(x), _as_pixels(weight), _as_pixels(y), (1, 1), (0, 0), (1, 1), 1


def _as_pixels(tensor: Tensor) -> tuple[int, int, int, int]:
    channels = tensor.shape[-1]
    return tensor.numel() // channels, channels, 1, 1


def _zeroed(results: list[Tensor | None]) -> list[Tensor | None]:
    return [None if result is None else result.zero_() for result in results]


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def _dense(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.contiguous()


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _writable(output: Tensor) -> Tensor:
    if output.is_contiguous(memory_format=torch.channels_last):
        return output
    return torch.empty_like(output, memory_format=torch.channels_last)


def _settle(output: Tensor | None, written: Tensor | None) -> None:
    if output is not None and written is not None and written is not output:
        output.copy_(written)


def _launcher(x: Tensor, is_convolution: bool) -> Launcher:
    is_tf32 = allows_tf32(is_convolution)
    if not x.is_cuda:
        return _new_launcher(HOST_DEVICE, None, x.dtype, is_tf32)
    gpu = x.get_device()
    # As Triton and Inductor ask: `torch.cuda.current_stream` would take longer than the launch.
    stream = torch._C._cuda_getCurrentRawStream(gpu)
    return _new_launcher(f"cuda:{gpu}", stream, x.dtype, is_tf32)


@functools.cache
def _new_launcher(name: str, stream: int | None, dtype: torch.dtype, is_tf32: bool) -> Launcher:
    device = _devices.opened(name)
    allocate: Callable[[int], object] = device.allocate
    if stream is not None:
        device = device.on_stream(stream)
        # Scratch memory is PyTorch's, so that a captured graph keeps what it needs.
        allocate = functools.partial(torch.empty, dtype=torch.uint8, device=torch.device(name))
    return Launcher(device, DTYPES[dtype], "tf32" if is_tf32 else "f32", allocate)
