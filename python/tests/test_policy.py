"""What `accelerate` does by default on an H100, for which the CPU stands in."""

import copy
import csv
import re
import statistics
from pathlib import Path

import pytest
import torch
from common import assert_near, small_network, step, with_statistics
from torch import nn

from warpsmith import _devices
from warpsmith.torch import _modules, _policy, accelerate, report

FIGURES = Path(__file__).parents[2] / "docs/performance.csv"

# Each family's rows, and a layer of its kind.
FAMILIES = {
    "gemm/|skinny/": lambda: nn.Linear(8, 8),
    "conv1x1/": lambda: nn.Conv2d(8, 8, 1),
    "conv/(res|down)": lambda: nn.Conv2d(8, 8, 3),
    "conv/stem": lambda: nn.Conv2d(8, 8, 7, stride=2),
    "grouped/": lambda: nn.Conv2d(8, 8, 3, groups=2),
    "depthwise/": lambda: nn.Conv2d(8, 8, 3, groups=8),
}


@pytest.fixture(autouse=True)
def on_an_h100(monkeypatch):
    monkeypatch.setattr(_policy, "drawback", _policy.drawback_on_a_gpu)
    monkeypatch.setattr(_devices, "tier", lambda _: "hopper")


def drawback(layer, dtype=torch.float32, layout=torch.channels_last):
    x = torch.ones(2, 8, 8, 8, dtype=dtype).to(memory_format=layout)
    return report(accelerate(layer.to(dtype)), x)[0].reason


def measured_ratio(family, precision):
    with FIGURES.open() as file:
        rows = [row for row in csv.DictReader(file) if re.match(family, row["name"])]
    peer = "pytorch_us"
    if precision == "tf32" and not any(row["precision"] == "tf32" for row in rows):
        precision, peer = "f32", "pytorch_tf32_us"
    rows = [row for row in rows if row["precision"] == precision]
    return statistics.geometric_mean(float(row[peer]) / float(row["us"]) for row in rows)


@pytest.mark.parametrize("precision", ["f32", "tf32", "bf16", "f16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_layer_is_taken_only_where_its_family_was_quicker(family, precision, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", precision == "tf32")
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", precision == "tf32")
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}.get(precision, torch.float32)
    reason = drawback(FAMILIES[family](), dtype)
    left = {"gemm/|skinny/": ("tf32", "bf16", "f16"), "conv1x1/": ("bf16", "f16")}
    if precision in left.get(family, ()):
        assert "plain matrix products" in reason
    else:
        assert not reason and measured_ratio(family, precision) > 1.1


@pytest.mark.filterwarnings("ignore:warpsmith leaves")
def test_what_has_no_figures_in_its_favour_stays(monkeypatch):
    layer = nn.Conv2d(8, 8, 3)
    assert "float64" in drawback(layer, torch.float64)
    assert "channels-last" in drawback(layer, layout=torch.contiguous_format)
    layer.to(memory_format=torch.channels_last)
    assert not drawback(layer, layout=torch.contiguous_format)
    monkeypatch.setattr(_devices, "tier", lambda _: "ampere")
    assert "H100" in drawback(layer)


@pytest.mark.parametrize(
    "layer, size, allows_tf32, is_taken",
    [
        (nn.Conv2d(144, 144, 3, groups=144), 112, True, True),
        (nn.Conv2d(144, 144, 3, groups=144), 56, True, False),
        (nn.Conv2d(144, 144, 5, stride=2, groups=144), 56, True, True),
        (nn.Conv2d(768, 768, 7, groups=768), 7, True, True),
        (nn.Conv2d(256, 256, 3, groups=32), 28, True, True),
        (nn.Conv2d(3, 64, 7, stride=(2,)), 224, True, True),
        (nn.Conv2d(128, 128, 3), 28, True, False),
        (nn.Conv2d(128, 128, 3), 28, False, True),
        (nn.Conv2d(512, 128, 1), 28, True, False),
        (nn.Conv2d(512, 128, 1), 28, False, True),
    ],
)
def test_an_eager_call_must_save_what_it_costs(layer, size, allows_tf32, is_taken, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allows_tf32)
    x = torch.empty(64, layer.in_channels, size, size, memory_format=torch.channels_last)
    assert _policy.reason_to_stay(layer, x, False) is None
    monkeypatch.setattr(_policy, "is_on_default_stream", lambda _: True)
    assert _policy.reason_to_stay(layer, x, False) == (None if is_taken else _policy.TOO_SMALL)
    assert _policy.reason_to_stay(layer, x[:1], False) == _policy.TOO_SMALL
    assert _policy.reason_to_stay(layer, x[:1], True) is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("allows_tf32", [False, True])
