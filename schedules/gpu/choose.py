"""Picks a workload's kernel for a GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from slicewright.schedules.gpu.access import Result
from slicewright.schedules.gpu.convolution import ConvProduct, ConvTransposeProduct
from slicewright.schedules.gpu.depthwise import WIDEST_FILTER, DepthwiseKernel
from slicewright.schedules.gpu.generic import GenericKernel
from slicewright.schedules.gpu.kernel import Kernel, UnsupportedError
from slicewright.schedules.gpu.matmul import DenseProduct, LayerProduct, MatMulProduct, ProductKernel
from slicewright.schedules.gpu.pooling import PoolKernel
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.tiling import best_tiling, streaming_seconds
from slicewright.schedules.gpu.winograd.forward import WinogradKernel
from slicewright.schedules.gpu.winograd.normalise import Normalise, scale_and_shift
from slicewright.schedules.gpu.winograd.search import LARGEST_TILE, applies, search
from slicewright.schedules.gpu.winograd.tiles import Problem, Tiles
from slicewright.schedules.workloads import (
    Conv,
    ConvTranspose,
    Dense,
    Epilogue,
    Generic,
    MatMul,
    Pool,
    View,
    Workload,
)


@dataclass(frozen=True)
class Chosen:
    kernel: Kernel
    algorithm: str
    t: int | None = None
    q: int | None = None


def choose_kernel(
    workload: Workload,
    inputs: Sequence[View],
    outputs: Sequence[View],
    spec: GpuSpec,
    largest_tile: int = LARGEST_TILE,
) -> Chosen:
    """There is a view for each of the workload's operands; those of packed filters are not looked at."""
    if isinstance(workload, Generic):
        return Chosen(GenericKernel(workload, tuple(inputs), tuple(outputs), spec), "generic")
    if isinstance(workload, Pool):
        return Chosen(PoolKernel(workload, inputs[0], Result(outputs[0], 1, Epilogue(), (), 1), spec), "pool")
    axis = 1 if isinstance(workload, Conv | ConvTranspose) else -1
    result = Result(outputs[0], axis, workload.epilogue, tuple(inputs[2:]), 2)
    match workload:
        case Conv():
            return _convolution(workload, inputs[0], result, spec, largest_tile)
        case ConvTranspose():
            return _product("transposed", ConvTransposeProduct(inputs[0], workload.window, result), spec)
        case Dense():
            return _product("dense", DenseProduct(inputs[0], result), spec)
        case MatMul():
            return _product("matmul", MatMulProduct(inputs[0], inputs[1], result), spec)
    raise UnsupportedError(f"no GPU kernel for {type(workload).__name__}")


def _product(algorithm: str, product: LayerProduct, spec: GpuSpec) -> Chosen:
    tiling = best_tiling(product.size, spec)
    if tiling is None:
        raise UnsupportedError("no tiling fits the device's registers and shared memory")
    return Chosen(ProductKernel(algorithm, product, tiling), algorithm, q=tiling.q)


def _convolution(conv: Conv, input: View, result: Result, spec: GpuSpec, largest_tile: int) -> Chosen:
    if 1 < conv.groups == conv.input[1] and conv.window.size[1] <= WIDEST_FILTER:
        return Chosen(DepthwiseKernel.choose(input, conv.window, result, spec), "depthwise")
    product = ConvProduct(input, conv.window, conv.groups, result)
    direct = _product("pointwise" if conv.window.size == (1, 1) else "direct", product, spec)
    assert isinstance(direct.kernel, ProductKernel)
    best = search(Problem(conv), spec, largest_tile) if applies(conv) else None
    if best is None or best.f >= direct.kernel.tiling.seconds(product.size, spec):
        return direct
    kernel = WinogradKernel(input, result, Tiles(Problem(conv), best.t), best.config)
    return Chosen(kernel, "winograd", best.t, best.q)


def choose_normalised(
    conv: Conv, epsilon: float, input: View, output: View, spec: GpuSpec, largest_tile: int
) -> Chosen | None:
    """One kernel for `conv` and an instance normalisation, or None if the two are better apart.

    Its operands are the input, the filters, the scale and the shift. `conv`'s epilogue is left out.
    """
    if not applies(conv):
        return None
    problem = Problem(replace(conv, epilogue=scale_and_shift(conv.output)), normalised=True)
    channels = View(conv.output[1:2], (1,))
    result = Result(output, 1, problem.conv.epilogue, (channels, channels), 2)
    best, size = search(problem, spec, largest_tile), ConvProduct(input, conv.window, 1, result).size
    direct = best_tiling(size, spec)
    # A normalisation of its own goes through the image three times.
    apart = 3 * streaming_seconds(spec, math.prod(conv.output), 128, 32, 16, 4)
    if best is None or (direct is not None and best.f >= direct.seconds(size, spec) + apart):
        return None
    normalise = Normalise("instance", epsilon)
    kernel = WinogradKernel(input, result, Tiles(problem, best.t), best.config, normalise=normalise)
    return Chosen(kernel, "winograd", best.t, best.q)
