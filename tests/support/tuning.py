"""Small problems and models to tune, and a made-up machine on which f is partly wrong."""

import math
import os
import subprocess
import zlib
from dataclasses import replace

import onnx
from support.convolutions import convolution
from support.models import make_model, node, normal

from slicewright.pipeline.tuning.trials import UnitTrials
from slicewright.schedules.cpu.objects import CompiledStage
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.tuning.records import Record
from slicewright.schedules.workloads import Window
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec

CORE = min(os.sched_getaffinity(0))
FAULTS = {
    "crashes": "__builtin_trap();",
    "hangs": 'for (;;) __asm__ volatile("");',
    "idles": "return 0;",
    "crashes_later": "static int runs; if (runs++) __builtin_trap(); return 0;",
}
INPUTS = {"x": normal(1, 16, 10, 10)}


def problem(size=1, channels=32, filters=32, extent=14, threads=1, isa="avx2"):
    window = Window((size, size), pads=(size // 2,) * 4)
    conv = convolution(INSTRUCTION_SETS[isa], (1, channels, extent, extent), filters, window)
    return Problem(conv, CpuSpec(INSTRUCTION_SETS[isa], threads))


def made_up_time(space, config):
    """f, but the best unrolling is 4, and each q is off by its own factor."""
    bias = 1 + zlib.crc32(bytes([config.q % 251])) % 5 / 25
    return space.candidates[space.number(config)].f * bias * (1.25 - 0.125 * math.log2(config.unroll))


def small_model(folder, batch=1):
    """A 3x3 convolution that pools, and a pointwise one."""
    nodes = [
        node("Conv", "x w0 b0", "a0", name="wide", pads=[1] * 4),
        node("Relu", "a0", "a"),
        node("MaxPool", "a", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p w1", "y", name="[bold]point"),
    ]
    weights = {"w0": normal(16, 16, 3, 3), "b0": normal(16), "w1": normal(24, 16, 1, 1)}
    onnx.save(make_model(nodes, INPUTS, weights, shapes={"x": [batch, 16, 10, 10]}), folder / "small.onnx")
    return folder / "small.onnx"


def stored(cache, kind):
    lines = [line for path in cache.glob("tuning/*.jsonl") for line in path.read_bytes().splitlines()]
    return [record for record in map(Record.parse, lines) if record.kind == kind]


def spoil_candidates(monkeypatch, folder, *faults):
    """The first candidates get the code of these `FAULTS`. Any other name fails to compile."""
    (folder / "faults.c").write_text("".join(f"int {name}() {{ {body} }}" for name, body in FAULTS.items()))
    subprocess.run(["cc", "-fPIC", "-c", "faults.c"], cwd=folder, check=True)
    left, build = list(faults), UnitTrials._build

    def spoiled(trials, config, into):
        built = build(trials, config, into)
        if not config or not left:
            return built
        if (fault := left.pop(0)) not in FAULTS:
            raise ValueError(fault)
        (steps,) = built.steps
        step = replace(steps[0], stage=CompiledStage(fault, folder / "faults.o", 1, 0))
        return replace(built, steps=[[*steps, step] if fault == "crashes_later" else [step]])

    monkeypatch.setattr(UnitTrials, "_build", spoiled)
