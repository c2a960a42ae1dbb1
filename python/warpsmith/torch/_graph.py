"""The layers that a module's forward pass comes to, as warpsmith's layer lists write them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from .._native import Model


class Unsupported(Exception):
    """Completes the sentence "cannot explain LAYER: ..."."""


@dataclass(eq=False)
class Node:
    layer: str
    inputs: list["Node"]
    tensors: dict[str, Tensor | None] = field(default_factory=dict)
    key: str = ""


@dataclass(frozen=True)
class Value:
    """A node's result, as one of the module's tensors shows it."""

    node: Node
    axes: str
    """What follows the batch: channels, height and width, such as `chw`, `hwc` or `c`."""
    shape: tuple[int, ...] = ()
    """The sizes of those axes."""
    border: tuple[int, ...] = (0, 0, 0, 0)
    """Zeros to the left, the right, above and below, which only a convolution can take on."""
    expanded_from: "Value | None" = None
    """What `expand` was called on, which only a product can take in its place."""

    def size(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def pixels(self) -> int:
        return self.size("h") * self.size("w")

    def axis(self, dim: int) -> str:
        return f"n{self.axes}"[dim]

    def then(self, layer: str, *others: "Value", **tensors: Tensor | None) -> "Value":
        inputs = self, *others
        if any(any(value.border) for value in inputs):
            raise Unsupported("only a convolution can take an input that has been padded")
        if any(value.expanded_from for value in inputs):
            raise Unsupported("only a product can take an input that has been expanded")
        if any(value.axes != self.axes and value.pixels > 1 for value in others):
            raise Unsupported("its inputs have their axes in different orders")
        return Value(Node(layer, [value.node for value in inputs], tensors), self.axes)

    def image(self) -> "Value":
        if self.axes != "chw":
            raise Unsupported("it needs images as [batch, channels, height, width]")
        return self


def built(nodes: list[Node], output: Node, image: tuple[int, ...]) -> Model:
    """The model of those nodes that `output` needs. They are in order, and the first is the input."""
    needed = {output}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    numbers = {node: number for number, node in enumerate(n for n in nodes if n in needed)}
    layers = list(numbers)[1:]
    model = Model(image, [(n.key, n.layer, [numbers[i] for i in n.inputs]) for n in layers])
    for node in layers:
        for name, tensor in node.tensors.items():
            if tensor is not None:
                values = tensor.detach().to("cpu", torch.float64).contiguous().numpy()
                model.set_tensor(f"{node.key}.{name}", values.ctypes.data, values.size)
    return model
