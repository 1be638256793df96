"""The three passes and the fused normalisation, in both mappings, against float64."""

import shutil

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.gpu import needs_opencl, run_kernel
from support.kernel_layers import expected, random_inputs, relative_error

from slicewright.schedules.gpu.spec import opencl_spec
from slicewright.schedules.gpu.winograd.passes import kernel_for, problem_of
from slicewright.schedules.gpu.winograd.search import candidates
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.transforms import ERROR_LIMIT

KINDS = {
    "forward": {"bias": True},
    "backward-data": {"direction": "backward-data"},
    "backward-weights": {"direction": "backward-weights"},
    "batch norm": {"normalise": "batch", "bias": True, "epsilon": 0.1},
    "instance norm": {"normalise": "instance"},
}


def usable(layer, mapping):
    return [o for o in candidates(problem_of(layer), opencl_spec()) if o.usable and o.mapping == mapping]


def error(layer, option, arrays=None, language="opencl"):
    arrays, views = arrays or random_inputs(layer), [argument.view for argument in layer.arguments]
    inputs = list(zip(arrays, views, strict=False))
    found = run_kernel(kernel_for(layer, option), inputs, views[len(inputs) :], language)
    return max(map(relative_error, found, expected(layer, arrays)))


@needs_opencl
@pytest.mark.parametrize(
    ("kind", "mapping", "size", "t", "pad", "splits", "layout"),
    [
        ("backward-data", "broadcast", 5, 6, (2, 5), 1, "nchw"),
        ("backward-data", "channel-local", 3, 5, (1, 0), 2, "nhwc"),
        ("backward-weights", "broadcast", 3, 6, (1, 1), 2, "nchw"),
        ("backward-weights", "channel-local", 5, 6, (2, 0), 4, "nhwc"),
        ("instance norm", "channel-local", 3, 4, (1, 1), 1, "nchw"),
    ],
)
def test_through_opencl(kind, mapping, size, t, pad, splits, layout):
    layer = KernelLayer((3, 6, 13, 15), (35, 6, size, size), pad, layout=layout, **KINDS[kind])
    options = [o for o in usable(layer, mapping) if (o.t, o.config.splits) == (t, splits)]
    assert error(layer, min(options, key=lambda option: option.f)) <= ERROR_LIMIT


@needs_opencl
def test_a_mean_of_a_thousand_spreads_from_the_input_or_the_bias():
    layer = KernelLayer((2, 4, 11, 14), (8, 4, 3, 3), layout="nhwc", normalise="batch", bias=True)
    x, filters, bias, *_ = arrays = random_inputs(layer)
    x += 1000
    filters[:4], bias[4:] = abs(filters[:4]), 1e6
    _, mean, variance = expected(layer, arrays)
    assert (abs(mean) > 1000 * variance**0.5).all()
    option = min((o for o in usable(layer, "broadcast") if o.t == 6), key=lambda option: option.f)
    assert error(layer, option, arrays) <= ERROR_LIMIT


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=2, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
@pytest.mark.slow
def test_random_shapes_and_candidates(kind, random):
    """As CUDA source on the host, which compiles faster than PoCL and checks alignment and barriers."""
    size = random.choice([(3, 3), (3, 3), (5, 5), (5, 5), (2, 4), (1, 3)])
    channels, filters = (random.choice([1, 3, 4, 8, 21, 36, 70]) for _ in range(2))
    pad = tuple(random.randint(0, side) for side in size)
    image = [random.randint(max(side - 2 * own, 0) + 2, 14) for side, own in zip(size, pad, strict=True)]
    shapes = (random.randint(1, 3), channels, *image), (filters, channels, *size)
    layer = KernelLayer(*shapes, pad, layout=random.choice(["nchw", "nhwc"]), **KINDS[kind])
    option = random.choice(usable(layer, random.choice(["broadcast", "channel-local"])))
    assert error(layer, option, language="cuda") <= ERROR_LIMIT, (layer, option)
