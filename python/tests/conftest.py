import pytest
import torch
from common import needs_gpu, needs_hopper

from warpsmith.torch import _kernels, _repeats


@pytest.fixture(autouse=True)
def seeded_and_exact(monkeypatch):
    torch.manual_seed(1)
    torch.compiler.reset()
    _repeats._checked.clear()
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", False)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture
def emulator(monkeypatch):
    """The GPU's kernels take CPU tensors, with a workspace that Python lends."""
    monkeypatch.setattr(_kernels, "HOST_DEVICE", "emulator")


@pytest.fixture(params=["cpu", "emulator", pytest.param("cuda", marks=needs_gpu)])
def any_device(request):
    return selected(request)


def selected(request):
    if request.param != "emulator":
        return request.param
    request.getfixturevalue("emulator")
    return "cpu"


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=needs_hopper)])
def kernels_device(request):
    """One that runs the kernels for tensor cores."""
    return selected(request)


@pytest.fixture
def launches(monkeypatch):
    """The native calls so far, by name."""
    names, real = [], _kernels._launcher

    class Spy:
        def __init__(self, *arguments):
            self.launcher = real(*arguments)

        def __getattr__(self, name):
            names.append(name)
            return getattr(self.launcher, name)

    monkeypatch.setattr(_kernels, "_launcher", Spy)
    return names
