"""`slicewright.torch.Conv2d` against `nn.Conv2d` in float64."""

import copy
from importlib import import_module

import pytest

torch = pytest.importorskip("torch")
Conv2d = import_module("slicewright.torch").Conv2d


def pair(*arguments, **options):
    torch.manual_seed(0)
    ours, theirs = Conv2d(*arguments, **options), torch.nn.Conv2d(*arguments, **options).double()
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def assert_close(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        assert one.shape == other.shape
        assert (one - other).abs().max() <= 1e-4 * other.abs().max()


def step(conv, x):
    x = x.to(conv.weight.dtype).requires_grad_()
    y = conv(x)
    return y, *torch.autograd.grad(y.square().sum() + y.sum(), [x, *conv.parameters()])


@pytest.mark.parametrize(
    ("shape", "last", "size", "options"),
    [
        ((2, 6, 11, 9), False, 3, {"padding": 1}),
        ((2, 6, 11, 9), True, 5, {"padding": "same", "bias": False}),
        ((6, 9, 7), False, 3, {"padding": 1, "padding_mode": "reflect"}),
    ],
)
def test_results_and_gradients_come_from_the_kernels(shape, last, size, options):
    ours, theirs = pair(6, 20, size, **options)
    x = torch.randn(shape)
    x = x.contiguous(memory_format=torch.channels_last) if last else x
    with torch.autograd.profiler.profile() as profile:
        found = step(ours, x)
    assert not [event for event in profile.function_events if event.name.startswith("aten::conv")]
    wanted = step(theirs, x)
    assert_close(found, wanted)
    assert found[0].stride() == wanted[0].stride()


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"dtype": torch.float64}])
def test_other_layers_are_left_to_pytorch(options):
    ours, theirs = pair(6, 20, 3, **options)
    x = torch.randn(2, 6, 11, 9)
    assert_close(step(ours, x), step(theirs, x))


def test_second_derivatives_transforms_and_errors_are_pytorchs():
    ours, theirs = pair(6, 20, 3, padding=1)
    x = torch.randn(2, 6, 11, 9)

    def penalty(conv):
        image = x.to(conv.weight.dtype).requires_grad_()
        (slope,) = torch.autograd.grad(conv(image).square().sum(), image, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [*conv.parameters()])

    assert_close(penalty(ours), penalty(theirs))
    assert_close([torch.vmap(ours)(x), torch.fx.symbolic_trace(ours)(x)], [theirs(x.double())] * 2)
    assert ours(x[:0]).shape == (0, 20, 11, 9)
    with pytest.raises(RuntimeError, match="channels"):
        ours(x[:, :5])


def test_training_follows_pytorchs():
    ours, theirs = pair(6, 20, 3, padding=1)
    x, ours = torch.randn(2, 6, 11, 9), copy.deepcopy(ours)
    for conv in (ours, theirs):
        optimiser = torch.optim.SGD(conv.parameters(), 0.5)
        for _ in range(5):
            optimiser.zero_grad()
            (conv(x.to(conv.weight.dtype)).relu_() - 1).square().mean().backward()
            optimiser.step()
    assert_close(ours.parameters(), theirs.parameters())
