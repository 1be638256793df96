"""Picks a workload's kernel for a GPU: the first that one of `RULES` offers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from slicewright.schedules.composites import Attention
from slicewright.schedules.gpu.access import Result, in_octets, in_quads
from slicewright.schedules.gpu.attention.blocking import best_blocking, blocking_in_warps
from slicewright.schedules.gpu.attention.kernel import AttentionKernel, extents_of, sources_of
from slicewright.schedules.gpu.convolution import ConvProduct, ConvTransposeProduct
from slicewright.schedules.gpu.depthwise import WIDEST_FILTER, DepthwiseKernel
from slicewright.schedules.gpu.generic import GenericKernel
from slicewright.schedules.gpu.kernel import Kernel, UnsupportedError
from slicewright.schedules.gpu.matmul import DenseProduct, LayerProduct, MatMulProduct, ProductKernel
from slicewright.schedules.gpu.pooling import PoolKernel
from slicewright.schedules.gpu.projection import Projection
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.tiling_search import best_tiling, following_requests
from slicewright.schedules.gpu.winograd.forward import WinogradKernel
from slicewright.schedules.gpu.winograd.normalise import Normalise, scale_and_shift
from slicewright.schedules.gpu.winograd.search import LARGEST_TILE, applies, search
from slicewright.schedules.gpu.winograd.tiles import Local, Problem, Tiles
from slicewright.schedules.gpu.work import streaming_seconds
from slicewright.schedules.sizes import is_open, typical
from slicewright.schedules.workloads import (
    Conv,
    ConvTranspose,
    Dense,
    Epilogue,
    Generic,
    MatMul,
    OperandTypes,
    Pool,
    View,
    Workload,
)
from slicewright.targets.micro_kernels import element_bytes


@dataclass(frozen=True)
class Chosen:
    kernel: Kernel
    algorithm: str
    t: int | None = None
    q: int | None = None
    precision: str = "float32"  # that it rounds to, whatever its tensors' types
    tuned: bool = False


@dataclass(frozen=True)
class Request:
    """There is a view for each of the workload's operands; those of packed filters are not looked at."""

    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    spec: GpuSpec
    largest_tile: int

    def result(self, epilogue: Epilogue, channel_axis: int) -> Result:
        """Of a workload with two operands before the epilogue's."""
        return Result(self.outputs[0], channel_axis, epilogue, self.inputs[2:], 2)


def choose_kernel(
    workload: Workload,
    inputs: Sequence[View],
    outputs: Sequence[View],
    spec: GpuSpec,
    largest_tile: int = LARGEST_TILE,
) -> Chosen:
    request = Request(tuple(inputs), tuple(outputs), spec, largest_tile)
    for kind, rule in RULES:
        if isinstance(workload, kind) and (chosen := rule(workload, request)):
            return chosen
    raise UnsupportedError("no kernel suits its element types, and the device's registers and shared memory")


def _generic(generic: Generic, request: Request) -> Chosen:
    return Chosen(GenericKernel(generic, request.inputs, request.outputs, request.spec), "generic")


def _pool(pool: Pool, request: Request) -> Chosen | None:
    if pool.dtype != "float32":
        return None
    result = Result(request.outputs[0], 1, Epilogue(), (), 1)
    return Chosen(PoolKernel(pool, request.inputs[0], result, request.spec), "pool")


def _depthwise(conv: Conv, request: Request) -> Chosen | None:
    depthwise = 1 < conv.groups == conv.input[1]
    if not depthwise or conv.window.size[1] > WIDEST_FILTER or conv.types != OperandTypes():
        return None
    result = request.result(conv.epilogue, 1)
    return Chosen(DepthwiseKernel.choose(request.inputs[0], conv.window, result, request.spec), "depthwise")


def _convolution(conv: Conv, request: Request) -> Chosen | None:
    """Direct or Winograd, whichever has less f."""
    input, result, spec = request.inputs[0], request.result(conv.epilogue, 1), request.spec
    product = ConvProduct(input, conv.window, conv.groups, result, spec.weight_type)
    direct = _product("pointwise" if conv.window.size == (1, 1) else "direct", product, conv.types, spec)
    if direct is None or not applies(conv):
        return direct
    assert isinstance(direct.kernel, ProductKernel)
    best = search(Problem(conv), spec, request.largest_tile)
    if best is None or best.f >= typical(direct.kernel.tiling).seconds(typical(product.size), spec):
        return direct
    return winograd(input, result, Problem(conv), best.t, best.config)


