"""Checks a network on the GPU: each unit against the CPU's kernels, whole routes against ONNX Runtime."""

from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import slicewright
from slicewright.pipeline.bundle.manifest import PLAN
from slicewright.pipeline.planning.plan import Plan, Slice
from slicewright.pipeline.precision import PRECISIONS
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.pipeline.runtime.local import local_processor
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.runtime.runner import Runner
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import resolve_targets

_REPEATS = 3  # a race between threads need not show the first time

Arrays = dict[str, np.ndarray]


def require_gpu() -> Processor:
    (gpu,) = resolve_targets("gpu")
    if not gpu.present:
        raise SlicewrightError(
            f"This needs an NVIDIA GPU, but {gpu.description}. Use --pack to prepare for one."
        )
    return gpu


def read_arrays(path: Path) -> Arrays:
    with np.load(path) as file:
        return dict(file)


def error_of(found: Arrays, expected: Arrays) -> float:
    """The largest difference over the peak; infinite for a NaN."""
    errors = [
        np.abs(found[name] - array).max() / (np.abs(array).max() or 1) for name, array in expected.items()
    ]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def check_network(folder: Path, precision: str, timing: bool) -> dict[str, Any]:
    bundle = LoadedBundle(folder / "bundle")
    (variant,) = bundle.variants
    cpu, gpu = (local_processor(processor) for processor in bundle.processors[:2])
    if not cpu.present:
        raise SlicewrightError(f"The kit is for another CPU: {cpu.description}. Pack it again with --isa.")
    files = (sorted(folder.glob(f"{side}-*.npz")) for side in ("inputs", "outputs"))
    requests = [(read_arrays(given), read_arrays(wanted)) for given, wanted in zip(*files, strict=True)]
    (inputs, expected), requests = requests[0], requests * _REPEATS
    count = len(variant.units)
    cuts = sorted({count * quarter // 4 for quarter in range(5)})
    routes = {
        "gpu": [LocalSlice(gpu, 0, count)],
        "cpu,gpu": [
            LocalSlice((gpu, cpu)[i % 2], start, end) for i, (start, end) in enumerate(pairwise(cuts))
        ],
    }
    errors = {}
    for name, route in routes.items():
        with closing(Runner(variant, route)) as runner:
            errors[name] = max(error_of(runner.run(given), wanted) for given, wanted in requests)
    Plan(slices=[Slice(processor=gpu.name, start=0, end=count)]).write(bundle.folder / PLAN)
    model = slicewright.load(bundle.folder)
    errors["one call"] = max(error_of(model.run(given), wanted) for given, wanted in requests)
    with slicewright.Engine(targets="gpu") as engine:
        registered = engine.register(bundle.folder)
        futures = [(registered.submit(given), wanted) for given, wanted in requests]
        errors["engine"] = max(error_of(future.result(), wanted) for future, wanted in futures)
    choices = variant.variant.programs["gpu"].choices
    layers = [
        {
            "name": layer.name,
            **choices[layer.name].model_dump(include={"algorithm", "t", "q", "precision"}),
            "error": error,
        }
        for unit, error in zip(variant.units, _unit_errors(variant, cpu, gpu, inputs), strict=True)
        for layer in unit.layers
    ]
    result = {"limit": PRECISIONS[precision], "errors": errors, "layers": layers}
    if timing:
        from gpu.timing import add_times

        add_times(result, folder, precision, model, variant, gpu, inputs, expected)
    worst = max(*errors.values(), *(layer["error"] for layer in layers))
    return result | {"passed": worst <= PRECISIONS[precision]}


def _unit_errors(variant: LoadedVariant, cpu: Processor, gpu: Processor, inputs: Arrays) -> list[float]:
    """Both get the CPU's inputs, so that an error shows in the unit that makes it."""
    workspace, memory = variant.new_workspace(), variant.program("gpu").new_memory(gpu)
    workspace.begin(inputs)
    errors = []
    with closing(variant.new_executor(cpu)) as on_cpu, closing(variant.new_executor(gpu)) as on_gpu:
        for number, unit in enumerate(variant.units):
            for name in unit.inputs:
                memory.write(name, workspace.read(name))
            on_gpu.run(memory, number, number + 1)
            workspace.run(cpu, on_cpu, number, number + 1)
            found = {name: memory.read(name) for name in unit.outputs}
            errors.append(error_of(found, {name: workspace.read(name) for name in unit.outputs}))
    return errors
