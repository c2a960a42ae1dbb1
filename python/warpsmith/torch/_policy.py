"""Which calls of an accelerated layer stay with PyTorch, and why.

It is decided at each call, since a model is moved, cast and run under other switches after
`accelerate`.
"""

import functools
import math

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .. import _devices
from . import _kernels
from ._functional import Size, pair
from ._outputs import DTYPES, is_channels_last
from ._registration import PLAIN_TYPES, computed_type

Layer = nn.Conv2d | nn.Linear

# A layer's inputs, outputs, groups, filter and stride.
Sizes = tuple[int, int, int, Size, Size]

MOST_ELEMENTS = 2 * 10**9

# What a layer's way through Python adds to an eager step, on a slow host.
CALL_MICROSECONDS = 300

TOO_SMALL = "an eager call would cost more than it saves; CUDA graphs and torch.compile take it"
HARDLY_QUICKER = "at this precision, warpsmith's plain matrix products are hardly quicker"
NOT_CHANNELS_LAST = "it is not channels-last, and the copies that this needs have not been timed"


@torch.compiler.assume_constant_result
def _tier(gpu: int) -> str | None:
    return _devices.tier(gpu)


@torch.compiler.assume_constant_result
def _allows_tf32(is_convolution: bool) -> bool:
    return _kernels.allows_tf32(is_convolution)


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    # The compiler of PyTorch 2.9 would take the call itself for true.
    return torch.compiler.is_exporting()


def reason_to_stay(layer: Layer, x: Tensor, is_forced: bool) -> str | None:
    if type(x) not in PLAIN_TYPES:
        return "its input is no plain tensor"
    # Before any size is compared, which a tracer would warn of.
    if _is_exporting() or (not torch.compiler.is_compiling() and _is_transformed()):
        return "it is being exported or transformed"
    # Each read of such a weight computes it again, and may move its state on.
    if is_parametrised(layer):
        return "its tensors are parametrised"
    if is_forced:
        return obstacle(layer, x)
    if reason := drawback(layer, x) or obstacle(layer, x):
        return reason
    if torch.compiler.is_compiling() or not is_on_default_stream(x):
        return None
    return TOO_SMALL if saved_microseconds(layer, x) < CALL_MICROSECONDS else None


def is_too_small_in_any_type(layer: nn.Conv2d, x: Tensor) -> bool:
    """The commonest answer in an eager loop, found at the least cost."""
    # A tracer would warn of the comparison.
    if type(x) is not Tensor or torch._C._is_tracing():
        return False
    sizes = layer.in_channels, layer.out_channels, layer.groups, layer.kernel_size, layer.stride
    try:
        saving = _saving_per_input(sizes, torch.float32, _kernels.allows_tf32(True))
    except TypeError:
        # An option has been replaced by a list.
        return False
    if x.numel() * saving >= CALL_MICROSECONDS or not is_on_default_stream(x):
        return False
    # This opens the GPU. The call may be the warm-up for a capture, during which that fails.
    _devices.tier(x.get_device())
    return True


def is_parametrised(layer: Layer) -> bool:
    return "parametrizations" in layer._modules


def is_on_default_stream(x: Tensor) -> bool:
    """A CUDA graph is never captured there, and as a rule not warmed up there either."""
    return x.is_cuda and torch._C._cuda_getCurrentRawStream(x.get_device()) == 0


def saved_microseconds(layer: Layer, x: Tensor) -> float:
    """Roughly what warpsmith saves an H100 in the layer's three passes."""
    if isinstance(layer, nn.Conv2d):
        filter_size, stride = (tuple(pair(size)) for size in (layer.kernel_size, layer.stride))
        sizes: Sizes = layer.in_channels, layer.out_channels, layer.groups, filter_size, stride
    else:
        sizes = layer.in_features, layer.out_features, 1, 1, 1
    allows_tf32 = _kernels.allows_tf32(isinstance(layer, nn.Conv2d))
    return x.numel() * _saving_per_input(sizes, computed_type(x), allows_tf32)


@functools.lru_cache(4096)
def _saving_per_input(sizes: Sizes, dtype: torch.dtype, allows_tf32: bool) -> float:
    """Fitted to docs/performance.csv. It is largest in `float32`."""
    inputs, outputs, groups, filter_size, stride = sizes
    taps, size = math.prod(pair(filter_size)), dtype.itemsize
    made = outputs / max(math.prod(pair(stride)), 1)
    is_exact = dtype == torch.float32 and not allows_tf32
    by_products = made * taps / groups * (1e-7 if is_exact else 3e-9)
    if groups == 1 and not 0 < inputs < 8:
        return by_products
    # Here memory sets the pace, and PyTorch takes longer by a multiple of what that needs.
    if groups > 1 and inputs >= 4 * groups:
        multiple = size / 2
    else:
        multiple = 0.5 if taps <= 9 else 1.7 if taps < 49 else 3 * size
    moved = size * (1 + made / max(inputs, 1))
    return max(by_products, multiple * moved * 1.5e-6)


def is_pointwise(layer: nn.Conv2d) -> bool:
    return layer.kernel_size == (1, 1) and layer.groups == 1


def drawback(layer: Layer, x: Tensor) -> str | None:
    """Why docs/performance.md does not show that warpsmith is quicker, if it does not."""
    return drawback_on_a_gpu(layer, x) if x.is_cuda else "warpsmith has been timed only on a GPU"


def drawback_on_a_gpu(layer: Layer, x: Tensor) -> str | None:
    dtype = computed_type(x)
    if dtype == torch.float64:
        return "warpsmith is slower in float64"
    if _tier(x.get_device()) != "hopper":
        return "only the kernels for the H100 and H200 have been measured as quicker"
    if isinstance(layer, nn.Linear):
        return HARDLY_QUICKER if dtype != torch.float32 or _allows_tf32(False) else None
    if is_pointwise(layer) and dtype != torch.float32:
        return HARDLY_QUICKER
    if not (x.dim() == 4 and (is_channels_last(x) or is_channels_last(layer.weight))):
        return NOT_CHANNELS_LAST
    return None


def obstacle(layer: Layer, x: Tensor) -> str | None:
    """Why warpsmith cannot run it. PyTorch either can, or raises the error that its users know."""
    weight, bias = layer.weight, layer.bias
    if not (x.is_cpu or (x.is_cuda and _tier(x.get_device()))):
        return "warpsmith has no kernels for its device"
    device, dtype = x.device, computed_type(x)
    for tensor in (x, weight) if bias is None else (x, weight, bias):
        if type(tensor) not in PLAIN_TYPES or tensor.layout != torch.strided or tensor.is_nested:
            return "one of its tensors is no plain, dense one"
        if tensor.device != device:
            return "its tensors are on different devices"
        if dtype not in DTYPES or (tensor is not x and computed_type(tensor) != dtype):
            return "its tensors are not of one floating type that warpsmith has"
    if weight.numel() == 0:
        return "its weight is empty"
    inputs = weight.shape[1] * (layer.groups if isinstance(layer, nn.Conv2d) else 1)
    if x.numel() * max(weight.shape[0], inputs) > MOST_ELEMENTS * inputs:
        return "its tensors may pass warpsmith's limit of 2·10⁹ values"
    return None


def _is_transformed() -> bool:
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )
