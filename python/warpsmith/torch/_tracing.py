"""Reads a module's layers by watching one forward pass."""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from .._native import Model
from ._graph import Node, Unsupported, Value, built
from ._translation import JOINS, LIKE_ANOTHER, RULES
from ._watching import watching

# More than one, so that what varies with the sample cannot pass for a constant.
SAMPLES = 2

READS_VALUES = {
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
    *("__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__"),
}


def traced(
    module: nn.Module, sample: tuple[int, ...], image: tuple[int, ...]
) -> tuple[Model, tuple[int, ...]]:
    """The module for samples of that shape, or that of `image`, and the shape of their logits."""
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(
        module, "_orig_mod"
    ):
        module = next(module.children())
    tensors = itertools.chain(module.parameters(), module.buffers(), [torch.empty(0)])
    like = next(tensor for tensor in tensors if tensor.is_floating_point())
    with watching(module) as hooks, torch.autocast(like.device.type, enabled=False):
        x = torch.zeros(SAMPLES, *sample, dtype=like.dtype, device=like.device)
        tracer = Tracer(x)
        for name, part in module.named_modules():
            place = Place(name, part)
            if isinstance(part, torch.jit.ScriptModule):
                raise place.refusal("it is TorchScript, which cannot be looked into")
            hooks.enter_context(
                part.register_forward_pre_hook(tracer.entering(place), prepend=True)
            )
            hooks.enter_context(part.register_forward_hook(tracer.leaving))
        try:
            with tracer:
                result = module(x)
        except RuntimeError as error:
            raise ValueError(
                f"the module fails on samples of shape {list(sample)}, which is that of x without "
                f"its first axis: {error}"
            ) from error
        output = tracer.output(getattr(result, "logits", result), Place("", module))
        return built(tracer.nodes, output.node, image), output.shape


@dataclass
class Place:
    name: str
    module: nn.Module

    def refusal(self, cause: object) -> ValueError:
        layer = f"layer {self.name}" if self.name else "the model"
        return ValueError(f"cannot explain {layer} ({type(self.module).__name__}): {cause}")


@dataclass
class Seen:
    """A tensor that depends on the input."""

    tensor: Tensor
    """Kept, so that no other gets its id."""
    version: int
    value: Value | ValueError
    """An error is raised only if the logits turn out to need this tensor."""
    before_softmax: Value | None = None


class Tracer(TorchFunctionMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        start = Value(Node("input", []), {2: "c", 3: "hw", 4: "chw"}[x.dim()], tuple(x.shape[1:]))
        self.nodes, self.keys = [start.node], {""}
        self.seen = {id(x): Seen(x, x._version, start)}
        self.places: list[Place] = []

    def entering(self, place: Place) -> Callable[..., None]:
        return lambda *_: self.places.append(place)

    def leaving(self, *_: object) -> None:
        self.places.pop()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        arguments = args, kwargs or {}
        read = (args[:1], {}) if name in LIKE_ANOTHER else arguments
        if name.startswith("new_") or not any(id(leaf) in self.seen for leaf in tree_leaves(read)):
            return func(*args, **arguments[1])
        place = self.places[-1]
        if name in READS_VALUES:
            raise place.refusal(f"it reads values with {name}, so its layers may depend on them")
        # Before the call, which may change one of them in place.
        values = tree_map(lambda leaf: self.value_of(leaf, place), read)
        result = func(*args, **arguments[1])
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor):
                value = self.translate(name.partition(".")[0].strip("_"), values, result, place)
                before = values[0][0] if name in ("softmax", "log_softmax") and args else None
                before = before if isinstance(before, Value) else None
                self.seen[id(tensor)] = Seen(tensor, tensor._version, value, before)
        return result

    def value_of(self, leaf: Any, place: Place) -> Any:
        seen = self.seen.get(id(leaf))
        if seen is None:
            return leaf
        if seen.version != leaf._version:
            return place.refusal("its input has been changed in place, through a view or an index")
        return seen.value

    def translate(self, name: str, values: Any, result: Any, place: Place) -> Value | ValueError:
        for leaf in tree_leaves(values):
            if isinstance(leaf, ValueError):
                return leaf
        if name not in RULES or not isinstance(result, Tensor):
            return place.refusal(f"warpsmith has no rule for {name}")
        if result.shape[:1] != (SAMPLES,) or not result.is_floating_point():
            return place.refusal(f"its {name} does not keep the samples apart, as floats")
        shape, (args, kwargs) = tuple(result.shape[1:]), values
        try:
            _, _, *others = inspect.signature(RULES[name]).bind(shape, *args, **kwargs).args
        except TypeError:
            return place.refusal(f"warpsmith has no rule for {name} with these arguments")
        others += [argument for key, argument in kwargs.items() if key != "input"]
        if name not in JOINS and any(isinstance(leaf, Value) for leaf in tree_leaves(others)):
            return place.refusal(f"more than the first argument of its {name} depends on the input")
        try:
            value = RULES[name](shape, *args, **kwargs)
        except Unsupported as cause:
            return place.refusal(cause)
        self.adopt(value.node, place)
        return replace(value, shape=shape)

    def adopt(self, node: Node, place: Place) -> None:
        """Gives a new node its module's name, by which a composite can choose it."""
        if node.key or node is self.nodes[0]:
            return
        for source in node.inputs:
            self.adopt(source, place)
        kind = node.layer.partition(":")[0]
        is_own = next(place.module.children(), None) is None or hasattr(place.module, "weight")
        is_free = is_own and place.name not in self.keys
        stem = place.name if is_free else f"{place.name}.{kind}".lstrip(".")
        keys = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        node.key = next(key for key in keys if key not in self.keys)
        self.keys.add(node.key)
        self.nodes.append(node)

    def output(self, result: object, place: Place) -> Value:
        """The logits, which come before a last softmax."""
        if id(result) not in self.seen:
            raise place.refusal("it must return one tensor of logits, made from its input")
        value = self.seen[id(result)].before_softmax or self.value_of(result, place)
        if isinstance(value, ValueError):
            raise value
        if any(value.border) or (value.axes not in ("c", "chw", "hw") and value.pixels > 1):
            raise place.refusal("its result is padded, or has its axes in another order")
        assert isinstance(value, Value)
        return value
