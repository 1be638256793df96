"""The candidates for a depthwise convolution. They differ little, so f only gives tuning an order."""

from collections.abc import Iterator
from itertools import product

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.integer.window import IntegerWindow
from slicewright.schedules.cpu.problem import Candidate, Problem
from slicewright.schedules.cpu.window import WindowConfig, WindowKernel

_LONGEST_RUN = 16
_WIDE, _WIDE_RUN = 5, 14
_SPARE = 3  # registers, for a pixel and the epilogue


def applies(problem: Problem) -> bool:
    conv = problem.conv
    return 1 < conv.groups == conv.source.shape[1] == conv.output.shape[1]


def kernel(problem: Problem, config: WindowConfig) -> WindowKernel:
    kind, spec = IntegerWindow if problem.conv.ranges else WindowKernel, problem.spec
    return kind(problem.conv, "depthwise", spec.isa.registers, spec.threads, config)


def default_config(problem: Problem) -> WindowConfig:
    """A wide window makes long chains of multiply-adds, which wait for each other unless there are many."""
    conv = problem.conv
    wide = conv.window.size[1] >= _WIDE and not conv.ranges and not problem.model.open
    return WindowConfig(_WIDE_RUN) if wide else WindowConfig()


def candidates(problem: Problem) -> Iterator[Candidate[WindowConfig]]:
    """One for each distinct length of a run, and for larger and smaller tasks."""
    conv, spec, usual = problem.conv, problem.spec, default_config(problem)
    (batch, channels, height, width), (rows, taps) = conv.output.shape, conv.window.size
    most = max(min(_LONGEST_RUN, spec.isa.registers - taps - _SPARE), 1)
    runs = (*range(min(most, 3), most + 1), usual.run)
    lengths = {-(-width // -(-width // min(run, most))): run for run in runs}
    for (length, run), factor in product(lengths.items(), (0.25, 1, 8)):
        config = WindowConfig(run, int(usual.work * factor))
        loads = (length - 1) * conv.window.strides[1] + 2 * taps  # each pixel and weight of a row once
        each = rows * (taps + spec.rates.load * loads / length) + costs.epilogue_slots(conv.epilogue, spec)
        slots = batch * height * width * -(-channels // conv.lanes) * (each + spec.rates.store)
        tasks = kernel(problem, config).stages()[0].tasks
        live = min(length + taps + _SPARE, spec.isa.registers)  # a loop sweeps a wider window
        yield Candidate(config, costs.in_parallel(slots, spec, (tasks, tasks)), live, spec.isa.registers)
