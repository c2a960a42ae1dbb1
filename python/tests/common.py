"""Layers with their references, and ways to compare."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import warpsmith.torch as ours

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
HAS_HOPPER = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
needs_hopper = pytest.mark.skipif(not HAS_HOPPER, reason="there is no H100 or H200")


def separable(x, filters, mix, first=None, second=None, activation=None, **window):
    between = functional.conv2d(x, filters, first, groups=x.shape[-3], **window)
    return functional.conv2d(
        getattr(functional, activation)(between) if activation else between, mix, second
    )


REFERENCES = {
    ours.conv2d: functional.conv2d,
    ours.linear: functional.linear,
    ours.separable: separable,
}

# The function, the shapes of its tensors, and its options.
CASES = {
    "conv": (ours.conv2d, [(2, 8, 5, 6), (12, 8, 3, 3), (12,)], {"padding": 1}),
    "first": (ours.conv2d, [(2, 3, 9, 8), (4, 3, 5, 3)], {"stride": (2, 1), "padding": (2, 0)}),
    "grouped": (ours.conv2d, [(1, 6, 7, 7), (4, 3, 2, 2), (4,)], {"groups": 2, "dilation": [2]}),
    "depthwise": (ours.conv2d, [(2, 4, 6, 5), (4, 1, 3, 3)], {"groups": 4, "stride": 2}),
    "pointwise": (ours.conv2d, [(2, 5, 3, 3), (7, 5, 1, 1), (7,)], {"padding": "valid"}),
    "same": (ours.conv2d, [(1, 2, 4, 5), (3, 2, 2, 4)], {"padding": "same"}),
    "unbatched": (ours.conv2d, [(2, 4, 4), (3, 2, 3, 3), (3,)], {}),
    "linear": (ours.linear, [(5, 7), (3, 7), (3,)], {}),
    "linear-3d": (ours.linear, [(2, 3, 8), (4, 8)], {}),
    "linear-1d": (ours.linear, [(6,), (2, 6), (2,)], {}),
    "separable": (ours.separable, [(2, 4, 5, 5), (4, 1, 3, 3), (6, 4, 1, 1)], {"padding": 1}),
    "separable-relu6": (
        ours.separable,
        [(1, 2, 6, 5), (4, 1, 3, 3), (3, 4, 1, 1), (4,), (3,)],
        {"stride": 2, "activation": "relu6"},
    ),
    "separable-relu": (
        ours.separable,
        [(1, 4, 4, 4), (4, 1, 3, 3), (4, 4, 1, 1), (4,)],
        {"activation": "relu"},
    ),
}


def random(shapes, device, dtype=torch.float32):
    return [(2 * torch.randn(shape)).to(device, dtype).requires_grad_() for shape in shapes]


def channels_last(tensor):
    return tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def results(function, tensors, **options):
    """The output, and each tensor's gradient under a fixed one for the output."""
    y = function(*tensors, **options)
    dy = (torch.arange(y.numel(), device=y.device) % 7 - 2).view(y.shape).to(y.dtype)
    return y, *torch.autograd.grad(y, tensors, dy)


def error(found, expected):
    assert found.shape == expected.shape
    found, expected = (torch.as_tensor(t).detach().cpu().double() for t in (found, expected))
    return float((found - expected).norm() / expected.norm().clamp_min(1e-300))


def assert_near(found, expected, tolerance):
    errors = [error(*pair) for pair in zip(found, expected, strict=True)]
    assert errors and all(each <= tolerance for each in errors), errors


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 8, 3, stride=2, groups=8),
        nn.ReLU6(),
        nn.Conv2d(8, 4, 1),
        nn.Flatten(),
        nn.Linear(36, 5),
    )


def with_statistics(network):
    """Norms start as the identity, and ConvNeXt's scales near zero, which would hide mistakes."""
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            if tensor.is_floating_point() and (tensor.dim() == 1 or "layer_scale" in name):
                is_shift = name.endswith(("bias", "mean"))
                tensor.uniform_(*((-0.1, 0.1) if is_shift else (0.7, 1.3)))
            elif tensor.dim() > 1:
                nn.init.kaiming_normal_(tensor)
    return network


def step(network, x, autocast=None):
    """The logits, and all the parameters' gradients as one vector."""
    torch.manual_seed(5)
    network.zero_grad()
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        logits = network(x)
        loss = functional.cross_entropy(logits, torch.arange(len(x), device=x.device) % 5)
    loss.backward()
    return logits.detach(), torch.cat([p.grad.flatten() for p in network.parameters()])
