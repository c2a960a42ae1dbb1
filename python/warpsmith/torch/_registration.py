"""Makes an operator known to PyTorch's dispatcher, and goes around that where nothing needs it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_LIBRARY = torch.library.Library("warpsmith", "DEF")

PLAIN_TYPES = Tensor, nn.Parameter


def define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = schema.partition("(")[0]
    _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    for key in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, key)
    torch.library.register_fake(f"warpsmith::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.warpsmith, name).default


def define_differentiable(
    schema: str,
    kernel: Callable[..., Tensor],
    fake: Callable[..., Tensor],
    backward: Callable[..., Sequence[Tensor | None]],
) -> Callable[..., Tensor]:
    """`backward` takes the output's gradient, which tensors want one, and the arguments.

    The tensors come first among the arguments, and it gives a gradient or `None` for each.
    """
    operator, name = define(schema, kernel, fake), schema.partition("(")[0]
    count = schema.partition("->")[0].count("Tensor")

    def save(ctx: Any, inputs: Sequence[Any], output: Tensor | None = None) -> None:
        ctx.save_for_backward(*inputs[:count])
        ctx.options = inputs[count:]

    def differentiate(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        gradients = backward(dy, ctx.needs_input_grad[:count], *ctx.saved_tensors, *ctx.options)
        return *gradients, *[None] * len(ctx.options)

    torch.library.register_autograd(operator, differentiate, setup_context=save, lib=_LIBRARY)
    for device in ("cpu", "cuda"):
        cast = functools.partial(_autocast, operator, device)
        _LIBRARY.impl(name, cast, f"Autocast{device.upper()}")

    def forward(ctx: Any, *arguments: Any) -> Tensor:
        save(ctx, arguments)
        return kernel(*arguments)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    function: Any = type(f"Warpsmith{name.title()}", (torch.autograd.Function,), methods)

    def call(*arguments: Any) -> Tensor:
        if torch.compiler.is_compiling():
            run = operator
        elif forward_ad._current_level >= 0:
            raise NotImplementedError(f"warpsmith's {name} has no forward-mode derivative")
        elif not is_plain(arguments[:count]):
            run = operator
        else:
            run = function.apply if torch.is_grad_enabled() else kernel
        y: Tensor = run(*arguments)
        return y

    return call


def is_plain(tensors: Sequence[Tensor | None]) -> bool:
    """Whether the dispatcher would only record a call for autograd and run its kernel.

    Its way there passes through Python twice, which costs more than the kernel of a small layer.
    """
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in PLAIN_TYPES
            and (tensor.is_cuda or tensor.is_cpu)
            and tensor.layout is torch.strided
            and not (tensor.is_nested or tensor.is_neg())
        ):
            return False
    return not (
        torch._C._is_any_autocast_enabled()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def computed_type(tensor: Tensor, device: str) -> torch.dtype:
    """What autocast makes of a convolution's or a product's operand."""
    is_cast = tensor.is_floating_point() and tensor.dtype != torch.float64
    if is_cast and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def _autocast(operator: Callable[..., Tensor], device: str, *arguments: Any) -> Tensor:
    """`torch.library.register_autocast` would fix the type, which here is the context's."""
    cast = [a.to(computed_type(a, device)) if isinstance(a, Tensor) else a for a in arguments]
    with torch.autocast(device, enabled=False):
        return operator(*cast)
