"""NumPy's arrays and PyTorch's tensors alike, without importing PyTorch."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

HostArray: TypeAlias = NDArray[Any]


def is_tensor(x: object) -> TypeGuard[Tensor]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def check_samples(x: Any) -> None:
    if not (is_tensor(x) or isinstance(x, np.ndarray)):
        raise TypeError(f"x must be a PyTorch tensor or a NumPy array, not {type(x).__name__}")
    if not (x.dtype.kind == "f" if isinstance(x, np.ndarray) else x.is_floating_point()):
        raise TypeError(f"x must hold floats, normalised as the model takes them, not {x.dtype}")
    if not 2 <= x.ndim <= 4:
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but must be [samples, channels, height, width], "
            "[samples, height, width] or [samples, values]"
        )


def on_host(x: Any, dtype: type[np.floating[Any]]) -> HostArray:
    """A row-major array, which is `x` itself if that is one."""
    if is_tensor(x):
        x = (x.double() if dtype is np.float64 else x.float()).numpy(force=True)
    return np.require(x, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def like(x: Any, array: HostArray) -> Any:
    """The array as the kind of thing that `x` is, and on its device."""
    return sys.modules["torch"].from_numpy(array).to(x.device) if is_tensor(x) else array
