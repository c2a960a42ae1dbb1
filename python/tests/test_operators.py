import math

import pytest
import torch
from common import CASES, REFERENCES, assert_near, channels_last, error, random, results
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import warpsmith.torch as ours
from warpsmith._native import Device, Launcher

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
each_function = pytest.mark.parametrize(
    "case",
    [CASES[name] for name in ("conv", "linear", "separable-relu6")],
    ids=lambda c: c[0].__name__,
)

TOLERANCES = {torch.float64: 1e-13, torch.float32: 2e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def exact(function, tensors, options):
    doubles = [tensor.detach().cpu().double().requires_grad_() for tensor in tensors]
    return results(REFERENCES[function], doubles, **options)


@each_case
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_results_and_gradients_are_pytorchs(case, dtype, any_device):
    function, shapes, options = case
    tensors = [channels_last(tensor) for tensor in random(shapes, any_device, dtype)]
    found = results(function, tensors, **options)
    assert {tensor.dtype for tensor in found} == {dtype}
    assert_near(found, exact(function, tensors, options), TOLERANCES[dtype])


LAYOUTS = {
    "contiguous": lambda t: t,
    "reversed-axes": lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    "gaps": lambda t: torch.stack([t, t], -1)[..., 1],
    "expanded": lambda t: t[:1].expand_as(t),
    "offset": lambda t: torch.cat([t.new_ones(1), t.flatten()])[1:].view_as(t),
    "negated": torch._neg_view,
}


@each_function
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_strides_will_do(case, layout, any_device):
    function, shapes, options = case
    tensors = [layout(tensor) for tensor in random(shapes, any_device)]
    assert_near(results(function, tensors, **options), exact(function, tensors, options), 2e-6)


@pytest.mark.parametrize(
    "shapes",
    [[(2, 3, 5, 5), (4, 3, 3, 3)], [(2, 1, 5, 5), (4, 1, 3, 3)], [(2, 3, 5, 5), (4, 3, 1, 1)]],
)
@pytest.mark.parametrize("converted", [(), (0,), (1,), (0, 1)])
def test_the_output_has_the_strides_of_pytorchs(shapes, converted):
    x, w = [channels_last(t) if i in converted else t for i, t in enumerate(random(shapes, "cpu"))]
    y, dx, dw = results(ours.conv2d, [x, w])
    assert y.stride() == torch.conv2d(x, w).stride()
    assert (dx.stride(), dw.stride()) == (x.stride(), w.stride())


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (ours.conv2d, [(0, 2, 4, 4), (3, 2, 3, 3), (3,)]),
        (ours.separable, [(0, 2, 4, 4), (2, 1, 3, 3), (3, 2, 1, 1), (2,), (3,)]),
        (ours.linear, [(0, 2), (3, 2), (3,)]),
        (ours.linear, [(4, 0), (3, 0), (3,)]),
        (ours.linear, [(4, 0), (3, 0)]),
        (ours.linear, [(4, 2), (0, 2), (0,)]),
    ],
)
def test_empty_tensors_give_pytorchs_result(function, shapes, device):
    tensors = random(shapes, device)
    torch.testing.assert_close(results(function, tensors), results(REFERENCES[function], tensors))


@each_function
def test_only_the_wanted_gradients_are_made(case, any_device):
    function, shapes, options = case
    tensors = random(shapes, any_device)
    _, *expected = torch.autograd.grad(function(*tensors, **options).sum(), [tensors[0], *tensors])
    for index, tensor in enumerate(tensors):
        alone = [other if other is tensor else other.detach() for other in tensors]
        (found,) = torch.autograd.grad(function(*alone, **options).sum(), tensor)
        assert torch.equal(found, expected[index])


@each_case
def test_gradcheck(case, device):
    function, shapes, options = case
    tensors = random(shapes, device, torch.float64)

    def call(*tensors):
        return function(*tensors, **options)

    assert gradcheck(call, tensors, fast_mode=math.prod(shapes[0]) > 300, check_batched_grad=True)
    assert gradgradcheck(call, tensors, fast_mode=True, nondet_tol=1e-12)


WINDOW = [2, 1], [1, 0], [1, 1]
OPERATORS = {
    "conv2d": ([(2, 4, 5, 6), (6, 2, 3, 3), (6,)], [*WINDOW, 2]),
    "linear": ([(2, 3, 4), (5, 4), (5,)], []),
    "separable": ([(2, 4, 5, 6), (4, 1, 3, 3), (6, 4, 1, 1), (4,), (6,)], [*WINDOW, "relu"]),
    "conv2d_backward": ([(2, 6, 3, 4), (2, 4, 5, 6), (6, 2, 3, 3)], [*WINDOW, 2, [True] * 3]),
    "linear_backward": ([(2, 5), (2, 4), (5, 4)], [[False, True, True]]),
}


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_opcheck(name, layout, device):
    shapes, options = OPERATORS[name]
    tensors = [
        layout(t).detach().requires_grad_("backward" not in name) for t in random(shapes, device)
    ]
    verdicts = torch.library.opcheck(getattr(torch.ops.warpsmith, name), (*tensors, *options))
    assert set(verdicts.values()) == {"SUCCESS"}


