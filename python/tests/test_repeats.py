"""A layer's later calls go by what its first one found out, for as long as that holds."""

import copy

import pytest
import torch
from common import assert_near, channels_last
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm, weight_norm
from torch.utils.checkpoint import checkpoint

from warpsmith.torch import _repeats, accelerate


@pytest.fixture
def layers(any_device):
    """PyTorch's layer and ours, which has been called, and their input."""
    theirs = nn.Conv2d(4, 6, 3, padding=1, groups=2).to(any_device)
    theirs.to(memory_format=torch.channels_last)
    ours = accelerate(copy.deepcopy(theirs), force=True)
    x = channels_last(torch.randn(2, 4, 5, 6, device=any_device))
    ours(x)
    assert all(_repeats._checked.values()) and len(_repeats._checked) == 1
    return theirs, ours, x


def both_passes(layer, x, **options):
    x = x.detach().requires_grad_()
    y = layer(x)
    tensors = [tensor for tensor in (x, *layer.parameters()) if tensor.requires_grad]
    return y, *torch.autograd.grad(y.square().sum(), tensors, **options)


def test_a_repeated_call_is_not_checked_again(layers, launches, monkeypatch):
    theirs, ours, x = layers
    monkeypatch.setattr(_repeats, "_check", None)
    monkeypatch.setattr(_repeats, "conv2d_gradients", None)
    assert_near(both_passes(ours, x), both_passes(theirs, x), 1e-5)
    assert launches == ["forward", "backward"]


CHANGES = {
    "batch": lambda layer, x: x[:1],
    "empty": lambda layer, x: x[:0],
    "strides": lambda layer, x: x.contiguous(),
    "negated": lambda layer, x: x._neg_view(),
    "type": lambda layer, x: (layer.double(), x.double())[1],
    "layout": lambda layer, x: (layer.to(memory_format=torch.contiguous_format), x)[1],
    "frozen": lambda layer, x: (layer.weight.requires_grad_(False), x)[1],
    "bias": lambda layer, x: (setattr(layer, "bias", None), x)[1],
    "stride": lambda layer, x: (setattr(layer, "stride", (2, 1)), x)[1],
    "one number": lambda layer, x: (setattr(layer, "stride", 2), x)[1],
    "one in a tuple": lambda layer, x: (setattr(layer, "padding", (2,)), x)[1],
    "listed": lambda layer, x: (setattr(layer, "dilation", [2, 2]), x)[1],
    "reflected": lambda layer, x: (setattr(layer, "padding_mode", "reflect"), x)[1],
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed(change, layers):
    *both, x = layers
    theirs, ours = (both_passes(layer, change(layer, x)) for layer in both)
    assert_near(ours, theirs, 1e-5)


def test_autocast_is_noticed(layers):
    _, ours, x = layers
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast(x.device.type, dtype):
            assert [tensor.dtype for tensor in both_passes(ours, x)] == [dtype] + [x.dtype] * 3
    assert ours(x).dtype == x.dtype


def test_saved_tensors_may_come_back_in_another_layout(layers):
    theirs, ours, x = layers
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().contiguous(), lambda t: t):
        assert_near(both_passes(ours, x), both_passes(theirs, x), 1e-5)


def test_a_model_that_was_cast_since_its_forward_pass_is_refused(layers):
    _, ours, x = layers
    y = ours(x)
    ours.double()
    with pytest.raises(TypeError, match="the weight is torch.float64"):
        y.backward(torch.ones_like(y))


def test_gradients_have_gradients(layers):
    *both, x = layers
    theirs, ours = (
        torch.autograd.grad(both_passes(layer, x, create_graph=True)[1].sum(), layer.weight)
        for layer in both
    )
    assert_near(ours, theirs, 1e-5)


@pytest.mark.parametrize("parametrise", [lambda layer: layer, weight_norm, spectral_norm])
def test_a_checkpointed_layer_is_computed_again_in_the_same_way(parametrise, layers):
    *both, x = layers
    _repeats._checked.clear()
    found = []
    for layer in both:
        torch.manual_seed(2)
        parametrise(layer)
        y = checkpoint(layer, x, use_reentrant=False)
        found.append([y, *torch.autograd.grad(y.square().sum(), list(layer.parameters()))])
    assert_near(*found, 1e-5)


def test_what_is_kept_is_bounded(layers, monkeypatch):
    _, ours, x = layers
    monkeypatch.setattr(_repeats, "MOST_KEPT", 3)
    for width in range(1, 6):
        ours(x[..., :width])
        assert len(_repeats._checked) <= 3
