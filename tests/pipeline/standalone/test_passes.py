"""Any candidate of any pass, in either mapping, agrees with float64 and stays inside its memory."""

import ctypes
import mmap
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.convolutions import RUNNABLE
from support.kernel_layers import expected, random_inputs, relative_error

from slicewright.pipeline.standalone import cpu_build
from slicewright.pipeline.standalone.cpu_call import load_library
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.processor import Processor

MAPPINGS = ("broadcast", "channel-local")
SEEDS = st.integers(0, 2**32)


def guarded(nbytes):
    """Bytes of NaN that end at a page which cannot be touched, and the bytes before them."""
    size = (nbytes // mmap.PAGESIZE + 2) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    memory[:] = 0xFF
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    return memory[size - nbytes : size], memory[: size - nbytes]


def run(layer, option, spec, inputs):
    library = load_library(cpu_build.build(layer, option, Processor("cpu", "cpu", cpu=spec)))
    blocks = [guarded(4 * argument.view.span) for argument in layer.arguments]
    arrays = [
        np.ndarray(one.view.shape, np.float32, block, 0, [4 * stride for stride in one.view.strides])
        for one, (block, _) in zip(layer.arguments, blocks, strict=True)
    ]
    for array, values in zip(arrays, inputs, strict=False):
        array[...] = values
    workspace, _ = guarded(library.slicewright_kernel_workspace(1))
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    library.slicewright_kernel_begin(workspace.ctypes.data, pointers)
    library.slicewright_kernel_join(ctypes.c_void_p(workspace.ctypes.data))
    assert all((margin == 0xFF).all() for _, margin in blocks)
    assert all(map(np.array_equal, arrays, inputs))
    return arrays[len(inputs) :]


def random_layer(chance, **options):
    size = chance.choice([(3, 3), (3, 3), (5, 5), (5, 5), (1, 3), (4, 2)])
    channels, filters = (chance.choice([1, 3, 16, 17, 32, 50, 70]) for _ in "ck")
    pad = chance.choice([(0, 0), (size[0] // 2, size[1] // 2), (chance.randint(0, 5), chance.randint(0, 5))])
    extents = (max(r - 2 * p, 1) + chance.randint(0, 18) for r, p in zip(size, pad, strict=True))
    layout = chance.choice(["nchw", "nhwc"])
    image = (chance.randint(1, 3), channels, *extents)
    return KernelLayer(image, (filters, channels, *size), pad, layout=layout, **options)


def random_option(chance, layer, mapping):
    """Small caches and many threads make the search cut even a small layer into parts."""
    spec = CpuSpec(chance.choice(RUNNABLE), chance.choice([1, 2, 5]), l2=chance.choice([32 << 10, 1 << 20]))
    options = cpu_build.candidates(layer, Processor("cpu", "cpu", cpu=spec), None)
    return chance.choice([one for one in options if one.usable and one.mapping == mapping]), spec


def assert_agrees(layer, option, spec):
    inputs = random_inputs(layer)
    for result, reference in zip(run(layer, option, spec, inputs), expected(layer, inputs), strict=True):
        assert relative_error(result, reference) < 1e-4, (layer, option, spec)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("direction", ["forward", "backward-data", "backward-weights"])
@settings(max_examples=5)
@given(seed=SEEDS)
def test_a_pass_agrees_with_float64(direction, mapping, seed):
    chance = random.Random(f"{direction} {mapping} {seed}")
    layer = random_layer(chance, direction=direction, bias=direction == "forward" and chance.random() < 0.5)
    assert_agrees(layer, *random_option(chance, layer, mapping))


@pytest.mark.parametrize("staged", [False, True])
def test_backward_weights_sums_over_chunks_and_parts(staged):
    layer = KernelLayer((3, 35, 17, 14), (50, 35, 3, 3), (1, 1), "backward-weights", "nhwc")
    option, spec = random_option(random.Random(1), layer, MAPPINGS[staged])
    split = {"depth": 4, "tile_parts": 3, "row_parts": 2, "panel_parts": 2, "staged": staged}
    assert_agrees(layer, replace(option, config=replace(option.config, q=spec.isa.lanes, **split)), spec)


@pytest.mark.parametrize("over", ["batch", "instance"])
@settings(max_examples=3)
@given(seed=SEEDS, mapping=st.sampled_from(MAPPINGS))
@example(seed=1, mapping="channel-local")
def test_normalisation_agrees_with_float64(over, seed, mapping):
    chance = random.Random(f"{over} {seed}")
    layer = random_layer(
        chance, normalise=over, bias=chance.random() < 0.5, epsilon=chance.choice([1e-5, 0.1])
    )
    assert_agrees(layer, *random_option(chance, layer, mapping))


@pytest.mark.parametrize(("over", "cause"), [("batch", "bias"), ("batch", "input"), ("instance", "input")])
def test_normalisation_survives_a_mean_of_a_thousand_spreads(over, cause):
    pad = (1, 1) if cause == "bias" else (0, 0)
    layer = KernelLayer((2, 24, 40, 37), (20, 24, 3, 3), pad, layout="nhwc", bias=True, normalise=over)
    x, filters, bias, *_ = inputs = random_inputs(layer)
    filters[...] = np.abs(filters) / np.linalg.norm(filters.reshape(20, -1), axis=1)[:, None, None, None]
    if cause == "bias":
        bias += 1100
    else:
        x += np.array([110, 110 if over == "batch" else -200], np.float32)[:, None, None, None]
    result, mean, variance = expected(layer, inputs)
    assert (np.abs(mean) > 1000 * np.sqrt(variance)).all()
    spec = CpuSpec(RUNNABLE[0], 2)
    options = [
        one for one in cpu_build.candidates(layer, Processor("cpu", "cpu", cpu=spec), None) if one.usable
    ]
    found = run(layer, min(options, key=lambda one: one.f), spec, inputs)
    assert relative_error(found[0], result) < 1e-4
    np.testing.assert_allclose(found[1], mean, rtol=1e-6)
    np.testing.assert_allclose(found[2], variance, rtol=2e-5)