@each_function
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_casts_as_for_pytorchs_layers(case, dtype, device):
    function, shapes, options = case
    tensors = random(shapes, device)
    y, *gradients = results(torch.autocast(device, dtype)(function), tensors, **options)
    assert y.dtype == dtype and {gradient.dtype for gradient in gradients} == {torch.float32}
    expected = exact(function, [tensor.to(dtype) for tensor in tensors], options)
    assert_near([y, *gradients], expected, TOLERANCES[dtype])
    with torch.autocast(device, dtype):
        assert function(*[t.double() for t in tensors], **options).dtype == torch.float64


def test_the_profiler_and_inference_mode_take_a_call(device):
    x, w = random([(2, 3), (4, 3)], device)
    with torch.inference_mode():
        assert_near([ours.linear(x.clone(), w)], [x @ w.T], 2e-6)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ours.linear(x, w).sum().backward()
    assert {"WarpsmithLinear", "WarpsmithLinearBackward"} <= {e.name for e in profile.events()}


def ones(*shape, **options):
    return torch.ones(shape, **options)


X, W = ones(1, 2, 4, 4), ones(2, 2, 3, 3)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: ours.conv2d(X.long(), W.long()), TypeError, "not torch.int64"),
        (lambda: ours.conv2d(X, W.double()), TypeError, "weight is torch.float64"),
        (lambda: ours.conv2d(X.numpy(), W), TypeError, "must be tensors"),
        (lambda: ours.conv2d(X, W.to("meta")), ValueError, "weight is on meta"),
        (lambda: ours.conv2d(X[0, 0], W), ValueError, r"input has shape \[4, 4\]"),
        (lambda: ours.conv2d(X, W[0]), ValueError, "must have 4 axes"),
        (lambda: ours.conv2d(X, W, ones(3)), ValueError, r"bias has shape \[3\]"),
        (lambda: ours.conv2d(X, W, groups=2), ValueError, "in 2 groups"),
        (lambda: ours.conv2d(X, W[:0]), ValueError, "cannot take an input"),
        (lambda: ours.conv2d(X, W, stride=0), ValueError, "at least 1"),
        (lambda: ours.conv2d(X, W, padding=-1), ValueError, "the padding 0"),
        (lambda: ours.conv2d(X, W, stride=(1, 1, 1)), ValueError, "one number or two"),
        (lambda: ours.conv2d(X, W, dilation=2), ValueError, "no output"),
        (lambda: ours.conv2d(X, W, stride=2, padding="same"), ValueError, "at stride 1"),
        (lambda: ours.conv2d(X, W, stride=2**30), ValueError, "past the limit of 536870912"),
        (lambda: ours.linear(X, ones(2, 3)), ValueError, "cannot take an input"),
        (lambda: ours.linear(ones(2, 3).to_sparse(), ones(2, 3)), NotImplementedError, "Sparse"),
        (lambda: ours.separable(X, W[:, :1], W), ValueError, r"\[outputs, 2, 1, 1\]"),
        (
            lambda: ours.separable(X, W[:, :1], ones(2, 2, 1, 1), activation="elu"),
            ValueError,
            "elu",
        ),
        (
            lambda: torch.ops.warpsmith.linear_backward(
                ones(1, 2), ones(9, 3), ones(2, 3), [True] * 3
            ),
            ValueError,
            r"must have \[9, 2\]",
        ),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_weight_that_is_replaced_before_the_backward_pass_is_refused():
    for change, kind in [(torch.Tensor.half, TypeError), (lambda w: w[:, :2].clone(), ValueError)]:
        x, w = random([(2, 3), (4, 3)], "cpu")
        y = ours.linear(x, w)
        w.data = change(w.data)
        with pytest.raises(kind):
            y.sum().backward()


def test_a_forward_mode_derivative_is_refused_and_not_dropped():
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        ours.conv2d(forward_ad.make_dual(X, X), W)


def test_a_failed_workspace_raises_the_allocators_own_error(emulator, monkeypatch):
    def no_room(_):
        raise torch.OutOfMemoryError("no room")

    x, w = random([(1, 8, 4, 4), (8, 8, 3, 3)], "cpu")
    y = ours.conv2d(x, w)
    starved = Launcher(Device("emulator"), "f32", "f32", no_room)
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError, match="no room"):
        patch.setattr(ours._kernels, "_launcher", lambda *_: starved)
        y.sum().backward(retain_graph=True)
    expected = torch.autograd.grad(torch.conv2d(x, w).sum(), x)
    assert_near(torch.autograd.grad(y.sum(), x), expected, 2e-6)


@pytest.mark.parametrize("is_convolution", [True, False])
@pytest.mark.parametrize("spelling", ["allow_tf32", "fp32_precision"])
def test_each_layer_follows_its_own_tf32_switch(
    is_convolution, spelling, kernels_device, monkeypatch
):
    x, w = random([(160, 96), (64, 96)], kernels_device)

    def errors():
        convolved = ours.conv2d(x[:, :, None, None], w[:, :, None, None]).flatten(1)
        pair = convolved, ours.linear(x, w)
        return [error(y, x.double() @ w.double().T) for y in pair[:: 1 if is_convolution else -1]]

    assert max(errors()) < 2e-6
    if spelling == "allow_tf32":
        switch = torch.backends.cudnn if is_convolution else torch.backends.cuda.matmul
        monkeypatch.setattr(switch, spelling, True)
    else:
        switch = torch.backends.cudnn.conv if is_convolution else torch.backends.cuda.matmul
        monkeypatch.setattr(switch, spelling, "tf32")
    own, other = errors()
    assert 1e-5 < own < 1e-3 and other < 2e-6