@pytest.mark.parametrize("family", list(FAMILIES)[1:])
def test_an_eager_call_goes_where_the_report_says(
    family, allows_tf32, dtype, launches, monkeypatch
):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allows_tf32)
    monkeypatch.setattr(_policy, "is_on_default_stream", lambda _: True)
    layer = accelerate(FAMILIES[family]()).to(dtype, memory_format=torch.channels_last)
    x = torch.ones(3, 8, 8, 8, dtype=dtype).to(memory_format=torch.channels_last)
    cost = _policy.saved_microseconds(layer, x[:2])
    monkeypatch.setattr(_policy, "CALL_MICROSECONDS", cost)
    is_left = family == "conv1x1/" and dtype != torch.float32
    for batch, is_taken in ((1, False), (3, not is_left)):
        launches.clear()
        assert report(layer, x[:batch])[0].on_warpsmith == bool(launches) == is_taken


@pytest.mark.parametrize(
    "option, value", [("stride", (1, 1)), ("stride", [1, 1]), ("stride", 1), ("kernel_size", 7)]
)
def test_an_eager_call_follows_a_changed_option(option, value, launches, monkeypatch):
    monkeypatch.setattr(_policy, "is_on_default_stream", lambda _: True)
    layer = accelerate(nn.Conv2d(3, 64, 7, stride=4)).to(memory_format=torch.channels_last)
    x = torch.ones(1, 3, 16, 16).to(memory_format=torch.channels_last)
    monkeypatch.setattr(_policy, "CALL_MICROSECONDS", 2 * _policy.saved_microseconds(layer, x))
    layer(x)
    assert not launches
    setattr(layer, option, value)
    assert report(layer, x)[0].on_warpsmith == bool(launches) == (option == "stride")


def test_a_call_that_is_too_small_still_opens_the_gpu_for_a_later_capture(launches, monkeypatch):
    asked = []
    monkeypatch.setattr(_devices, "tier", asked.append)
    monkeypatch.setattr(_policy, "is_on_default_stream", lambda _: True)
    accelerate(nn.Conv2d(8, 8, 3))(torch.ones(1, 8, 4, 4))
    assert asked and not launches


@pytest.mark.filterwarnings("error")
def test_a_model_that_is_not_channels_last_gets_one_warning(monkeypatch):
    monkeypatch.setattr(_modules, "_is_advised", False)
    accelerate(nn.Conv2d(3, 8, 3))(torch.ones(3, 8, 8))
    with pytest.warns(UserWarning, match="channels_last") as warnings:
        accelerate(small_network())(torch.ones(2, 3, 8, 8))
    assert len(warnings) == 1


@pytest.mark.parametrize("is_compiled", [False, True])
def test_tf32_splits_a_model(is_compiled, launches, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    theirs, x = with_statistics(small_network()), torch.randn(3, 3, 8, 8)
    ours = accelerate(copy.deepcopy(theirs)).to(memory_format=torch.channels_last)
    assert [layer.name for layer in report(ours, x) if not layer.on_warpsmith] == ["7"]
    if is_compiled:
        ours = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    launches.clear()
    assert_near(step(ours, x), step(theirs, x), 1e-4)
    assert launches == ["forward"] * 3 + ["backward"] * 3
    with torch.no_grad():
        assert_near([ours(x)], [theirs(x)], 1e-4)
    assert launches[6:] == ["forward", "separable"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
def test_a_tracer_has_nothing_to_warn_of():
    layer, x = nn.Conv2d(8, 8, 3).to(memory_format=torch.channels_last), torch.randn(2, 8, 5, 5)
    expected = layer(x)
    assert_near([torch.jit.trace(accelerate(layer), x, check_trace=False)(x)], [expected], 1e-6)