def winograd(
    input: View,
    result: Result,
    problem: Problem,
    t: int,
    config: Tiling | Local,
    normalise: Normalise | None = None,
) -> Chosen:
    micro = config.micro_kernel
    kernel = WinogradKernel(input, result, Tiles(problem, t, micro.left), config, normalise=normalise)
    return Chosen(kernel, "winograd", t, config.q, micro.rounds_to or "float32")


def _transposed(conv: ConvTranspose, request: Request) -> Chosen | None:
    result = request.result(conv.epilogue, 1)
    product = ConvTransposeProduct(request.inputs[0], conv.window, result, request.spec.weight_type)
    return _product("transposed", product, conv.types, request.spec)


def _dense(dense: Dense, request: Request) -> Chosen | None:
    product = DenseProduct(request.inputs[0], request.result(dense.epilogue, -1), request.spec.weight_type)
    return _product("dense", product, dense.types, request.spec)


def _matmul(matmul: MatMul, request: Request) -> Chosen | None:
    product = MatMulProduct(request.inputs[0], request.inputs[1], request.result(matmul.epilogue, -1))
    return _product("matmul", product, matmul.types, request.spec)


def _product(algorithm: str, product: LayerProduct, types: OperandTypes, spec: GpuSpec) -> Chosen | None:
    tiling = best_tiling(product.size, spec, types)
    return tiled(algorithm, product, tiling) if tiling else None


def tiled(algorithm: str, product: LayerProduct, tiling: Tiling) -> Chosen:
    kernel = ProductKernel(algorithm, product, following_requests(tiling, product.size))
    return Chosen(
        kernel, algorithm, q=tiling.q, precision=tiling.micro_kernel.rounds_to or product.size.types[1]
    )


# Each rule is asked about one kind of workload, and gives a kernel or None.
RULES: tuple[tuple[type, Callable[[Any, Request], Chosen | None]], ...] = (
    (Generic, _generic),
    (Pool, _pool),
    (Conv, _depthwise),
    (Conv, _convolution),
    (ConvTranspose, _transposed),
    (Dense, _dense),
    (MatMul, _matmul),
)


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
    best = search(problem, spec, largest_tile)
    size = typical(ConvProduct(input, conv.window, 1, result, spec.weight_type).size)
    direct = best_tiling(size, spec, conv.types)
    # A separate normalisation kernel would go through the image three times.
    apart = 3 * streaming_seconds(
        spec, typical(math.prod(conv.output)), 128, 32, 16, element_bytes(output.dtype)
    )
    if best is None or (direct is not None and best.f >= direct.seconds(size, spec) + apart):
        return None
    return winograd(input, result, problem, best.t, best.config, Normalise("instance", epsilon))


def choose_projection(product: Projection, spec: GpuSpec, _: int) -> Chosen | None:
    """None if storing the input in a launch of its own has less f."""
    product = replace(product, weights=spec.weight_type)
    size, image = typical(product.size), product.image
    plain = replace(size, gathered=False, scalar=False, octets=(in_octets(image, 1), size.octets[1]))
    fused, apart = best_tiling(size, spec), best_tiling(plain, spec)
    if not (fused and apart and in_quads(image, 1)):
        return None
    making = streaming_seconds(spec, size.rows * size.depth // 4, 128, 32, 60, 8 * element_bytes(image.dtype))
    better = fused.seconds(size, spec) < making + apart.seconds(plain, spec)
    return tiled("pointwise", product, fused) if better else None


def choose_attention(
    workload: Attention,
    inputs: tuple[View, ...],
    starts: tuple[int, ...],
    output: View,
    spec: GpuSpec,
    _: int,
) -> Chosen | None:
    """None if a head's channels are open, or too many for one block."""
    extents = extents_of(workload, inputs, output)
    if is_open((extents.depth, extents.width)):
        return None
    copied = all(source.in_octets for source in sources_of(workload, inputs, starts)[:3])
    blocking = (copied and blocking_in_warps(typical(extents), spec)) or best_blocking(typical(extents), spec)
    if not blocking:
        return None
    kernel, scores = AttentionKernel(workload, inputs, starts, output, blocking), blocking.scores
    return Chosen(kernel, "attention", q=scores.q, precision=scores.micro_kernel.rounds_to or "float32")
