"""Checks and times many kernels for each of some layers on a GPU. `gpu.fit` reads what it writes."""

import argparse
import json
import multiprocessing
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import astuple
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpu.check import error_of, require_gpu
from gpu.layers import LAYERS, Layer
from slicewright.pipeline.backends.cuda.backend import CudaBackend
from slicewright.pipeline.backends.device.launches import launch_steps, launch_table
from slicewright.pipeline.bundle.device_library import open_library
from slicewright.pipeline.bundle.gpu_record import ALIGNMENT, GpuRecord
from slicewright.pipeline.ir.memory import assign_offsets
from slicewright.pipeline.ir.program import BufferView, LoweredUnit, Program, Weight
from slicewright.pipeline.ir.weights import pack_weights
from slicewright.pipeline.precision import PRECISIONS
from slicewright.pipeline.runtime.backend import open_program
from slicewright.schedules.gpu.codegen import generate
from slicewright.schedules.gpu.space import GpuConfig, GpuProblem

_REPEATS, _TURNS = 10, 3
_SAMPLED = 1.5  # kernels are drawn from those whose f is at most this times the least


def choose(problem: GpuProblem, count: int, seed: int) -> list[GpuConfig]:
    """Half as `tune` would try them, and half at random."""
    ranked = problem.ranked()
    most = _SAMPLED * problem.f(ranked[0])
    near = [config for config in ranked[count // 2 :] if problem.f(config) <= most]
    return ranked[: count // 2] + random.Random(seed).sample(near, min(len(near), count - count // 2))


def build(layer: Layer, folder: Path, count: int, seed: int) -> tuple[list[GpuConfig], GpuRecord]:
    """A program with a unit for each kernel. All read the same tensors, and write the same one."""
    backend, generator = CudaBackend([require_gpu()], lambda _: None), np.random.default_rng(seed)
    problem = layer.problem(backend.spec())
    filters = generator.standard_normal((layer.filters, layer.channels, layer.size, layer.size), np.float32)
    filters /= layer.size * layer.channels**0.5
    names = ["x", "residual"][: 1 + layer.residual]
    tensors = {name: BufferView.new(problem.inputs[name != "x"]) for name in (*names, "y")}
    configs, units = choose(problem, count, seed), []
    for config in configs:
        kernel = problem.chosen(config).kernel
        packed = Weight((config.t, config.micro_kernel), partial(kernel.pack, 1, filters))
        operands = [
            tensors["x"],
            packed,
            Weight("bias", filters[:, 0, 0, 0].copy),
            *list(tensors.values())[1:],
        ]
        sources = [generate(stage, "cuda") for stage in kernel.stages()]
        units.append(LoweredUnit(names, ["y"], launch_steps(str(config), kernel, sources, operands)))
    program = Program(names, ["y"], tensors, units)
    folder.mkdir()
    weights = pack_weights(program, folder, "weights", ALIGNMENT)
    archive, _ = backend.archive(program, launch_table(program, weights.ranges, assign_offsets))
    (folder / "archive").write_bytes(archive)
    record = GpuRecord(
        library="archive",
        archive=(0, len(archive)),
        weights=weights.file,
        supported=[True] * len(units),
        weight_bytes=weights.unit_bytes,
        memory_bytes=0,
    )
    return configs, record


def measure(layer: Layer, folder: Path, record: GpuRecord) -> list[float | None]:
    """Each kernel's microseconds, or None if its result differs from the last kernel's."""
    gpu, program, table = (
        require_gpu(),
        open_program("gpu", folder, record),
        open_library(folder, record).table,
    )
    memory, values = program.new_memory(gpu), np.random.default_rng(0).standard_normal(100_003)
    for name, tensor in table.tensors.items():
        memory.write(name, np.resize(values.astype(tensor.view.dtype), tensor.view.shape))
    results, spans = [], list(pairwise(table.starts))
    with closing(program.new_executor(gpu)) as executor:
        for unit in range(len(spans)):
            executor.run(memory, unit, unit + 1)
            results.append({"y": memory.read("y").ravel()[::11].astype(np.float32)})
    seconds = np.median([[memory.time_launches(*x, _REPEATS) for x in spans] for _ in range(_TURNS)], axis=0)
    return [
        round(time / _REPEATS * 1e6, 2)
        if error_of(found, results[-1]) <= PRECISIONS[layer.precision]
        else None
        for time, found in zip(seconds, results, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a line is added for each layer")
    parser.add_argument("--kernels", type=int, default=16, help="for each layer (default: 16)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(mp_context=context) as pool:
        folders = [Path(scratch, str(number)) for number in range(len(LAYERS))]
        built = pool.map(partial(build, count=options.kernels, seed=options.seed), LAYERS, folders)
        for layer, folder, (configs, record) in zip(LAYERS, folders, built, strict=True):
            times = measure(layer, folder, record)
            kernels = [[*astuple(config), us] for config, us in zip(configs, times, strict=True)]
            with options.output.open("a", encoding="utf-8") as file:
                print(json.dumps([astuple(layer), kernels], separators=(",", ":")), file=file)
            if None in times:
                print(f"WRONG: {times.count(None)} kernels of {layer}")


if __name__ == "__main__":
    main()
