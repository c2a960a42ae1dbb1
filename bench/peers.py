"""Times PyTorch (cuBLAS, cuDNN, Inductor) and zennit on the tasks that `warpsmith bench` describes.

PyTorch is given every advantage: its calls are replayed from a CUDA graph, cuDNN picks its
algorithms by timing, and the quickest of the layouts and formulations counts.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from timing import Call, replayed_microseconds, wall_microseconds
from torch import Tensor, nn
from torch.nn import functional

Task = dict[str, Any]

LAYOUTS = (torch.contiguous_format, torch.channels_last)


class Peer:
    """Builds the calls that do a task at one precision. `modes` are torch.compile's, to try."""

    def __init__(self, precision: str, modes: list[str]) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        self.dtype = {"f64": torch.float64, "bf16": torch.bfloat16}.get(precision, torch.float32)
        self.modes = modes

    def microseconds(self, task: Task) -> float:
        if task["kind"] == "Explanation":
            return self.explanation(task["batch"])
        build = {"Step": self.step, "Separable": self.separable}.get(task["kind"], self.product)
        return min(replayed_microseconds(call) for call in build(task))

    def random(self, *shape: int, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
        return torch.randn(shape, dtype=self.dtype, device="cuda").contiguous(memory_format=layout)

    def eager_and_compiled(
        self, function: Callable[..., Tensor]
    ) -> Iterator[Callable[..., Tensor]]:
        yield function
        for mode in self.modes:
            torch.compiler.reset()
            yield torch.compile(function, dynamic=False, mode=mode)

    def product(self, task: Task) -> Iterator[Call]:
        batch, inputs, outputs, groups = (task[k] for k in ("batch", "inputs", "outputs", "groups"))
        size, taps, stride, kind = (task[k] for k in ("size", "filter", "stride", "kind"))
        if taps == stride == groups == 1:
            x, w = self.random(batch * size**2, inputs), self.random(outputs, inputs)
            dy = self.random(len(x), outputs)
            yield {
                "Forward": partial(functional.linear, x, w),
                "InputGradient": partial(torch.mm, dy, w),
                "WeightGradient": partial(torch.mm, dy.T, x),
            }[kind]
        for layout in LAYOUTS if size > 1 else ():
            x = self.random(batch, inputs, size, size, layout=layout)
            w = self.random(outputs, inputs // groups, taps, taps, layout=layout)
            forward = partial(functional.conv2d, x, w, None, stride, taps // 2, 1, groups)
            geometry = [stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups
            wanted = [kind == "InputGradient", kind == "WeightGradient", False]
            dy, backward = torch.randn_like(forward()), torch.ops.aten.convolution_backward
            gradient = partial(backward, dy, x, w, None, *geometry, wanted)
            yield forward if kind == "Forward" else gradient

    def separable(self, task: Task) -> Iterator[Call]:
        channels, size = task["inputs"], task["size"]

        def depthwise(x: Tensor, filters: Tensor) -> Tensor:
            return functional.conv2d(x, filters, stride=task["stride"], padding=1, groups=channels)

        def by_convolution(x: Tensor, filters: Tensor, mix: Tensor) -> Tensor:
            return functional.conv2d(depthwise(x, filters), mix)

        def by_linear(x: Tensor, filters: Tensor, mix: Tensor) -> Tensor:
            return functional.linear(depthwise(x, filters).movedim(1, 3), mix.flatten(1))

        shapes = [
            (task["batch"], channels, size, size),
            (channels, 1, 3, 3),
            (task["outputs"], channels, 1, 1),
        ]
        for layout in LAYOUTS:
            tensors = [self.random(*shape, layout=layout) for shape in shapes]
            yield partial(by_linear, *tensors)
            for function in self.eager_and_compiled(by_convolution):
                yield partial(function, *tensors)

    def step(self, task: Task) -> Iterator[Call]:
        shape = task["input"] if task["input"][1:] != [1, 1] else task["input"][:1]
        # In bf16 the weights stay in f32, and autocast does the rest.
        is_mixed = self.dtype == torch.bfloat16
        dtype = torch.float32 if is_mixed else self.dtype
        x = torch.rand(task["batch"], *shape, dtype=dtype, device="cuda")
        labels = torch.randint(10, (len(x),), device="cuda")
        network = nn.Sequential(*map(layer, task["layers"].split(","))).to("cuda", dtype)
        network(x)  # Gives the lazy layers their sizes.
        network.to(memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(network.parameters(), lr=0.01, fused=True)

        def train(loss: Callable[..., Tensor]) -> None:
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

        def forward() -> Tensor:
            with torch.autocast("cuda", torch.bfloat16, enabled=is_mixed, cache_enabled=False):
                return functional.cross_entropy(network(x), labels)

        for loss in self.eager_and_compiled(forward):
            yield partial(train, loss)

    def explanation(self, batch: int) -> float:
        from torchvision.models import resnet18
        from zennit.attribution import Gradient
        from zennit.composites import EpsilonPlusFlat
        from zennit.torchvision import ResNetCanonizer

        network = resnet18().eval().requires_grad_(False)
        network.to("cuda", memory_format=torch.channels_last)
        x = self.random(batch, 3, 224, 224, layout=torch.channels_last).sigmoid()
        targets = functional.one_hot(torch.zeros(batch, dtype=torch.long), 1000).to(x)
        with Gradient(network, EpsilonPlusFlat(canonizers=[ResNetCanonizer()])) as attribute:
            return wall_microseconds(partial(attribute, x, targets))


def layer(text: str) -> nn.Module:
    match text.split(":"):
        case ["dense", outputs]:
            return nn.LazyLinear(int(outputs))
        case ["conv", outputs, taps, padding]:
            return nn.LazyConv2d(int(outputs), int(taps[1:]), padding=int(padding[1:]))
        case ["maxpool", size]:
            return nn.MaxPool2d(int(size))
        case ["dropout", share]:
            return nn.Dropout(float(share))
    return {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "flatten": nn.Flatten}[text]()
