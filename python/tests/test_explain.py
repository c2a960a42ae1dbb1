import copy
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from common import assert_near, with_statistics
from PIL import Image
from torch import nn
from torchvision.models import resnet18

import warpsmith
from warpsmith import Explainer, explain

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"


def cnn():
    first = nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(4, 6, 3), nn.ReLU(), nn.AvgPool2d(2)
    head = nn.Flatten(), nn.Linear(6, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 5)
    return with_statistics(nn.Sequential(*first, *second, *head))


def pictures(count=3):
    return torch.rand(count, 3, 8, 8)


def zennits(network, x, rule):
    """Its logits and maps, from the predicted logit where it would start from 1."""
    pytest.importorskip("zennit")
    from zennit import attribution, composites
    from zennit.torchvision import ResNetCanonizer

    network = copy.deepcopy(network).eval()
    for norm in network.modules():
        # zennit 0.5 applies a merged batch norm's epsilon a second time.
        if isinstance(norm, nn.BatchNorm2d):
            norm.running_var += norm.eps
            norm.eps = 1e-30
    bounds = {"low": 0.0, "high": 1.0} if "box" in rule else {}
    kind = composites.COMPOSITES[rule.replace("-", "_")]
    with attribution.Gradient(network, kind(**bounds, canonizers=[ResNetCanonizer()])) as run:
        return run(x.clone(), lambda y: y * (y == y.amax(1, keepdim=True)))


@pytest.mark.parametrize(
    "rule", ["epsilon-plus", "epsilon-plus-flat", "epsilon-gamma-box", "epsilon-alpha2-beta1"]
)
def test_each_composite_gives_zennits_maps(rule, device):
    network, x = cnn().to(device).double(), pictures().to(device).double()
    found = explain(network, x, rule=rule)
    assert_near([found.logits, found.relevance], zennits(network, x, rule), 1e-5)


def test_a_resnet18_in_float32_gives_zennits_maps(device):
    network = with_statistics(resnet18(num_classes=10)).to(device)
    x = torch.randn(2, 3, 48, 40, device=device)
    found = explain(network, x, rule="epsilon-plus-flat")
    expected = zennits(network.double(), x.double(), found.rule)
    assert_near([found.logits, found.relevance], expected, 1e-3)
    assert found.targets.tolist() == expected[0].argmax(1).tolist()
    assert {t.device for t in (found.relevance, found.logits, found.targets)} == {x.device}


@pytest.mark.parametrize(
    ("given", "computed"), [("float16", "float32"), ("float32", "float32"), ("float64", "float64")]
)
def test_numpy_arrays_give_numpy_arrays(given, computed):
    network, x = cnn(), pictures().half()
    # Backwards in memory, which PyTorch cannot be.
    array = np.ascontiguousarray(x.numpy()[..., ::-1], given)[..., ::-1]
    found, expected = explain(network, array), explain(network, x.double())
    assert type(found.relevance) is type(found.logits) is type(found.targets) is np.ndarray
    assert (found.relevance.dtype, found.targets.dtype) == (computed, "int64")
    assert_near([found.relevance, found.logits], [expected.relevance, expected.logits], 1e-4)


def test_the_kernels_give_the_cpus_maps():
    network, x = cnn(), pictures()
    found, expected = (explain(network, x, device=name) for name in ("emulator", "cpu"))
    assert_near([found.relevance, found.logits], [expected.relevance, expected.logits], 1e-4)


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
def test_a_model_file_is_explained(kind):
    from safetensors.numpy import load_file

    expected = load_file(FIXTURES / "explain/resnet.expected.safetensors")
    x = kind(expected["x"])
    found = explain(FIXTURES / "explain/resnet.safetensors", x, "epsilon-plus-flat")
    assert type(found.relevance) is type(x)
    maps = expected["relevance.epsilon-plus-flat"]
    assert_near([found.logits, found.relevance], [expected["logits"], maps], 1e-4)


def test_a_prepared_explainer_takes_any_batches_and_keeps_its_weights(device):
    network, x = cnn().to(device), pictures(7).to(device)
    explainer, expected = Explainer(network, x[:2]), explain(network, x)
    nn.init.zeros_(network[0].weight)
    for count in (7, 2, 2, 2, 2, 1):
        strided = x[-count:].to(memory_format=torch.channels_last).requires_grad_()
        assert_near([explainer(strided).relevance], [expected.relevance[-count:]], 1e-4)
    empty = explainer(x[:0])
    shapes = [tuple(t.shape) for t in (empty.relevance, empty.logits, empty.targets)]
    assert shapes == [(0, 3, 8, 8), (0, 5), (0,)]


