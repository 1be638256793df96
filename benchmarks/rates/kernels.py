"""Chooses each layer's kernels, and builds them into a library that times them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rates.layers import FITTED, HELD_OUT, Layer
from rates.timing import Trial
from slicewright.schedules.cpu.choose import RULES, Config, ConvKernel, default_config, make_kernel
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.kernel import OVERREAD
from slicewright.schedules.cpu.objects import CompiledStage, compile_kernels
from slicewright.schedules.cpu.padding import CHANNELS_LAST
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.tuning.space import Space
from slicewright.schedules.workloads import Epilogue, Operation, TensorType, View, Window
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.processor import Processor
from slicewright.targets.rates import Rates
from slicewright.targets.toolchain import run_c_compiler

_SAMPLES = 18  # kernels of a fitted layer
_WORST = 2.0  # the greatest f among them, over the least
_WIDEST = 4  # vectors in a register tile. Mostly tuning goes further, and those kernels would skew the fit
_RIVALS = 3  # kernels of a held-out layer, for each set of rates


def problem_of(layer: Layer, spec: CpuSpec) -> Problem:
    side = -(-layer.side // layer.stride)
    source, output = (
        TensorType((1, layer.channels, *[layer.side] * 2)),
        TensorType((1, layer.filters, side, side)),
    )
    pad = layer.size // 2
    window = Window((layer.size, layer.size), (layer.stride, layer.stride), pads=(pad, pad, pad, pad))
    epilogue = Epilogue(
        ("channel",), (Operation("Add", (0, 1), (output,)), Operation("Relu", (2,), (output,)))
    )
    views = View.dense(source, CHANNELS_LAST), View.dense(output, CHANNELS_LAST)
    return Problem(Convolution(*views, spec.isa.lanes, window, epilogue=epilogue), spec, cached=layer.cached)


def fitted_trials(processor: Processor, folder: Path) -> list[Trial]:
    """The layers take turns between one core and all."""
    trials, core_sets = [], _core_sets(processor)
    for number, layer in enumerate(FITTED):
        spec, cores = core_sets[number % len(core_sets)]
        problem = problem_of(layer, spec)
        configs = [default_config(problem), *_sample(problem, np.random.default_rng(number))]
        trials.append(_build("fitted", layer, problem, cores, configs, 1, folder / f"{number}.so"))
    return trials


def held_out_trials(processor: Processor, rates: Sequence[Rates], folder: Path) -> list[Trial]:
    """Each layer on one core and on all, with the pick of each set of `rates` and its closest rivals."""
    trials: list[Trial] = []
    for spec, cores in _core_sets(processor):
        for group, layer in ((group, layer) for group, layers in HELD_OUT.items() for layer in layers):
            leaders = [_leaders(problem_of(layer, replace(spec, rates=one))) for one in rates]
            configs = [*(found[0] for found in leaders), *(one for found in leaders for one in found[1:])]
            path = folder / f"{len(trials)}.so"
            trials.append(_build(group, layer, problem_of(layer, spec), cores, configs, len(rates), path))
    return trials


def _core_sets(processor: Processor) -> list[tuple[CpuSpec, tuple[int, ...]]]:
    assert processor.cpu
    counts = sorted({1, processor.cpu.threads})
    return [(replace(processor.cpu, threads=count), processor.cores[:count]) for count in counts]


def _sample(problem: Problem, generator: np.random.Generator) -> list[Config]:
    """Equally many of each kind of kernel. Low f is likelier, since f must above all rank those well."""
    candidates, kinds, chosen = Space(problem).candidates, dict[tuple[object, ...], list[Config]](), []
    for config in (one.config for one in candidates if one.f <= _WORST * candidates[0].f):
        variant = (bool(getattr(config, name, False)) for name in ("paired", "chunk", "by_points"))
        if config.q <= _WIDEST * problem.conv.lanes:
            kinds.setdefault((type(config), *variant), []).append(config)
    for configs in kinds.values():
        odds = 1 / np.arange(3, len(configs) + 3)
        count = min(len(configs), _SAMPLES // len(kinds))
        chosen += [
            configs[i] for i in generator.choice(len(configs), count, replace=False, p=odds / odds.sum())
        ]
    return chosen


def _leaders(problem: Problem) -> list[Config]:
    """f's pick, then the next best that differ from it and each other in t, q or pairing."""
    offers = [
        (rule.weight * one.f, one.config) for rule in RULES for one in rule.candidates(problem) if one.usable
    ]
    best: dict[tuple[int, ...], Config] = {}
    for _, config in sorted(offers, key=lambda offer: offer[0]):
        best.setdefault((getattr(config, "t", 0), config.q, getattr(config, "paired", 0)), config)
    return list(best.values())[:_RIVALS]


