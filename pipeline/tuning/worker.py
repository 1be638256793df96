"""The process that runs candidates, here or on a board. It imports no TVM, and may die of any of them."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from slicewright.pipeline.bundle.cpu_record import CpuRecord
from slicewright.pipeline.runtime import pages
from slicewright.pipeline.runtime.backend import Executor, Memory, open_program
from slicewright.pipeline.runtime.npz import read_npz
from slicewright.pipeline.verification.compare import compare
from slicewright.targets.cpu import INSTRUCTION_SETS, runs_here
from slicewright.targets.devices import allowed_cores
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.names import format_cores
from slicewright.targets.processor import Processor
from slicewright.targets.workers.link import serve

MODULE = "slicewright.pipeline.tuning.worker"
HANG_SIGNALS = (signal.SIGPROF, signal.SIGALRM)
LEAST_TURNS = 5  # of a race
_LARGEST_SWEEP = 512 << 20
_TURN_SECONDS = 0.03


class Stretch(BaseModel):
    """Consecutive units that the CPU runs, and the tensors that they read from outside."""

    start: int
    end: int
    inputs: list[str]


def greet(instruction_set: str, cores: tuple[int, ...]) -> None:
    if not runs_here(INSTRUCTION_SETS[instruction_set]):
        raise SlicewrightError(f"the CPU has no {instruction_set}. Correct `isa` in the platform file.")
    if missing := set(cores).difference(allowed_cores()):
        raise SlicewrightError(f"core {format_cores(missing)} is not among {format_cores(allowed_cores())}.")


def check(
    record: CpuRecord,
    unit: int,
    inputs: Path,
    expected: Path,
    cores: tuple[int, ...],
    limit: float,
    default_weights: str = "",
) -> str | None:
    """What is wrong with the unit's results, if anything.

    Integer kernels come with `default_weights`, and are held to unit 0: they all round alike, but at a tie
    ONNX Runtime may not.
    """

    def run(record: CpuRecord, unit: int) -> dict[str, np.ndarray]:
        with _opened(record, cores) as (memory, executor):
            for name, array in _tensors(expected).items():
                memory.write(name, np.full_like(array, np.nan if array.dtype.kind == "f" else 1))
            for name, array in _tensors(inputs).items():
                memory.write(name, array)
            with _watchdog(limit, cores):
                executor.run(memory, unit, unit + 1)
            return {name: memory.read(name) for name in _tensors(expected)}

    default = record.model_copy(update={"weights": default_weights})
    try:
        difference = compare(run(record, unit), run(default, 0) if default_weights else _tensors(expected))
    except IndexError as error:
        return str(error)
    return None if difference.passed else str(difference)


def time_units(
    record: CpuRecord,
    weights: dict[int, Path],
    inputs: Path,
    cores: tuple[int, ...],
    laps: int,
    cache_bytes: int,
    limit: float,
) -> list[list[float]]:
    """Seconds by lap and unit, for the units in `weights`, which take turns on the same tensors.

    As in a network, the tensors are warm. Weights come from beyond a cache of `cache_bytes`: the laps go
    round as many copies of them as that takes.
    """
    total, sweep = sum(path.stat().st_size for path in weights.values()), min(2 * cache_bytes, _LARGEST_SWEEP)
    count = min(laps + 1, 1 + sweep // total)
    copies = {unit: _copies(path, count) for unit, path in weights.items()}
    seconds = np.zeros((laps + 1, len(record.supported)))
    with _opened(record, cores) as (memory, executor):
        _ballast(sweep)[::8] += 1
        for name, array in _tensors(inputs).items():
            memory.write(name, array)
        for lap, row in enumerate(seconds):
            for unit in np.random.default_rng(lap).permutation(list(weights)).tolist():
                memory.use_weights(copies[unit][lap % count])
                with _watchdog(limit, cores):
                    executor.run(memory, unit, unit + 1, None, row)
    return seconds[1:, list(weights)].tolist()


def time_models(
    records: list[CpuRecord], stretches: list[Stretch], cores: tuple[int, ...], seconds: float, limit: float
) -> list[list[list[float]]]:
    """Seconds by turn, model and unit. A turn's first run only brings the model's weights into the caches."""
    random, types = np.random.default_rng(0), {name: t.view for name, t in records[0].tensors.items()}
    inputs = {
        name: made_up(types[name].shape, types[name].dtype, random) for s in stretches for name in s.inputs
    }

    def run(memory: Memory, executor: Executor) -> np.ndarray:
        times = np.zeros(len(records[0].supported))
        for stretch in stretches:
            for name in stretch.inputs:
                memory.write(name, inputs[name])
            with _watchdog(limit, cores):
                executor.run(memory, stretch.start, stretch.end, None, times)
        return times

    def turn(memory: Memory, executor: Executor) -> list[float]:
        runs = int(np.clip(_TURN_SECONDS / max(run(memory, executor).sum(), 1e-6), 1, 20))
        return np.min([run(memory, executor) for _ in range(runs)], axis=0).tolist()

    turns: list[list[list[float]]] = []
    ends = time.monotonic() + seconds
    with ExitStack() as stack:
        models = [stack.enter_context(_opened(record, cores)) for record in records]
        try:
            while len(turns) < (LEAST_TURNS if len(records) > 1 else 2) or time.monotonic() < ends:
                turns.append([turn(*model) for model in models])
        except IndexError as error:
            raise SlicewrightError(f"the model refuses the inputs made up for timing it. {error}") from None
    return turns


def made_up(shape: tuple[int, ...], dtype: str, random: np.random.Generator) -> np.ndarray:
    """Zero is the index that is likeliest to be valid."""
    if dtype in ("int8", "uint8"):  # as after a Relu
        return np.asarray(np.iinfo(dtype).min + (50 * random.standard_normal(shape)).clip(0, 255)).astype(
            dtype
        )
    values = random.standard_normal(shape, np.float32) if np.dtype(dtype).kind == "f" else np.zeros(shape)
    return np.asarray(values).astype(dtype)


@contextmanager
def _opened(record: CpuRecord, cores: tuple[int, ...]) -> Iterator[tuple[Memory, Executor]]:
    program, processor = open_program("cpu", Path(), record), Processor("cpu", "cpu", cores=cores)
    with closing(program.new_executor(processor)) as executor:
        yield program.new_memory(processor), executor


@contextmanager
def _watchdog(limit: float, cores: tuple[int, ...]) -> Iterator[None]:
    """Ends the process after `limit` seconds on each core, which a busy machine does not bring nearer."""
    signal.setitimer(signal.ITIMER_PROF, limit * len(cores))
    signal.setitimer(signal.ITIMER_REAL, 20 * limit)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)


def _tensors(path: Path) -> dict[str, np.ndarray]:
    arrays = read_npz(path)
    return {name: arrays[f"arr_{number}"] for number, name in enumerate(arrays["names"].tolist())}


def _copies(path: Path, count: int) -> np.ndarray:
    content = np.fromfile(path, np.uint8)
    copies = pages.allocate(count * content.size).reshape(count, -1)
    copies[:] = content
    return copies


@cache
def _ballast(nbytes: int) -> np.ndarray:
    return pages.allocate(nbytes).view(np.int64)


if __name__ == "__main__":
    serve(greet, check, time_units, time_models)
