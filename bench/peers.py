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
from torch._inductor import config as inductor_config
from torch.nn import functional

Task = dict[str, Any]

LAYOUTS = (torch.contiguous_format, torch.channels_last)
DTYPES = {"f64": torch.float64, "bf16": torch.bfloat16, "f16": torch.float16}


class Peer:
    """Builds the calls that do a task at one precision. `modes` are torch.compile's, to try."""

    def __init__(self, precision: str, modes: list[str]) -> None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        self.dtype = DTYPES.get(precision, torch.float32)
        self.modes = modes

    def microseconds(self, task: Task) -> float:
        if task["kind"] == "Explanation":
            return self.explanation(task["batch"])
        build = {
            "Step": self.step,
            "Network": self.network,
            "Separable": self.separable,
            "SeparableBackward": self.separable_backward,
        }.get(task["kind"], self.product)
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
        size, stride, dilation, kind = (task[k] for k in ("size", "stride", "dilation", "kind"))
        taps = task["filter_height"], task["filter"]
        padding = [count // 2 * dilation for count in taps]
        if is_gemm(task):
            x, w = self.random(batch * size**2, inputs), self.random(outputs, inputs)
            dy = self.random(len(x), outputs)
            yield {
                "Forward": partial(functional.linear, x, w),
                "InputGradient": partial(torch.mm, dy, w),
                "WeightGradient": partial(torch.mm, dy.T, x),
            }[kind]
        for layout in LAYOUTS if size > 1 else ():
            x = self.random(batch, inputs, size, size, layout=layout)
            w = self.random(outputs, inputs // groups, *taps, layout=layout)
            forward = partial(functional.conv2d, x, w, None, stride, padding, dilation, groups)
            geometry = [stride] * 2, padding, [dilation] * 2, False, [0, 0], groups
            wanted = [kind == "InputGradient", kind == "WeightGradient", False]
            dy, backward = torch.randn_like(forward()), torch.ops.aten.convolution_backward
            gradient = partial(backward, dy, x, w, None, *geometry, wanted)
            yield forward if kind == "Forward" else gradient

    def separable_inputs(self, task: Task, layout: torch.memory_format) -> list[Tensor]:
        channels, size, taps = task["inputs"], task["size"], task["filter"]
        shapes = [
            (task["batch"], channels, size, size),
            (channels, 1, taps, taps),
            (task["outputs"], channels, 1, 1),
        ]
        return [self.random(*shape, layout=layout) for shape in shapes]

    def separable(self, task: Task) -> Iterator[Call]:
        def by_convolution(x: Tensor, filters: Tensor, mix: Tensor) -> Tensor:
            return functional.conv2d(depthwise(task, x, filters), mix)

        def by_linear(x: Tensor, filters: Tensor, mix: Tensor) -> Tensor:
            return functional.linear(depthwise(task, x, filters).movedim(1, 3), mix.flatten(1))

        for layout in LAYOUTS:
            tensors = self.separable_inputs(task, layout)
            yield partial(by_linear, *tensors)
            for function in self.eager_and_compiled(by_convolution):
                yield partial(function, *tensors)

    def separable_backward(self, task: Task) -> Iterator[Call]:
        """PyTorch has kept what lies between the stages, which warpsmith computes again."""
        backward, wanted = torch.ops.aten.convolution_backward, [True, True, False]
        stride, padding, ones, zeros = (
            [task["stride"]] * 2,
            [task["filter"] // 2] * 2,
            [1, 1],
            [0, 0],
        )

        def by_convolution(between: Tensor, mix: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
            return tuple(
                backward(dy, between, mix, None, ones, zeros, ones, False, zeros, 1, wanted)
            )

        def by_products(between: Tensor, mix: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
            rows, dy = between.movedim(1, 3).flatten(0, 2), dy.movedim(1, 3)
            return (dy @ mix.flatten(1)).movedim(3, 1), dy.flatten(0, 2).T @ rows

        def both(second: Callable[[], tuple[Tensor, ...]], x: Tensor, filters: Tensor) -> None:
            geometry = stride, padding, ones, False, zeros, len(filters)
            backward(second()[0], x, filters, None, *geometry, wanted)

        for layout in LAYOUTS:
            x, filters, mix = self.separable_inputs(task, layout)
            between = depthwise(task, x, filters)
            dy = torch.randn_like(functional.conv2d(between, mix))
            for second in (by_convolution, by_products):
                yield partial(both, partial(second, between, mix, dy), x, filters)

    def step(self, task: Task) -> Iterator[Call]:
        shape = task["input"] if task["input"][1:] != [1, 1] else task["input"][:1]
        dtype = torch.promote_types(self.dtype, torch.float32)
        x = torch.rand(task["batch"], *shape, dtype=dtype, device="cuda")
        network = nn.Sequential(*map(layer, task["layers"].split(","))).to("cuda", dtype)
        network(x)  # Gives the lazy layers their sizes.
        return self.training(network.to(memory_format=torch.channels_last), x, momentum=0)

    def network(self, task: Task) -> Iterator[Call]:
        from torchvision.models import get_model

        network = get_model(task["preset"].replace("-", "_"))
        network.to("cuda", memory_format=torch.channels_last)
        x = self.random(task["batch"], 3, 224, 224, layout=torch.channels_last)
        if task["is_training"]:
            yield from self.training(network, x.float(), momentum=0.9)
            return
        network.eval().to(self.dtype)
        # Freezing lets the compiler fold the batch norms.
        with torch.no_grad(), inductor_config.patch(freezing=True):
            for forward in self.eager_and_compiled(network):
                yield partial(forward, x)

    def training(self, network: nn.Module, x: Tensor, momentum: float) -> Iterator[Call]:
        labels = torch.randint(10, (len(x),), device="cuda")
        optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=momentum, fused=True)
        scaler = torch.GradScaler(enabled=self.dtype == torch.float16)

        def train(loss: Callable[..., Tensor]) -> None:
            optimizer.zero_grad()
            scaler.scale(loss()).backward()
            scaler.step(optimizer)
            scaler.update()

        def forward() -> Tensor:
            # In 16 bits the weights stay in f32, and autocast does the rest.
            half = self.dtype if self.dtype.itemsize == 2 else None
            with torch.autocast("cuda", half, enabled=half is not None, cache_enabled=False):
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


def is_gemm(task: Task) -> bool:
    return all(task.get(key) == 1 for key in ("filter", "filter_height", "stride", "groups"))


def depthwise(task: Task, x: Tensor, filters: Tensor) -> Tensor:
    stride, padding, groups = task["stride"], task["filter"] // 2, task["inputs"]
    return functional.conv2d(x, filters, stride=stride, padding=padding, groups=groups)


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
