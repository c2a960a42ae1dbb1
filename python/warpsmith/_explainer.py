"""Layer-wise Relevance Propagation of a PyTorch module or a model file."""

from __future__ import annotations

import functools
import math
import operator
import os
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar

import numpy as np

from . import _arrays, _devices, _native
from ._arrays import HostArray, is_tensor
from ._explanation import Explanation

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch import device as TorchDevice
    from typing_extensions import Unpack

Samples = TypeVar("Samples", "Tensor", HostArray)
Source: TypeAlias = "nn.Module | str | os.PathLike[str]"
PerChannel: TypeAlias = "float | Sequence[float] | Tensor | HostArray"
Target: TypeAlias = "int | Sequence[int] | Tensor | HostArray"

DRAWN_SAMPLES, LARGEST_DEFAULT_BATCH = 8, 64

# A GPU's explainers share a stream. While one records a graph on it, no other may order it with
# PyTorch's.
_turns: dict[str, threading.Lock] = {}


class Options(TypedDict, total=False):
    """Those of `Explainer`."""

    batch: int | None
    device: str | TorchDevice | None
    precision: Literal["f32", "tf32", "ieee"]
    mean: PerChannel | None
    std: PerChannel | None
    low: PerChannel | None
    high: PerChannel | None
    classes: Sequence[str] | None


def explain(
    model: Source,
    x: Samples,
    rule: str | None = None,
    target: Target | None = None,
    **options: Unpack[Options],
) -> Explanation[Samples]:
    """Explains the model's answer for each sample in `x`.

    This prepares an `Explainer`, which describes the arguments, and calls it once. To explain many
    batches, keep one.
    """
    return Explainer(model, x, rule, **options)(x, target)


