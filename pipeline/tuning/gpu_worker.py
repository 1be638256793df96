"""The process that runs a GPU's candidates, here or on another machine. It imports no TVM."""

from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from slicewright.pipeline.bundle.device_library import open_library
from slicewright.pipeline.bundle.gpu_record import GpuRecord
from slicewright.pipeline.runtime.backend import Memory, open_program
from slicewright.pipeline.tuning.worker import made_up
from slicewright.pipeline.verification.compare import compare
from slicewright.schedules.workloads import TensorType
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.resolve import resolve_targets
from slicewright.targets.workers.link import serve

MODULE = "slicewright.pipeline.tuning.gpu_worker"
WHOLE = ""  # in place of a layer's name
_TURNS = 7
_TURN_SECONDS = 3e-4  # launches are repeated for that long, since events resolve about a microsecond
_MOST_REPEATS = 20


def greet(target: str) -> None:
    (processor,) = resolve_targets(target)
    if not processor.present:
        raise SlicewrightError(f"{target} cannot be measured, as {processor.description}.")


def race(
    target: str,
    records: tuple[GpuRecord, GpuRecord],
    units: dict[int, tuple[dict[str, TensorType], list[str], list[str]]],
    tolerance: float,
) -> dict[str, tuple[float, float] | str]:
    """The default's and the candidate's seconds for each layer and the `WHOLE`, or what is wrong with it.

    Each of `units` has its inputs, its outputs and the layers to time. Both programs get the same inputs.
    """
    (processor,), random = resolve_targets(target), np.random.default_rng(0)
    tables = [open_library(Path(), record).table for record in records]
    programs = [open_program(processor.kind, Path(), record) for record in records]
    results: dict[str, tuple[float, float] | str] = {}
    with ExitStack() as stack:
        executors = [stack.enter_context(closing(program.new_executor(processor))) for program in programs]
        memories = [program.new_memory(processor) for program in programs]
        for unit, (inputs, outputs, layers) in units.items():
            arrays, made = {name: made_up(x.shape, x.dtype, random) for name, x in inputs.items()}, []
            for memory, executor in zip(memories, executors, strict=True):
                for name, array in arrays.items():
                    memory.write(name, array)
                executor.run(memory, unit, unit + 1)
                made.append({name: memory.read(name) for name in outputs})
            difference = compare(made[1], made[0], tolerance)
            for layer in layers:
                own = [[i for i, x in enumerate(table.launches) if x.layer == layer] for table in tables]
                results[layer] = _in_turns(memories, own) if difference.passed else f"was wrong: {difference}"
        results[WHOLE] = _in_turns(memories, [list(range(len(table.launches))) for table in tables])
    return results


def _in_turns(memories: list[Memory], launches: list[list[int]]) -> tuple[float, float]:
    def turn(repeats: int) -> list[float]:
        pairs = zip(memories, launches, strict=True)
        return [memory.time_launches(own[0], own[-1] + 1, repeats) / repeats for memory, own in pairs]

    repeats = int(np.clip(_TURN_SECONDS / max(*turn(1), 1e-9), 1, _MOST_REPEATS))
    default, candidate = np.maximum(np.median([turn(repeats) for _ in range(_TURNS)], axis=0), 1e-9).tolist()
    return default, candidate


if __name__ == "__main__":
    serve(greet, race)
