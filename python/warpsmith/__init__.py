"""Neural-network GPU kernels written in Rust.

`explain` shows which inputs spoke for a class. `warpsmith.torch` has the layers for PyTorch, which
is imported only when they are first used.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._explainer import Explainer, explain
from ._explanation import Explanation
from ._native import VERSION

__all__ = ["Explainer", "Explanation", "explain"]
__version__ = VERSION

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
