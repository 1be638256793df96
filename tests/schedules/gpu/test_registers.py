"""Holds g(t, q) against ptxas."""

import re
from dataclasses import replace

import pytest
from support.cuda import needs_toolkit
from support.gpu_layers import residual_epilogue, view_of

from slicewright.pipeline.runtime.cuda.compiler import compile_kernels
from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.codegen import generate
from slicewright.schedules.gpu.preambles import PREAMBLES
from slicewright.schedules.gpu.spec import cuda_spec
from slicewright.schedules.gpu.winograd.costs import registers
from slicewright.schedules.gpu.winograd.forward import WinogradKernel
from slicewright.schedules.gpu.winograd.passes import kernel_for, problem_of
from slicewright.schedules.gpu.winograd.search import candidates
from slicewright.schedules.gpu.winograd.tiles import Problem, Tiles
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.workloads import Conv, Dense, Window

pytestmark = needs_toolkit

# Channels in and out, the input's side, the filter's, and the stride.
RESNET = [
    (3, 64, 224, 7, 2),
    *((64 << i, 64 << i, 56 >> i, 3, 1) for i in range(4)),
    *((64 << i, 128 << i, 56 >> i, 3, 2) for i in range(3)),
    (64, 256, 56, 1, 1),
    (512, 1024, 28, 1, 2),
    (2048, 512, 7, 1, 1),
]
VGG = [
    (3, 64, 224, 3, 1),
    *((64 << i, 64 << i, 224 >> i, 3, 1) for i in range(4)),
    *((64 << i, 128 << i, 112 >> i, 3, 1) for i in range(3)),
    (512, 512, 14, 3, 1),
]


def convolution(channels, filters, side, size, stride, batch=1):
    output = (batch, filters, side // stride, side // stride)
    window = Window((size, size), (stride, stride), pads=(size // 2,) * 4)
    return Conv((batch, channels, side, side), output, window, 1, residual_epilogue(output))


def choose(workload, spec):
    output = view_of(workload.output, dtype=spec.weight_type)
    inputs = [view_of(workload.input, workload.input[1] > 3, spec.weight_type), *[output] * 4]
    return choose_kernel(workload, inputs, [output], spec).kernel


def sources_of(kernel):
    return [generate(stage, "cuda") for stage in kernel.stages()]


def ptxas_report(sources, capability):
    """Registers, and bytes of spills and stack, by symbol. One run of nvcc takes them all."""
    text = "".join({source.symbol: source.text for source in sources}.values())
    report = compile_kernels(PREAMBLES["cuda"], [text], f"sm_{capability}")[0].report.decode()
    pattern = (
        r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores.*\n.*Used (\d+) registers"
    )
    return {
        name: (int(used), int(stack) + int(spilt)) for name, stack, spilt, used in re.findall(pattern, report)
    }


@pytest.fixture(scope="module", params=[90, *(pytest.param(x, marks=pytest.mark.slow) for x in (75, 87))])
def compiled(request):
    """For one capability, each layer's kernel with ptxas's figures for its launches."""
    workloads = [convolution(*layer) for layer in (*RESNET, *VGG)]
    workloads += [Dense((1, c), (1, k), residual_epilogue((1, k))) for c, k in ((2048, 1000), (25088, 4096))]
    kernels = [choose(workload, cuda_spec(request.param)) for workload in workloads]
    layers = [(kernel, sources_of(kernel)) for kernel in kernels]
    report = ptxas_report([source for _, own in layers for source in own], request.param)
    return [(kernel, [report[source.symbol] for source in own]) for kernel, own in layers]


def test_the_chosen_kernels_spill_nothing(compiled):
    assert [kernel for kernel, figures in compiled if any(spilt for _, spilt in figures)] == []


def test_g_is_within_a_quarter_of_what_ptxas_uses(compiled):
    winograd = [entry for entry in compiled if isinstance(entry[0], WinogradKernel)]
    assert len(winograd) >= 8
    for kernel, figures in winograd:
        g = registers(kernel.tiles, kernel.config)
        assert max(used for used, _ in figures) == pytest.approx(g, rel=0.25)


@pytest.mark.parametrize(("capability", "precision"), [(75, "float16"), (80, "tf32"), (90, "float16")])
def test_g_counts_the_fragments_of_tensor_cores(capability, precision):
    spec = replace(cuda_spec(capability), precision=precision, layer_error=3.1e-3)
    layers = [(*RESNET[2], 16), (*RESNET[6], 16), (*RESNET[9], 16), (*RESNET[4], 1)]
    kernels = [choose(convolution(*layer), spec) for layer in layers]
    sources = [sources_of(kernel) for kernel in kernels]
    report = ptxas_report([source for own in sources for source in own], capability)
    assert not [symbol for symbol, (_, spilt) in report.items() if spilt]
    for kernel, own in zip(kernels, sources, strict=True):
        if isinstance(kernel, WinogradKernel):
            tiling, g = kernel.config, registers(kernel.tiles, kernel.config)
        else:
            tiling, g = kernel.tiling, kernel.tiling.registers(kernel.product.size)
        assert tiling.on_tensor_cores
        assert max(report[source.symbol][0] for source in own) == pytest.approx(g, rel=0.25), tiling


def test_float32_source_suits_a_gpu_older_than_it_was_chosen_for():
    kernel = choose(convolution(*RESNET[9], 16), cuda_spec(90))
    sources = sources_of(kernel)
    assert kernel.tiling.ahead
    assert max(source.shared for source in sources) <= 48 << 10
    assert set(ptxas_report(sources, 75)) == {source.symbol for source in sources}


def test_a_candidate_well_over_capacity_spills():
    conv, spec = convolution(256, 256, 56, 3, 1), cuda_spec(90)
    broadcast = [option for option in candidates(Problem(conv), spec) if option.mapping == "broadcast"]
    worst = max(broadcast, key=lambda option: option.g / option.capacity)
    assert worst.g > 1.5 * worst.capacity
    kernel = replace(choose(conv, spec), tiles=Tiles(Problem(conv), worst.t), config=worst.config)
    assert any(spilt for _, spilt in ptxas_report(sources_of(kernel), 90).values())


@pytest.mark.slow
def test_g_holds_for_each_training_pass_in_both_mappings():
    chosen = []
    for size, options in [
        (3, {"direction": "backward-weights"}),
        (5, {"direction": "backward-weights", "layout": "nhwc"}),
        (5, {"direction": "backward-data"}),
        (3, {"normalise": "batch"}),
    ]:
        layer = KernelLayer((16, 128, 28, 28), (128, 128, size, size), (size // 2, size // 2), **options)
        usable = [option for option in candidates(problem_of(layer), cuda_spec(87)) if option.usable]
        for mapping in ("broadcast", "channel-local"):
            best = min((option for option in usable if option.mapping == mapping), key=lambda o: o.f)
            chosen.append((best, sources_of(kernel_for(layer, best))))
    report = ptxas_report([source for _, sources in chosen for source in sources], 87)
    assert not [symbol for symbol, (_, spilt) in report.items() if spilt]
    for best, sources in chosen:
        assert max(report[source.symbol][0] for source in sources) == pytest.approx(best.g, rel=0.25), best
