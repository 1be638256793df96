"""The definition, lowered with no schedule, against NumPy; and the hand-written kernels against it."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tvm
from support import gpu, kernel_layers, kernels
from support.convolutions import RUNNABLE
from support.kernel_layers import random_inputs, relative_error
from tvm import te

from slicewright.schedules.cpu.choose import make_kernel
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.winograd import passes_search, weights_search
from slicewright.schedules.cpu.winograd.channel_local import LocalConfig
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.cpu.winograd.weights_layout import WeightsConfig
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.winograd.passes import kernel_for
from slicewright.schedules.gpu.winograd.tiles import Local
from slicewright.schedules.winograd.definition import Winograd
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.search import Option
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import MicroKernel

T = 5
FORWARD = KernelLayer((2, 5, 7, 9), (6, 5, 3, 2), (1, 2), layout="nhwc")
LAYERS = [replace(FORWARD, direction=one) for one in ("forward", "backward-data", "backward-weights")]
passes = pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.direction)
mappings = pytest.mark.parametrize("local", [False, True], ids=["broadcast", "channel-local"])


def lowered(definition, *arrays):
    operands = [te.placeholder(array.shape, array.dtype.name) for array in arrays]
    result = definition.compute(*operands)
    output = tvm.runtime.empty([int(extent) for extent in result.shape], result.dtype)
    function = tvm.compile(te.create_prim_func([*operands, result]), {"kind": "llvm", "opt-level": 0})
    function(*(tvm.runtime.tensor(np.ascontiguousarray(array)) for array in arrays), output)
    return output.numpy()


def convolved_filters(layer, filters):
    return filters.swapaxes(0, 1)[:, :, ::-1, ::-1] if layer.direction == "backward-data" else filters


@cache
def defined(definition, layer):
    image, second = random_inputs(layer)
    return lowered(definition, image, convolved_filters(layer, second))


def gpu_kernel(layer, local):
    config = Local(32, 2, 2) if local else Tiling(8, 4, 2, 4, 8)
    return kernel_for(layer, Option(T, config.q, "broadcast", 0, 0, 0, 0, True, {}, config))


@passes
def test_the_definition_agrees_with_float64(layer):
    (expected,) = kernel_layers.expected(layer, random_inputs(layer))
    assert relative_error(defined(gpu_kernel(layer, False).tiles.definition, layer), expected) < 3e-6


@pytest.mark.parametrize(
    ("types", "operands", "tile", "size", "limit"),
    [
        (("float64",) * 3, "float64", (10, 7), (5, 4), 1e-12),
        (("float16", "float16", "float32"), "float16", (4, 1), (3, 1), 3e-3),
        (("int16", "int16", "int32"), "int8", (4, 6), (3, 3), 0),
    ],
)
def test_other_tiles_filters_and_types(types, operands, tile, size, limit):
    rng, shapes = np.random.default_rng(0), ((1, 3, 8, 9), (2, 3, *size))
    image, filters = (rng.uniform(-128, 128, shape).astype(operands) for shape in shapes)
    expected = kernel_layers.forward(image, filters, (2, 0))
    definition = Winograd(expected.shape, size, (2, 0), tile, MicroKernel("any", *types))
    assert relative_error(lowered(definition, image, filters), expected) <= limit


def test_a_dilated_filter_is_one_with_zeros_between_its_taps():
    rng, spread = np.random.default_rng(0), np.zeros((2, 3, 5, 7), np.float32)
    image, filters = (rng.standard_normal(shape, np.float32) for shape in ((1, 3, 9, 17), (2, 3, 3, 3)))
    spread[:, :, ::2, ::3] = filters
    expected = kernel_layers.forward(image, spread, (2, 0))
    definition = Winograd(expected.shape, (3, 3), (2, 0), (4, 5), dilations=(2, 3))
    assert relative_error(lowered(definition, image, filters), expected) < 3e-6


@passes
@mappings
def test_cpu_kernels_agree_with_the_definition(layer, local):
    isa, (image, second) = RUNNABLE[0], random_inputs(layer)
    views = [argument.view for argument in layer.arguments]
    if layer.direction == "backward-weights":
        kernel = weights_search.kernel(layer, isa.lanes, WeightsConfig(T, T, isa.lanes, 2, local))
        second = second, views[1]
    else:
        config = LocalConfig(T, isa.lanes, 2, T, 2) if local else WinogradConfig(T, isa.lanes, 2, T)
        kernel = make_kernel(Problem(passes_search.convolution(layer, isa.lanes), CpuSpec(isa)), config)
        second = convolved_filters(layer, second)
    (found,) = kernels.run_kernel(kernel, isa, [(image, views[0]), second], views[2:])
    assert relative_error(found, defined(kernel.definition, layer)) < 3e-6


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize(("layer", "local"), [(LAYERS[0], False), (LAYERS[1], True), (LAYERS[2], False)])
def test_gpu_kernels_agree_with_the_definition(layer, local):
    kernel, views = gpu_kernel(layer, local), [argument.view for argument in layer.arguments]
    (found,) = gpu.run_kernel(kernel, list(zip(random_inputs(layer), views, strict=False)), views[2:], "cuda")
    assert relative_error(found, defined(kernel.tiles.definition, layer)) < 3e-6
