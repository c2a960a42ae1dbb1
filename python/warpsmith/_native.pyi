from collections.abc import Callable, Sequence
from os import PathLike
from typing import TypeAlias, final

__all__ = ["VERSION", "Device", "Explainer", "Illustrator", "Launcher", "Model"]

VERSION: str

_Sizes: TypeAlias = Sequence[int]
_Geometry: TypeAlias = tuple[_Sizes, _Sizes, _Sizes, _Sizes, _Sizes, _Sizes, int]

@final
class Device:
    def __new__(cls, name: str) -> Device: ...
    def on_stream(self, stream: int) -> Device: ...
    def allocate(self, bytes: int) -> object: ...
    @property
    def stream(self) -> int | None: ...
    @property
    def tier(self) -> str | None: ...

@final
class Launcher:
    def __new__(
        cls, device: Device, dtype: str, precision: str, allocate: Callable[[int], object]
    ) -> Launcher: ...
    def forward(
        self, geometry: _Geometry, inputs: Sequence[int], bias: int | None, y: int
    ) -> None: ...
    def backward(
        self, geometry: _Geometry, inputs: Sequence[int], gradients: Sequence[int | None]
    ) -> None: ...
    def separable(
        self,
        geometry: _Geometry,
        inputs: Sequence[int],
        biases: Sequence[int | None],
        between: str | None,
        y: int,
    ) -> None: ...

@final
class Model:
    def __new__(cls, input: _Sizes, layers: Sequence[tuple[str, str, Sequence[int]]]) -> Model: ...
    @staticmethod
    def load(path: str | PathLike[str], input: _Sizes) -> Model: ...
    def set_tensor(self, key: str, address: int, len: int) -> None: ...
    def set_normalization(self, mean: Sequence[float], std: Sequence[float]) -> None: ...
    def set_classes(self, classes: Sequence[str]) -> None: ...
    @property
    def normalization(self) -> list[tuple[float, float]]: ...
    @property
    def output_shape(self) -> tuple[int, int, int]: ...
    @property
    def default_rule(self) -> str: ...

@final
class Explainer:
    def __new__(
        cls,
        device: Device,
        precision: str,
        model: Model,
        rule: str,
        bounds: Sequence[Sequence[float]],
        batch: int,
    ) -> Explainer: ...
    def explain(
        self, samples: int, arrays: Sequence[int], on_host: bool, targets: Sequence[int] | None
    ) -> None: ...

@final
class Illustrator:
    def __new__(cls, model: Model) -> Illustrator: ...
    def png(
        self, arrays: Sequence[Sequence[float]], targets: Sequence[int], caption: str
    ) -> bytes: ...
