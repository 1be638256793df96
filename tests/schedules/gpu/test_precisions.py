"""TF32 and float16: tensor cores as CUDA source on the host, and float16 storage through OpenCL."""

from dataclasses import replace

import numpy as np
import pytest
from support.cuda import build_for_host, needs_toolkit
from support.gpu import needs_opencl, run_kernel
from support.gpu_layers import conv, conv_transpose, dense, matmul, view_of

from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.codegen import generate
from slicewright.schedules.gpu.preambles import PREAMBLES
from slicewright.schedules.gpu.spec import cuda_spec, opencl_spec
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.winograd.costs import error
from slicewright.schedules.gpu.winograd.forward import WinogradKernel
from slicewright.schedules.gpu.winograd.search import candidates
from slicewright.schedules.gpu.winograd.tiles import Problem, Tiles
from slicewright.schedules.workloads import Conv, Dense, OperandTypes, Window
from slicewright.targets.micro_kernels import MICRO_KERNELS

SAME = Window((3, 3), pads=(1, 1, 1, 1))
ROUNDING = 1e-3  # of operands with 11 bits, and of the stored result
TARGETS = [(80, "tf32"), (80, "float16"), (75, "float16")]

# Warps down and across, each thread's rows and columns, the micro-kernel's steps at once, and splits.
CASES = {
    "aligned": (lambda: conv((1, 16, 9, 7), 72, SAME), (2, 2, 4, 8, 2, 1)),
    "uneven": (lambda: conv((2, 5, 6, 7), 7, Window((2, 3), (1, 2)), last=False), (1, 1, 2, 8, 1, 2)),
    "grouped": (lambda: conv((1, 24, 5, 5), 36, SAME, groups=2), (2, 1, 2, 8, 4, 1)),
    "transposed": (
        lambda: conv_transpose((1, 8, 5, 4), 8, Window((4, 4), (2, 2), pads=(1,) * 4), (10, 8)),
        (1, 1, 2, 8, 1, 1),
    ),
    "dense": (lambda: dense((3, 72), 136), (1, 2, 2, 16, 1, 3)),
    "matmul": (lambda: matmul((2, 41, 24), (2, 24, 40)), (1, 1, 8, 8, 2, 1)),
}


def spec_of(capability, precision):
    return replace(cuda_spec(capability), precision=precision, layer_error=3.1e-3)


def on_tensor_cores(layer, spec, warps_down, warps_across, rows, columns, turns, splits):
    micro = spec.micro_kernels(OperandTypes())[0]
    tiling = Tiling(8 * warps_down, 4 * warps_across, rows, columns, turns * micro.depth, splits, micro)
    return replace(layer.choose(spec).kernel, tiling=tiling)


@needs_toolkit
@pytest.mark.parametrize(("capability", "precision"), TARGETS)
def test_products_on_tensor_cores(capability, precision):
    spec, pairs = spec_of(capability, precision), []
    for make, shape in list(CASES.values())[: 1 if capability == 75 else None]:
        layer = replace(make(), dtype=spec.weight_type)
        pairs.append((layer, on_tensor_cores(layer, spec, *shape)))
    layer, kernel = pairs[0]
    tiles = Tiles(Problem(layer.workload), 6, kernel.tiling.micro_kernel.left)
    pairs.append((layer, WinogradKernel(kernel.product.input, kernel.product.result, tiles, kernel.tiling)))
    sources = [generate(stage, "cuda") for _, kernel in pairs for stage in kernel.stages()]
    build_for_host(PREAMBLES["cuda"], {source.symbol: source.text for source in sources})
    for layer, kernel in pairs:
        estimate = error(tiles, kernel.config) if isinstance(kernel, WinogradKernel) else 0
        layer.check(kernel, "cuda", ROUNDING + estimate)


@needs_toolkit
def test_copies_that_run_ahead():
    """The host does each copy as late as the waits allow, so a wrong count shows."""
    micro, pairs = {one.name: one for one in MICRO_KERNELS}, []
    for precision, layer, tiling in [
        ("float32", conv((1, 12, 7, 6), 20, SAME), Tiling(8, 4, 4, 4, 8, 2, ahead=3)),
        ("tf32", dense((19, 72), 40), Tiling(8, 4, 2, 8, 16, 1, micro["mma_tf32"], 2)),
        ("float16", matmul((2, 9, 80), (2, 80, 24)), Tiling(8, 4, 2, 8, 32, 1, micro["mma_float16"], 1)),
        ("float16", conv((1, 40, 9, 8), 72, SAME), Tiling(16, 8, 4, 8, 64, 1, micro["mma_float16"], 2)),
        ("float16", dense((70, 133), 136), Tiling(32, 4, 2, 16, 64, 1, micro["mma_float16"], 1)),
    ]:
        spec = spec_of(90, precision)
        layer = replace(layer, dtype=spec.weight_type)
        pairs.append((layer, replace(layer.choose(spec).kernel, tiling=tiling)))
    sources = [generate(stage, "cuda") for _, kernel in pairs for stage in kernel.stages()]
    build_for_host(PREAMBLES["cuda"], {source.symbol: source.text for source in sources})
    for layer, kernel in pairs:
        assert any(kernel.tiling.copied(kernel.product.size))
        layer.check(kernel, "cuda", ROUNDING if kernel.tiling.on_tensor_cores else 3e-6)


@needs_toolkit
@pytest.mark.parametrize("ahead", [0, 1])
def test_tf32_rounds_to_nearest_where_the_tensor_cores_would_cut(ahead):
    """Cutting would shrink every layer's result by the same share, which adds up over a network."""
    layer, spec = dense((16, 8), 32), spec_of(80, "tf32")
    x, w, views = (
        np.full((16, 8), 1 + 0.75 * 2**-10, np.float32),
        np.eye(8, 32, dtype=np.float32) * np.float32(1 + 0.75 * 2**-10),
        layer.views(),
    )
    kernel = choose_kernel(Dense(x.shape, (16, 32)), views[0][:2], views[1], spec).kernel
    kernel = replace(kernel, tiling=Tiling(8, 4, 2, 8, 8, 1, spec.micro_kernels(OperandTypes())[0], ahead))
    (found,) = run_kernel(kernel, [(x, views[0][0]), w], views[1], "cuda")
    assert (found[:, :8] == (1 + 2**-10) ** 2).all()


@needs_opencl
@pytest.mark.parametrize("groups", [1, 8])
def test_float16_storage_with_opencl(groups):
    layer = replace(conv((1, 8, 7, 6), 8, SAME, groups), dtype="float16")
    layer.check(layer.choose(replace(opencl_spec(), precision="float16")).kernel, tolerance=ROUNDING)


@pytest.mark.parametrize(
    ("capability", "precision", "used"),
    [(90, "float32", "float32"), (90, "tf32", "tf32"), (75, "tf32", "float32"), (75, "float16", "float16")],
)
def test_a_large_product_takes_the_tensor_cores_that_it_may(capability, precision, used):
    views = [view_of((4096, 1024))]
    chosen = choose_kernel(Dense((4096, 1024), (4096, 1024)), views, views, spec_of(capability, precision))
    assert (chosen.precision, chosen.kernel.tiling.on_tensor_cores) == (used, used != "float32")


def test_rounding_rules_out_the_large_tiles():
    problem = Problem(Conv((16, 128, 56, 56), (16, 128, 56, 56), SAME))
    usable = [option for option in candidates(problem, spec_of(90, "float16")) if option.usable]
    assert {option.t for option in usable if option.config.micro_kernel.rounds_to} == {4, 5, 6}
    assert max(option.t for option in usable) == 8
