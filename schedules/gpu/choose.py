"""Picks a workload's kernel for a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass

from slicewright.schedules.gpu import winograd_search
from slicewright.schedules.gpu.access import Result
from slicewright.schedules.gpu.convolution import ConvProduct, ConvTransposeProduct
from slicewright.schedules.gpu.depthwise import WIDEST_FILTER, DepthwiseKernel
from slicewright.schedules.gpu.generic import GenericKernel
from slicewright.schedules.gpu.kernel import Kernel, UnsupportedError
from slicewright.schedules.gpu.matmul import DenseProduct, LayerProduct, MatMulProduct, ProductKernel
from slicewright.schedules.gpu.pooling import PoolKernel
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.tiling import best_tiling
from slicewright.schedules.gpu.winograd import WinogradKernel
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
    largest_tile: int = winograd_search.LARGEST_TILE,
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
    best = winograd_search.search(conv, spec, largest_tile) if winograd_search.applies(conv) else None
    if best is None or best.f >= direct.kernel.tiling.seconds(product.size, spec):
        return direct
    kernel = WinogradKernel(input, result, winograd_search.Tiles(conv, best.t), best.tiling)
    return Chosen(kernel, "winograd", best.t, best.q)