class Explainer:
    """A copy of a model's weights as they are now, prepared for a rule.

    Args:
        model: An `nn.Module`, which is taken as in `eval()` mode, or the path of a model file.
        example: A batch whose samples have the shape of those to come. If it is `float64`, so is
            the arithmetic; otherwise that is `float32`.
        rule: As for `warpsmith explain --rule`; by default, one that suits the model.
        batch: How many samples run at once: by default the example's, up to 64. A call may bring
            any number.
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"emulator"`. By default it is a tensor's own, and
            for a NumPy array a GPU if there is one.
        precision: How `float32` is multiplied, whatever PyTorch's switches say.
        mean, std: What the samples were normalised by, from pixels between 0 and 1. Pictures undo
            it, and the `box` rule takes its bounds from it. A model file has its own.
        low, high: Those bounds, on the normalised samples.
        classes: A name for each class, for pictures.
    """

    def __init__(
        self,
        model: Source,
        example: Tensor | HostArray,
        rule: str | None = None,
        *,
        batch: int | None = None,
        device: str | TorchDevice | None = None,
        precision: Literal["f32", "tf32", "ieee"] = "f32",
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        low: PerChannel | None = None,
        high: PerChannel | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        _arrays.check_samples(example)
        if batch is None:
            batch = min(max(len(example), 1), LARGEST_DEFAULT_BATCH)
        if batch < 1:
            raise ValueError(f"the batch must be at least 1, not {batch}")
        if precision not in ("f32", "tf32", "ieee"):
            raise ValueError(f"the precision must be f32, tf32 or ieee, not {precision!r}")
        self._name = _device_name(device, example)
        self._device = _devices.opened(self._name)
        self._turn = _turns.setdefault(self._name, threading.Lock())
        self._sample_shape = tuple(example.shape[1:])
        self._is_f64 = example.dtype.itemsize == 8

        layers, self._logit_shape = _read(model, self._sample_shape)
        if mean is not None or std is not None:
            own_mean, own_std = zip(*layers.normalization, strict=True)
            layers.set_normalization(_numbers(mean) or own_mean, _numbers(std) or own_std)
        if classes is not None:
            layers.set_classes(classes)
        self._rule = layers.default_rule if rule is None else rule
        self._illustrator = _native.Illustrator(layers)
        arithmetic, bounds = "f64" if self._is_f64 else precision, (_numbers(low), _numbers(high))
        self._prepared = _native.Explainer(
            self._device, arithmetic, layers, self._rule, bounds, batch
        )
        if "box" in self._rule.lower() and low is None and high is None:
            _warn_unless_pixels(example[:batch], layers)

    def __call__(self, x: Samples, target: Target | None = None) -> Explanation[Samples]:
        """Explains `target`: one class for all samples, one for each, or else the predicted ones."""
        _arrays.check_samples(x)
        if tuple(x.shape[1:]) != self._sample_shape:
            raise ValueError(
                f"x has shape {tuple(x.shape)}, but the explainer is for samples of shape "
                f"{self._sample_shape}"
            )
        targets = _classes(target, len(x))
        is_here = is_tensor(x) and x.is_cuda and str(x.device) == self._name
        run = self._in_place if is_here else self._through_host
        drawn, logits, relevance, explained = run(x, targets)
        draw = functools.partial(_draw, self._illustrator, drawn)
        return Explanation(
            relevance=relevance, logits=logits, targets=explained, rule=self._rule, _png=draw
        )

    def _through_host(self, given: Any, targets: list[int] | None) -> tuple[Any, Any, Any, Any]:
        x = _arrays.on_host(given, np.float64 if self._is_f64 else np.float32)
        logits, relevance = np.empty((len(x), *self._logit_shape), x.dtype), np.empty_like(x)
        if len(x):
            addresses = [array.ctypes.data for array in (x, logits, relevance)]
            with self._turn:
                self._prepared.explain(len(x), addresses, True, targets)
        rows = logits.reshape(len(x), math.prod(self._logit_shape))
        explained = np.array(rows.argmax(1) if targets is None else targets, np.int64)
        like = functools.partial(_arrays.like, given)
        return x[:DRAWN_SAMPLES].copy(), like(logits), like(relevance), like(explained)

    def _in_place(self, given: Any, targets: list[int] | None) -> tuple[Any, Any, Any, Any]:
        import torch

        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("an explainer replays a graph of its own, and cannot be captured")
        dtype = torch.float64 if self._is_f64 else torch.float32
        x = given.detach().to(dtype).resolve_neg().contiguous()
        logits, relevance = x.new_empty(len(x), *self._logit_shape), x.new_empty(x.shape)
        stated = None if targets is None else x.new_tensor(targets, dtype=torch.int64)
        if len(x):
            assert self._device.stream is not None
            ours = torch.cuda.ExternalStream(self._device.stream, x.device)
            theirs = torch.cuda.current_stream(x.device)
            addresses = [tensor.data_ptr() for tensor in (x, logits, relevance)]
            with self._turn:
                ours.wait_stream(theirs)
                try:
                    self._prepared.explain(len(x), addresses, False, targets)
                finally:
                    # This also keeps PyTorch from reusing the three tensors' memory too soon.
                    theirs.wait_stream(ours)
        explained = logits.flatten(1).argmax(1) if stated is None else stated
        return x[:DRAWN_SAMPLES].clone(), logits, relevance, explained


def _device_name(device: object, example: object) -> str:
    if device is None and is_tensor(example):
        device = example.device if example.is_cuda else "cpu"
    elif device is None:
        device = "cuda:0" if _devices.tier(0) else "cpu"
    if str(device) != "cuda":
        return "cpu" if str(device) == "cpu:0" else str(device)
    torch = sys.modules.get("torch")
    return f"cuda:{torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0}"


def _read(model: Source, sample: tuple[int, ...]) -> tuple[_native.Model, tuple[int, ...]]:
    """The model for such samples, and the shape of one sample's logits."""
    image = {1: (*sample, 1, 1), 2: (1, *sample), 3: sample}[len(sample)]
    if isinstance(model, str | os.PathLike):
        layers = _native.Model.load(model, image)
        shape = layers.output_shape
        return layers, shape[:1] if shape[1:] == (1, 1) else shape
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        raise TypeError(f"the model must be an nn.Module or a path, not {type(model).__name__}")
    from .torch._tracing import traced

    return traced(model, sample, image)


def _numbers(values: PerChannel | None) -> list[float]:
    return [] if values is None else list(_arrays.on_host(values, np.float64).ravel())


def _classes(target: Any, samples: int) -> list[int] | None:
    if target is None:
        return None
    given = target.tolist() if hasattr(target, "tolist") else target
    try:
        classes = list(map(operator.index, given if np.iterable(given) else [given] * samples))
    except TypeError:
        raise TypeError("the target must be a class's index, or one for each sample") from None
    if len(classes) != samples:
        raise ValueError(f"there are {len(classes)} targets for {samples} samples")
    if not all(0 <= index < 2**32 for index in classes):
        raise ValueError(f"the target {max(classes, key=lambda i: (i < 0, i))} is out of range")
    return classes


def _warn_unless_pixels(example: Any, layers: _native.Model) -> None:
    mean, std = np.array(layers.normalization).T[:, :, None]
    x = _arrays.on_host(example, np.float64)
    pixels = x.reshape(len(x), len(mean), math.prod(x.shape[1:]) // len(mean)) * std + mean
    # Rounding, and resampling, may overshoot a little.
    if (np.abs(pixels - 0.5) > 0.6).any():
        warnings.warn(
            "x lies outside the bounds of the box rule, which are those of black and white; pass "
            "the mean= and std= that it was normalised by, or low= and high=",
            stacklevel=3,
        )


def _draw(illustrator: _native.Illustrator, x: Any, found: Explanation[Any]) -> bytes | None:
    count = len(x)
    arrays = [_numbers(array[:count]) for array in (x, found.logits, found.relevance)]
    return illustrator.png(arrays, found.targets[:count].tolist(), found.rule) if count else None
