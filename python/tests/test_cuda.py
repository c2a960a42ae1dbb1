"""What only a GPU can show: streams, graphs, and that nothing waits or passes through the host."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from common import (
    CASES,
    assert_near,
    channels_last,
    needs_gpu,
    needs_hopper,
    random,
    results,
    small_network,
    step,
    with_statistics,
)
from torch.profiler import ProfilerActivity, profile

import warpsmith
from warpsmith.torch import accelerate, conv2d, report

pytestmark = needs_gpu


def layer_call(name):
    """A call that gives a list of tensors, and its first operand."""
    function, shapes, options = CASES[name]
    tensors = [channels_last(t).detach() for t in random(shapes, "cuda")]

    def call():
        # New leaves, since autograd ties one to the stream of its first use.
        found = results(function, [t.detach().requires_grad_() for t in tensors], **options)
        return [tensor.detach() for tensor in found]

    return call, tensors[0]


def explainer_call():
    x = torch.randn(3, 3, 8, 8, device="cuda")
    explainer = warpsmith.Explainer(with_statistics(plain_network()).cuda(), x, "epsilon-plus")
    return lambda: [explainer(x).relevance], x


def plain_network():
    network = small_network()
    network[0].padding_mode = "zeros"
    return network


LAYERS = ["conv", "first", "depthwise", "linear", "separable-relu6"]


@pytest.fixture(params=[*LAYERS, "explain"])
def warm(request):
    """A call whose kernels are loaded, and its input."""
    call, x = explainer_call() if request.param == "explain" else layer_call(request.param)
    for _ in range(4):
        call()
    torch.cuda.synchronize()
    return call, x


def test_a_call_is_queued_on_the_current_stream_and_does_not_wait(warm):
    (call, x), stream = warm, torch.cuda.Stream()
    expected, values = call(), x.clone()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # So that the allocator has this stream's blocks.
        call()
        x.zero_()
        torch.cuda._sleep(2 * 10**9)
        x.copy_(values)
        found = [tensor.clone() for tensor in call()]
        assert not stream.query()
    stream.synchronize()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_nothing_passes_through_the_host(warm):
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        warm[0]()
        torch.cuda.synchronize()
    names = [event.name for event in trace.events() if event.device_type.name == "CUDA"]
    assert names and not [name for name in names if "HtoD" in name or "DtoH" in name]


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_replays_both_passes_on_new_values(name):
    (call, x), graph = layer_call(name), torch.cuda.CUDAGraph()
    call()
    with torch.cuda.graph(graph):
        found = call()
    for _ in range(2):
        x.normal_()
        torch.cuda.empty_cache()
        bystanders = [torch.ones(2**power, device="cuda") for power in range(8, 22)]
        graph.replay()
        torch.testing.assert_close(found, call(), rtol=0, atol=0)
        assert all(bystander.eq(1).all() for bystander in bystanders)


def test_the_compilers_own_graphs_take_a_model():
    theirs = with_statistics(small_network()).cuda()
    ours = accelerate(copy.deepcopy(theirs), force=True).to(memory_format=torch.channels_last)
    ours = torch.compile(ours, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = torch.randn(3, 3, 8, 8, device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        assert_near(step(ours, x), step(theirs, x), 1e-4)


def test_threads_on_streams_of_their_own_get_the_same_bits():
    call, _ = layer_call("conv")
    expected = call()
    torch.cuda.synchronize()

    def repeat(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            return all(all(map(torch.equal, call(), expected)) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(repeat, range(4)))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_an_explainer_refuses_to_be_captured():
    call, _ = explainer_call()
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="captured"):
        call()


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="weight is on cpu, but the input on cuda:0"):
        conv2d(torch.ones(1, 1, 2, 2, device="cuda:0"), torch.ones(1, 1, 1, 1))


@needs_hopper
def test_an_h100_takes_a_small_model_compiled_or_off_the_default_stream(launches):
    theirs = with_statistics(small_network()).cuda()
    ours = accelerate(copy.deepcopy(theirs)).to(memory_format=torch.channels_last)
    x = channels_last(torch.randn(3, 3, 8, 8, device="cuda"))
    expected = step(theirs, x)
    for network, taken in ((ours, 0), (torch.compile(ours, fullgraph=True), 4)):
        assert_near(step(network, x), expected, 1e-4)
        assert launches.count("backward") == taken
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_near(step(ours, x), expected, 1e-4)
        assert launches.count("backward") == 8
        with torch.autocast("cuda", torch.bfloat16):
            assert [layer.name for layer in report(ours, x) if layer.on_warpsmith] == ["0", "3"]


CAPTURE_FIRST = """
import torch, warpsmith
layer = torch.nn.Conv2d(8, 8, 3, groups=8).to("cuda", memory_format=torch.channels_last)
x = torch.randn(2, 8, 9, 9, device="cuda").to(memory_format=torch.channels_last)
expected, graph = warpsmith.torch.accelerate(layer)(x), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    found = layer(x)
graph.replay()
torch.testing.assert_close(found, expected)
print(expected.grad_fn.name(), found.grad_fn.name())
"""


@needs_hopper
def test_a_capture_loads_the_kernels_that_its_warm_up_left_to_pytorch():
    run = subprocess.run(
        [sys.executable, "-c", CAPTURE_FIRST], check=False, capture_output=True, text=True
    )
    assert run.stdout.split() == ["ConvolutionBackward0", "WarpsmithConv2DBackward"], run.stderr
