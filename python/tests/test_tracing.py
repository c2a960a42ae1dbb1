"""A module is read correctly if its logits and their gradient are PyTorch's."""

import pytest
import torch
from common import assert_near, with_statistics
from torch import nn
from torch.nn import functional
from torchvision.models import get_model

from warpsmith import explain
from warpsmith.torch import accelerate, separable


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(middle):
    middle = middle if isinstance(middle, nn.Module) else Function(middle)
    return nn.Sequential(nn.Conv2d(3, 4, 3), middle, nn.Flatten(), nn.LazyLinear(5)).double()


def pictures(size=8):
    return torch.randn(3, 3, size, size, dtype=torch.float64)


def assert_is_read(network, x, module=None):
    network.eval()(x)
    logits = with_statistics(network)(x.requires_grad_())
    gradient = torch.autograd.grad(logits.amax(1).square().sum() / 2, x)
    found = explain(module or network, x, "gradient")
    # PyTorch rounds a hard sigmoid's slope to f32.
    assert_near([found.logits, found.relevance], [logits, *gradient], 1e-7)


@pytest.mark.parametrize(
    "name",
    ["mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "convnext_tiny", "squeezenet1_1"],
)
def test_torchvisions_networks(name):
    assert_is_read(get_model(name, num_classes=10).double(), pictures(32))


def constant(*shape):
    return torch.linspace(0.5, 2, torch.Size(shape).numel(), dtype=torch.float64).view(shape)


def added_in_place(x):
    y = x.tanh() * 2
    y += x
    return y.relu_()


MIDDLES = {
    "activations": nn.Sequential(nn.LeakyReLU(0.2), nn.GELU(), nn.GELU("tanh"), nn.Tanh()),
    "same": nn.Conv2d(4, 2, (2, 3), padding="same", dilation=(1, 2)),
    "padded": nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(4, 2, 3, 2, padding=(0, 1))),
    "max-pool": nn.MaxPool2d(3, 2, ceil_mode=True),
    "average-pool": nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "adaptive-pools": nn.Sequential(nn.AdaptiveMaxPool2d(3), nn.AdaptiveAvgPool2d((2, None))),
    "norms": nn.Sequential(nn.ReLU(), nn.BatchNorm2d(4, affine=False), nn.Dropout2d()),
    "channels-last": nn.Sequential(
        Function(lambda x: x.permute(0, 2, 3, 1)),
        nn.LayerNorm(4),
        nn.Linear(4, 3),
        Function(lambda x: x.permute(0, 3, 1, 2) * constant(3, 1, 1)),
    ),
    "arithmetic": lambda x: 1 - (x - constant(4, 1, 1)) / 3 - x.relu(),
    "gate": lambda x: x.mean((2, 3)).sigmoid()[:, :, None, None].expand_as(x) * x,
    "branches": lambda x: torch.cat([x[:, 1:3].relu(), x], 1),
    "in-place": added_in_place,
    "view": lambda x: x.view(x.size(0), -1),
    "unused": lambda x: (x.exp(), x)[1],
    "separable": lambda x: separable(x, constant(4, 1, 3, 3), constant(2, 4, 1, 1), stride=2),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("middle", MIDDLES.values(), ids=MIDDLES)
def test_layers_and_functions(middle):
    assert_is_read(around(middle), pictures())


@pytest.mark.parametrize("shape", [(3, 6), (3, 2, 3)])
def test_samples_that_are_no_images(shape):
    network = nn.Sequential(nn.Flatten(), nn.Linear(6, 4), nn.BatchNorm1d(4), nn.ReLU()).double()
    assert_is_read(network.append(nn.Linear(4, 3).double()), torch.randn(shape).double())


WRAPPERS = {
    "accelerated": lambda network: accelerate(network, force=True),
    "compiled": lambda network: torch.compile(network, backend="eager"),
    "softmax": lambda network: nn.Sequential(network, nn.Softmax(1)),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_is_seen_through(wrap):
    network = around(nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.ReLU(), nn.Conv2d(4, 2, 1)))
    network(pictures())
    assert_is_read(network, pictures(), wrap(network))


def test_a_composite_chooses_layers_by_their_names():
    network, x = around(nn.Sequential(nn.ReLU(), nn.Conv2d(4, 4, 1), nn.ReLU())), pictures()
    network(x)
    named, kinds, neither = (
        explain(network, x, rule).relevance for rule in ("0=zplus,1.1=zplus", "conv=zplus", "lrp0")
    )
    assert torch.equal(named, kinds) and not torch.allclose(named, neither)


def changed_through_a_view(x):
    x[:, 0] = 0
    return x


REFUSED = {
    "GroupNorm.*no rule for group_norm": nn.GroupNorm(2, 4),
    "ELU.*no rule for elu": nn.ELU(),
    "ConvTranspose2d": nn.ConvTranspose2d(4, 4, 2),
    "other than zeros": nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
    "no running statistics": nn.BatchNorm2d(4, track_running_stats=False),
    "dilated pool": nn.MaxPool2d(2, dilation=2),
    "other than the channels": nn.Linear(6, 6),
    "even in eval": lambda x: functional.dropout(x),
    "reads values": lambda x: x if x.sum() > 0 else -x,
    "which is the gate": lambda x: x * x,
    "samples apart": lambda x: x - x.mean(0),
    "add with these arguments": lambda x: x.add(x, alpha=2),
    "one value for each channel": lambda x: x * constant(6),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_unsupported_layer_is_named(cause):
    network = around(REFUSED[cause])
    network(pictures())
    with pytest.raises(ValueError, match=f"cannot explain layer 1 .*{cause}"):
        explain(network, pictures())


def test_a_change_through_a_view_is_not_missed():
    network = around(changed_through_a_view)
    network(pictures())
    with pytest.raises(ValueError, match="changed in place"):
        explain(network, pictures())


def test_a_result_that_is_no_tensor_is_refused():
    with pytest.raises(ValueError, match="one tensor of logits"):
        explain(Function(lambda x: (x, x)), pictures())
