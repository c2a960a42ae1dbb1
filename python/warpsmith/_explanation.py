"""What an explainer found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

Array = TypeVar("Array")


@dataclass(frozen=True, eq=False, kw_only=True)
class Explanation(Generic[Array]):
    """Arrays of the input's kind, on its device. A notebook shows the first eight heatmaps."""

    relevance: Array
    """What each input value contributed to its sample's target logit; shaped as the input."""
    logits: Array
    """The model's outputs."""
    targets: Array
    """For each sample, the index of the logit that was explained."""
    rule: str
    """The rule or composite that was used."""
    # The picture, or what draws it.
    _png: Callable[["Explanation[Array]"], bytes | None] | bytes | None = field(repr=False)

    def save_png(self, path: str | PathLike[str]) -> None:
        """Writes the picture that a notebook shows."""
        picture = self._repr_png_()
        if picture is None:
            raise ValueError("there are no samples to draw")
        Path(path).write_bytes(picture)

    def _repr_png_(self) -> bytes | None:
        return self._png(self) if callable(self._png) else self._png

    def __getstate__(self) -> dict[str, Any]:
        """What draws the picture cannot be pickled, but the picture can."""
        return self.__dict__ | {"_png": self._repr_png_()}
