import copy

import pytest
import torch
from common import HAS_HOPPER, assert_near, small_network, step, with_statistics

from warpsmith.torch import _policy, accelerate


def compiled(device, force=True, **options):
    theirs = with_statistics(small_network()).to(device)
    ours = accelerate(copy.deepcopy(theirs), force=force).to(memory_format=torch.channels_last)
    return theirs, torch.compile(ours, fullgraph=True, **options)


def test_inductor_compiles_both_passes_without_a_break(device, launches):
    (theirs, ours), x = compiled(device), torch.randn(3, 3, 8, 8, device=device)
    assert_near(step(ours, x), step(theirs, x), 1e-4)
    assert "separable" in launches and launches.count("backward") == 4


def test_one_graph_takes_any_batch(device, launches):
    theirs, ours = compiled(device, backend="aot_eager", dynamic=True)
    for batch, stance in [(4, "default"), (7, "fail_on_recompile")]:
        x = torch.randn(batch, 3, 8, 8, device=device)
        with torch.compiler.set_stance(stance):
            assert_near(step(ours, x), step(theirs, x), 1e-4)
    assert launches.count("backward") == 8


@pytest.mark.parametrize("force", [True, False])
def test_a_graph_under_autocast_computes_as_an_eager_call(force, device, launches, monkeypatch):
    monkeypatch.setattr(_policy, "CALL_MICROSECONDS", 0)
    _, ours = compiled(device, force, backend="aot_eager")
    x = torch.randn(3, 3, 8, 8, device=device)
    found, expected = (step(network, x, torch.bfloat16) for network in (ours, ours._orig_mod))
    # Unforced, an H100 takes the first and the depthwise layer.
    taken = 4 if force else 2 if device == "cuda" and HAS_HOPPER else 0
    assert found[0].dtype == torch.bfloat16 and launches.count("backward") == 2 * taken
    assert_near(found, expected, 2e-2)
