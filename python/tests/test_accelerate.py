import copy
import io

import pytest
import torch
from common import assert_near, error, small_network, step, with_statistics
from torch import nn
from torchvision.models import get_model

import warpsmith
from warpsmith.torch import accelerate, report


def pair(network, device="cpu"):
    """The network in f64, and a copy that warpsmith runs."""
    network = with_statistics(network).to(device, torch.float64)
    return network, accelerate(copy.deepcopy(network), force=True)


def pictures(device="cpu", size=8):
    return torch.randn(3, 3, size, size, dtype=torch.float64, device=device)


@pytest.mark.parametrize(
    "name", ["resnet50", "resnext50_32x4d", "efficientnet_b0", "convnext_tiny", "mobilenet_v2"]
)
def test_torchvisions_networks_take_pytorchs_step(name, device, launches):
    with torch.device("meta"):
        network = get_model(name, num_classes=10)
    theirs, ours = pair(network.to_empty(device="cpu"), device)
    ours.to(memory_format=torch.channels_last)
    # In smaller pictures the last batch norms would see three values, and magnify every rounding.
    x = pictures(device, 48)
    assert_near(step(ours, x), step(theirs, x), 1e-8)
    layers = sum(isinstance(layer, nn.Conv2d | nn.Linear) for layer in theirs.modules())
    assert launches.count("backward") == layers
    assert [layer.on_warpsmith for layer in report(ours, x)] == [True] * layers


def test_a_training_loop_ends_with_pytorchs_weights(any_device):
    networks, x = pair(small_network(), any_device), pictures(any_device)
    for network in networks:
        optimizer = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
        for _ in range(3):
            step(network, x)
            optimizer.step()
    theirs, ours = (network.state_dict() for network in networks)
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-12)


def test_the_parameters_and_the_state_dict_are_the_same():
    network = small_network()
    before = network.state_dict(keep_vars=True)
    assert warpsmith.torch.accelerate(network) is network
    after = network.state_dict(keep_vars=True)
    assert list(after) == list(before) and all(after[key] is before[key] for key in before)
    assert after._metadata == before._metadata and repr(network) == repr(small_network())


def test_a_whole_model_is_saved_and_loaded(launches):
    (theirs, ours), file, x = pair(small_network()), io.BytesIO(), pictures()
    torch.save(ours, file)
    file.seek(0)
    assert_near([torch.load(file, weights_only=False)(x)], [theirs(x)], 1e-12)
    assert launches == ["forward", "separable", "forward"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_is_as_exact_as_pytorchs(dtype, any_device, launches):
    theirs, ours = pair(small_network(), any_device)
    x = pictures(any_device)
    exact = step(theirs, x)
    found, peer = (step(network.float(), x.float(), dtype) for network in (ours, theirs))
    assert launches.count("backward") == 4
    assert [tensor.dtype for tensor in found] == [dtype, torch.float32]
    for mine, pytorchs, wanted in zip(found, peer, exact, strict=True):
        assert error(mine, wanted) < 3 * error(pytorchs, wanted)


def test_a_separable_pair_is_fused_unless_a_hook_would_miss_its_call(launches):
    (theirs, ours), x, seen = pair(small_network()), pictures(), []
    ours[4].register_forward_hook(lambda _, __, y: seen.append(y))
    assert_near([ours(x), *seen], [theirs(x), theirs[:5](x)], 1e-12)
    assert launches == ["forward"] * 4


@pytest.mark.parametrize("index", [3, 4, 5])
def test_a_forward_that_was_replaced_on_one_layer_is_called(index):
    networks, x = pair(small_network()), pictures()
    for network in networks:
        network[index].forward = lambda x, original=network[index].forward: 2 * original(x)
    assert_near([networks[1](x)], [networks[0](x)], 1e-12)


@pytest.mark.parametrize("layers", [1, 6, 8])
def test_a_gradient_of_zeros_that_has_no_memory_is_taken(layers, device):
    _, ours = pair(small_network()[:layers], device)
    x = pictures(device).to(memory_format=torch.channels_last)
    ours[0].padding_mode = "zeros"
    ours.to(memory_format=torch.channels_last)(x).sgn().sum().backward()
    assert not any(parameter.grad.any() for parameter in ours.parameters())


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


def test_the_report_says_what_stays_and_why(launches):
    network = nn.Sequential(nn.Conv2d(3, 2, 1), Doubled(2, 2, 1), nn.ConvTranspose2d(2, 2, 1))
    x = pictures().float()
    assert report(network, x)[0].reason == "it has not been through accelerate"
    assert "timed only on a GPU" in report(accelerate(network), x)[0].reason
    assert not launches
    assert repr(report(accelerate(network, force=True), x)).splitlines() == [
        "0  warpsmith",
        "1  PyTorch: warpsmith has no Doubled",
        "2  PyTorch: warpsmith has no ConvTranspose2d",
        "warpsmith runs 1 of 3 layers",
    ]
    assert launches == ["forward"] and network.training


@pytest.mark.parametrize("options", [{"dtype": torch.complex64}, {"device": "meta"}], ids=str)
def test_what_warpsmith_cannot_run_stays_even_when_forced(options, launches):
    layer, x = accelerate(nn.Linear(3, 2, **options), force=True), torch.ones(4, 3, **options)
    assert layer(x).shape == (4, 2)
    assert not launches and not report(layer, x)[0].on_warpsmith


def test_a_wrong_type_raises_pytorchs_own_error():
    with pytest.raises(RuntimeError, match="same dtype"):
        accelerate(nn.Linear(3, 2), force=True)(torch.ones(4, 3, dtype=torch.float64))
    with pytest.raises(TypeError, match="nn.Module, not OrderedDict"):
        accelerate(small_network().state_dict())


def test_an_empty_batch_gives_no_rows(device):
    _, ours = pair(small_network().eval(), device)
    assert ours(pictures(device)[:0]).shape == (0, 5)


EXPORTERS = {
    "export": lambda network, x: torch.export.export(network, (x,)).module(),
    "fx": lambda network, _: torch.fx.symbolic_trace(network),
    "script": lambda network, _: torch.jit.script(network),
    "trace": lambda network, x: torch.jit.trace(network, x, check_trace=False),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
@pytest.mark.parametrize("export", EXPORTERS.values(), ids=EXPORTERS)
def test_an_exported_model_needs_no_warpsmith(export, launches):
    (theirs, ours), x = pair(small_network().eval()), pictures()
    assert_near([export(ours, x)(x)], [theirs(x)], 1e-12)
    assert not launches
    ours(x)
    assert launches == ["forward", "separable", "forward"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_model_is_saved_and_loaded():
    (theirs, ours), file, x = pair(small_network().eval()), io.BytesIO(), pictures()
    torch.jit.save(torch.jit.script(ours), file)
    file.seek(0)
    assert_near([torch.jit.load(file)(x)], [theirs(x)], 1e-12)


def test_function_transforms_give_pytorchs_result():
    (theirs, ours), x = pair(small_network().eval()), pictures()
    found, expected = (
        torch.vmap(torch.func.jacrev(network))(x[:, None]) for network in (ours, theirs)
    )
    assert_near([found], [expected], 1e-12)