def test_threads_share_an_explainer(device):
    batches = pictures(16).to(device).split(2)
    explainer = Explainer(cnn(), batches[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(explainer, batches))
    assert_near([f.relevance for f in found], [explainer(x).relevance for x in batches], 1e-6)


@pytest.mark.parametrize("target", [4, [1, 0, 3], np.array([2, 2, 0]), torch.tensor([4, 3, 2])])
def test_the_gradient_rule_follows_the_targets(target, device):
    network, x = cnn().to(device).eval(), pictures().to(device).requires_grad_()
    found, classes = explain(network, x, "gradient", target), torch.as_tensor(target).expand(3)
    assert found.targets.tolist() == classes.tolist()
    halved_squares = network(x)[range(3), classes].square().sum() / 2
    assert_near([found.relevance], torch.autograd.grad(halved_squares, x), 1e-4)


def test_the_module_is_left_as_it_was():
    network = nn.Sequential(nn.BatchNorm2d(3), cnn())
    network[1][0].eval()
    before = copy.deepcopy(network)
    explain(network, pictures(), "epsilon")
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)
    for layer, earlier in zip(network.modules(), before.modules(), strict=True):
        assert layer.training == earlier.training
        assert not (layer._forward_hooks or layer._forward_pre_hooks)


def test_a_notebook_gets_a_row_for_each_of_the_first_samples(device, tmp_path):
    explainer = Explainer(cnn(), pictures().to(device), classes=list("abcde"))
    found = [explainer(pictures(count).to(device)) for count in (1, 2, 8, 9)]
    one, two, eight, nine = (Image.open(io.BytesIO(f._repr_png_())).height for f in found)
    assert two > one and nine == eight == one + 7 * (two - one)
    found[0].save_png(tmp_path / "why.png")
    assert (tmp_path / "why.png").read_bytes() == found[0]._repr_png_()
    assert explainer(pictures(0))._repr_png_() is None


def test_an_explanation_is_pickled_with_its_picture(device):
    found = explain(cnn(), pictures().to(device), device=torch.device(device, 0))
    kept = pickle.loads(pickle.dumps(found))
    assert torch.equal(kept.relevance, found.relevance) and kept.rule == found.rule
    assert kept._repr_png_() == found._repr_png_() is not None


def test_the_box_rule_takes_its_bounds_from_the_normalisation():
    network, x = cnn(), (pictures() - 0.5) / 0.25
    with pytest.warns(UserWarning, match="outside the bounds of the box rule"):
        explain(network, x, "epsilon-gamma-box")
    found = explain(network, x, "epsilon-gamma-box", mean=0.5, std=[0.25] * 3)
    expected = explain(network, x, "epsilon-gamma-box", low=-2, high=2)
    assert torch.equal(found.relevance, expected.relevance)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"x": [[1.0]]}, TypeError, "tensor or a NumPy array, not list"),
        ({"x": np.ones((1, 3, 8, 8), np.uint8)}, TypeError, "must hold floats"),
        ({"x": torch.ones(3)}, ValueError, r"x has shape \(3,\)"),
        ({"x": torch.ones(3, 8, 8)}, ValueError, r"fails on samples of shape \[8, 8\]"),
        ({"x": torch.ones(1, 3, 0, 8)}, ValueError, "samples of shape"),
        ({"model": {}}, TypeError, "nn.Module or a path, not dict"),
        ({"model": "absent.safetensors"}, FileNotFoundError, "absent.safetensors"),
        ({"model": __file__}, ValueError, os.path.basename(__file__)),
        ({"rule": "magic"}, ValueError, "magic"),
        ({"target": 5}, ValueError, "classes are 0 to 4"),
        ({"target": -1}, ValueError, "-1 is out of range"),
        ({"target": [1]}, ValueError, "1 targets for 3 samples"),
        ({"target": 0.5}, TypeError, "a class's index"),
        ({"batch": 0}, ValueError, "at least 1"),
        ({"batch": 2**40}, ValueError, "limit"),
        ({"device": "tpu"}, ValueError, "not `tpu`"),
        ({"device": "cuda:99"}, RuntimeError, "GPU|CUDA"),
        ({"precision": "f8"}, ValueError, "not 'f8'"),
        ({"std": 0}, ValueError, "std"),
        ({"mean": [1, 2]}, ValueError, "mean"),
        ({"classes": ["a"]}, ValueError, "class"),
    ],
)
def test_bad_arguments_are_named(arguments, kind, message):
    with pytest.raises(kind, match=message):
        warpsmith.explain(**{"model": cnn(), "x": pictures(), **arguments})


def test_an_explainer_refuses_samples_of_another_shape():
    with pytest.raises(ValueError, match=r"for samples of shape \(3, 8, 8\)"):
        Explainer(cnn(), pictures())(torch.ones(1, 3, 4, 16))
