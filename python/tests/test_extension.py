"""The boundary with Rust: the GIL, failures, forks, and what it needs to start."""

import itertools
import multiprocessing
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from torch import nn

import warpsmith
from warpsmith import _native


def ticks_during(call):
    """How often another thread runs, when only a call that releases the GIL lets it."""
    ticks, is_done, interval = [], threading.Event(), sys.getswitchinterval()

    def tick():
        while not is_done.wait(0.001):
            ticks.append(time.perf_counter())

    thread = threading.Thread(target=tick)
    thread.start()
    sys.setswitchinterval(100)
    try:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
    finally:
        sys.setswitchinterval(interval)
        is_done.set()
        thread.join()
    return sum(start < moment < end for moment in ticks)


def test_long_calls_release_the_gil():
    # PyTorch and NumPy release it too, so these are the native calls alone.
    x, w, y = torch.ones(16, 64, 64, 64), torch.ones(64, 64, 5, 5), torch.ones(16, 64, 60, 60)
    cpu, addresses = _native.Device("cpu"), [tensor.data_ptr() for tensor in (x, w, y)]
    launcher = _native.Launcher(cpu, "f32", "f32", print)
    geometry = x.shape, w.shape, y.shape, (1, 1), (0, 0), (1, 1), 1
    assert ticks_during(lambda: launcher.forward(geometry, addresses[:2], None, addresses[2])) > 0
    assert y.eq(64 * 25).all()

    explainer, maps = warpsmith.Explainer(nn.Conv2d(64, 64, 5), x, "epsilon"), torch.empty_like(x)
    arrays = [tensor.data_ptr() for tensor in (x, y, maps)]
    assert ticks_during(lambda: explainer._prepared.explain(16, arrays, True, None)) > 0
    assert ticks_during(lambda: sum(range(10**6))) == 0


def test_extreme_windows_are_computed_or_refused(any_device):
    x, w = torch.ones(1, 1, 1, 1, device=any_device), torch.ones(1, 1, 1, 1, device=any_device)
    outcomes = set()
    for stride, dilation in itertools.product([1, 2**29, 2**31, 2**63, 2**64], repeat=2):
        try:
            outcomes.add(warpsmith.torch.conv2d(x, w, stride=stride, dilation=dilation).item())
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {1.0, "refused"}


def product():
    return warpsmith.torch.linear(torch.ones(64, 64), torch.ones(64, 64))[0, 0].item()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_computes_on_the_cpu():
    assert product() == 64
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(product).get(timeout=60) == 64


def test_a_file_is_explained_without_importing_pytorch(tmp_path):
    model = Path(__file__).parents[2] / "tests/fixtures/explain/resnet.safetensors"
    program = (
        "import sys, numpy, warpsmith\n"
        "found = warpsmith.explain(sys.argv[1], numpy.ones((2, 3, 9, 9), 'float32'))\n"
        "print(found.relevance.shape, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, model], text=True, cwd=tmp_path
    )
    assert printed == "(2, 3, 9, 9) False\n"
