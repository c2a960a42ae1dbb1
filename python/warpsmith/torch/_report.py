"""Lists who runs each of a model's layers."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ._modules import Conv2d, Linear
from ._policy import reason_to_stay
from ._watching import watching


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Who runs one convolution or dense layer."""

    name: str
    """Its name in the model."""
    on_warpsmith: bool
    reason: str
    """Why it stays with PyTorch, if it does."""


class Report(list[Placement]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        width = max((len(layer.name) for layer in self), default=0)
        lines = [
            f"{layer.name:{width}}  {'warpsmith' if layer.on_warpsmith else 'PyTorch: '}{layer.reason}"
            for layer in self
        ]
        ours = sum(layer.on_warpsmith for layer in self)
        return "\n".join([*lines, f"warpsmith runs {ours} of {len(self)} layers"])


def report(model: nn.Module, *args: Any, **kwargs: Any) -> Report:
    """Says who runs each convolution and dense layer, under the current autocast and TF32 switches.

    It calls the model once with the other arguments, in `eval()` mode and without gradients.
    """
    if not (args or kwargs):
        raise TypeError("report needs an input for the model, as in report(model, x)")
    kinds = nn.modules.conv._ConvNd, nn.Linear
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, kinds)}
    reasons: dict[nn.Module, str | None] = {}

    def decide(layer: Any, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        x = args[0] if args else kwargs["input"]
        reasons[layer] = reasons.get(layer) or reason_to_stay(layer, x, layer.is_forced)

    with watching(model) as hooks:
        for layer in layers.values():
            if isinstance(layer, Conv2d | Linear):
                hooks.enter_context(layer.register_forward_pre_hook(decide, with_kwargs=True))
            elif type(layer) in (nn.Conv2d, nn.Linear):
                reasons[layer] = "it has not been through accelerate"
            else:
                reasons[layer] = f"warpsmith has no {type(layer).__name__}"
        model(*args, **kwargs)
    found = {name: reasons.get(layer, "it was not called") for name, layer in layers.items()}
    return Report(
        Placement(name=name, on_warpsmith=reason is None, reason=reason or "")
        for name, reason in found.items()
    )
