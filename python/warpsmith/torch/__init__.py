"""warpsmith's layers for PyTorch. Importing this registers `torch.ops.warpsmith`."""

from ._functional import conv2d, linear, separable
from ._modules import accelerate
from ._report import Placement, Report, report

__all__ = ["Placement", "Report", "accelerate", "conv2d", "linear", "report", "separable"]
