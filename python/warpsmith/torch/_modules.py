"""Subclasses of PyTorch's layers that differ only in who computes them.

TorchScript compiles only the first branch of each `forward`, so that its models need no warpsmith.
"""

import warnings
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch._jit_internal import is_scripting
from torch.nn.modules import module as module_base

from . import _functional, _repeats
from ._policy import NOT_CHANNELS_LAST, is_too_small_in_any_type, reason_to_stay

Model = TypeVar("Model", bound=nn.Module)

_ACTIVATIONS: dict[type, Literal["relu", "relu6"]] = {nn.ReLU: "relu", nn.ReLU6: "relu6"}


def accelerate(model: Model, *, force: bool = False) -> Model:
    """Swaps the model's `nn.Conv2d` and `nn.Linear` layers in place, and returns it.

    Its parameters, hooks and `state_dict` stay the very same. At each call a layer stays with
    PyTorch unless warpsmith can run it and has been measured as quicker; `report` lists which.
    With `force`, warpsmith runs all that it can.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be an nn.Module, not {type(model).__name__}")
    for module in model.modules():
        # A subclass may compute something else.
        for theirs, ours in ((nn.Conv2d, Conv2d), (nn.Linear, Linear)):
            if type(module) in (theirs, ours):
                module.__class__ = ours
                module.__dict__["is_forced"] = force
    for module in model.modules():
        if type(module) is nn.Sequential:
            layers = list(module)
            if any(_separable_length(layers[start:]) for start in range(len(layers))):
                module.__class__ = Sequential
    return model


class Conv2d(nn.Conv2d):
    is_forced = False

    def forward(self, input: Tensor) -> Tensor:
        if is_scripting():
            return self._conv_forward(input, self.weight, self.bias)  # type: ignore[no-any-return]
        if not torch.compiler.is_compiling():
            if not self.is_forced and is_too_small_in_any_type(self, input):
                return super().forward(input)
            y = _repeats.conv2d(self, input, self.is_forced)
            if y is not None:
                return y
        reason = reason_to_stay(self, input, self.is_forced)
        if reason:
            if not torch.compiler.is_compiling() and reason == NOT_CHANNELS_LAST:
                _advise_channels_last(self, input)
            return super().forward(input)
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            border = self._reversed_padding_repeated_twice
            input, padding = nn.functional.pad(input, border, self.padding_mode), 0
        window = self.stride, padding, self.dilation
        return _functional.conv2d(input, self.weight, self.bias, *window, self.groups)


class Linear(nn.Linear):
    is_forced = False

    def forward(self, input: Tensor) -> Tensor:
        if is_scripting():
            return nn.functional.linear(input, self.weight, self.bias)
        if reason_to_stay(self, input, self.is_forced):
            return super().forward(input)
        return _functional.linear(input, self.weight, self.bias)


class Sequential(nn.Sequential):
    """Runs a depthwise convolution and the 1×1 one after it as a separable one."""

    def forward(self, input: Tensor) -> Tensor:
        if is_scripting():
            for layer in self:
                input = layer(input)
            return input
        layers: list[Any] = list(self)
        while layers:
            length = _separable_length(layers)
            if length and _can_fuse(layers[:length], input):
                first, second = layers[0], layers[length - 1]
                tensors = first.weight, second.weight, first.bias, second.bias
                window = first.stride, first.padding, first.dilation
                activation = _ACTIVATIONS[type(layers[1])] if length == 3 else None
                input = _functional.separable(input, *tensors, *window, activation)
            else:
                input, length = layers[0](input), 1
            layers = layers[length:]
        return input


def _separable_length(layers: list[Any]) -> int:
    """How many of these, from the first on, make a separable convolution; or 0."""
    length = 3 if len(layers) > 2 and type(layers[1]) in _ACTIVATIONS else 2
    if len(layers) < length:
        return 0
    first, second = layers[0], layers[length - 1]
    is_separable = (
        type(first) is Conv2d
        and type(second) is Conv2d
        and 1 < first.groups == first.in_channels
        and first.padding_mode == "zeros"
        and (second.kernel_size, second.stride, second.groups) == ((1, 1), (1, 1), 1)
        and second.padding in ((0, 0), "same", "valid")
    )
    return length if is_separable else 0


def _can_fuse(layers: list[Any], x: Any) -> bool:
    first, second = layers[0], layers[-1]
    # Going backward it computes the first stage again, which costs more than the fusion gains.
    if torch.is_grad_enabled() and not first.is_forced:
        return False
    if reason_to_stay(first, x, first.is_forced) or reason_to_stay(second, x, True):
        return False
    return not (_has_global_hooks() or any(_has_hooks(layer) for layer in layers))


def _has_hooks(layer: nn.Module) -> bool:
    # Adapters and offloading replace an instance's `forward`.
    forward = layer._forward_hooks or layer._forward_pre_hooks or "forward" in layer.__dict__
    return bool(forward or layer._backward_hooks or layer._backward_pre_hooks)


@torch.compiler.assume_constant_result
def _has_global_hooks() -> bool:
    return bool(module_base._has_any_global_hook())


_is_advised = False


def _advise_channels_last(layer: Conv2d, x: Tensor) -> None:
    """Once, and not for a 1×1 layer, which may meet a pooled tensor in any model."""
    global _is_advised
    if not _is_advised and layer.kernel_size != (1, 1) and x.dim() == 4:
        _is_advised = True
        warnings.warn(
            "warpsmith leaves convolutions to PyTorch because they are not channels-last; call "
            "model.to(memory_format=torch.channels_last)",
            stacklevel=2,
        )
