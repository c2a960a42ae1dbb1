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
        casting = functools.partial(_autocast, operator, count, device)
        _LIBRARY.impl(name, casting, f"Autocast{device.upper()}")

    def forward(ctx: Any, *arguments: Any) -> Tensor:
        save(ctx, arguments)
        return kernel(*arguments)

    record = recorder(name, forward, differentiate)

    def call(*arguments: Any) -> Tensor:
        if torch.compiler.is_compiling():
            run = operator
        elif forward_ad._current_level >= 0:
            raise NotImplementedError(f"warpsmith's {name} has no forward-mode derivative")
        elif not is_plain(arguments[:count]):
            run = operator
        else:
            run = record if torch.is_grad_enabled() else kernel
            if torch._C._is_any_autocast_enabled():
                arguments = *cast(arguments[:count]), *arguments[count:]
        y: Tensor = run(*arguments)
        return y

    return call


def recorder(name: str, forward: Callable[..., Tensor], backward: Callable[..., Any]) -> Any:
    """Calls an `autograd.Function`, past its steps for `torch.func`, whose calls never come here."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"Warpsmith{name.title()}", (torch.autograd.Function,), methods)
    return super(torch.autograd.Function, function).apply


def is_plain(tensors: Sequence[Tensor | None]) -> bool:
    """Whether the dispatcher would only cast a call, record it for autograd and run its kernel.

    Its way there passes through Python up to three times, which costs more than the kernel of a small layer.
    """
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in PLAIN_TYPES
            and (tensor.is_cuda or tensor.is_cpu)
            and tensor.layout is torch.strided
            and not (tensor.is_nested or tensor.is_neg() or tensor._is_zerotensor())
        ):
            return False
    return not is_intercepted()


def is_intercepted() -> bool:
    """Whether a mode, a transform or a tracer wants to see each operator."""
    return bool(
        torch._C._is_torch_function_mode_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def computed_type(tensor: Tensor) -> torch.dtype:
    """What autocast makes of a convolution's or a product's operand, on the CPU or a GPU."""
    dtype, device = tensor.dtype, "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and dtype.is_floating_point and dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return dtype


def cast(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [None if tensor is None else tensor.type(computed_type(tensor)) for tensor in tensors]


def _autocast(operator: Callable[..., Tensor], count: int, device: str, *arguments: Any) -> Tensor:
    """`torch.library.register_autocast` would fix the type, which here is the context's."""
    tensors = cast(arguments[:count])
    with torch.autocast(device, enabled=False):
        return operator(*tensors, *arguments[count:])
