"""Running a model to look at it, and leaving it as it was."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn


@contextmanager
def watching(model: nn.Module) -> Iterator[ExitStack]:
    """Eagerly, in `eval()` mode and without gradients. Hooks entered on the stack end with it."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            torch.compiler.set_stance("force_eager"),
            ExitStack() as hooks,
        ):
            yield hooks
    finally:
        for module, is_training in modes:
            module.training = is_training