def _build(
    group: str,
    layer: Layer,
    problem: Problem,
    cores: tuple[int, ...],
    listed: list[Config],
    picks: int,
    path: Path,
) -> Trial:
    """The first `picks` of the `listed` configs are picks of f."""
    configs, conv = list(dict.fromkeys(listed)), problem.conv
    kernels = [make_kernel(problem, config) for config in configs]
    compiled = compile_kernels(kernels, problem.spec.isa)
    stages = [stage for kernel in kernels for stage in compiled[kernel]]
    scratch = -(-(max(stage.scratch for stage in stages) + OVERREAD) // 4096) * 4096
    functions = (_function(number, compiled[kernel], cores, scratch) for number, kernel in enumerate(kernels))
    source = path.with_suffix(".c")
    source.write_text(
        "#define _GNU_SOURCE\n#include <omp.h>\n#include <sched.h>\n" + "".join(functions), "ascii"
    )
    objects = [str(stage.path) for stage in stages]
    run_c_compiler(
        ["-O1", "-fopenmp", "-fPIC", "-shared", "-o", path.name, source.name, *objects], path.parent
    )
    buffers = conv.source.nbytes, TensorType((layer.filters,)).nbytes, conv.output.nbytes
    return Trial(
        group=group,
        layer=layer,
        spec=problem.spec,
        cores=cores,
        configs=[vars(config) for config in configs],
        picks=[configs.index(config) for config in listed[:picks]],
        filter_bytes=[_filter_bytes(kernel) for kernel in kernels],
        buffer_bytes=[
            *(nbytes + OVERREAD for nbytes in (*buffers, max(kernel.temporary for kernel in kernels))),
            scratch * len(cores),
        ],
        library=path.name,
    )


def _filter_bytes(kernel: ConvKernel) -> int:
    """As they are packed."""
    conv = kernel.conv
    shape = conv.output.shape[1], conv.group_channels, *conv.window.size
    if isinstance(kernel, WinogradConv):
        columns = conv.padded_filters + kernel.config.paired
        return TensorType((kernel.total_depth, columns)).nbytes + OVERREAD
    return kernel.pack(1, np.zeros(shape, np.float32)).nbytes + OVERREAD


def _function(number: int, stages: Sequence[CompiledStage], cores: Sequence[int], scratch: int) -> str:
    """Returns its seconds. As under the driver, pinned threads that are awake each take a range of tasks."""
    loops = "".join(
        f"""
        int {stage.symbol}(char *, char *, char *, char *, char *, char *, long);
        #pragma omp for schedule(static)
        for (long task = 0; task < {stage.tasks}; task++)
            {stage.symbol}(image, filters, bias, output, temporary, scratch + {scratch} * thread, task);"""
        for stage in stages
    )
    return f"""
double run{number}(char *image, char *filters, char *bias, char *output, char *temporary, char *scratch) {{
    double seconds = 0;
    #pragma omp parallel num_threads({len(cores)})
    {{
        long thread = omp_get_thread_num(), cores[] = {{{", ".join(map(str, cores))}}};
        cpu_set_t own;
        CPU_ZERO(&own);
        CPU_SET(cores[thread], &own);
        sched_setaffinity(0, sizeof own, &own);
        #pragma omp barrier
        double start = omp_get_wtime();{loops}
        if (thread == 0) seconds = omp_get_wtime() - start;
    }}
    return seconds;
}}
"""
