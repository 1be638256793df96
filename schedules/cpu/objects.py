"""Compiles kernels to object files, which the cache keeps."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import tvm
from tvm import tirx

from slicewright.schedules.cpu.codegen import generate
from slicewright.schedules.cpu.kernel import Kernel
from slicewright.targets.cache import cache_folder
from slicewright.targets.cpu import InstructionSet


@dataclass(frozen=True)
class CompiledStage:
    symbol: str
    path: Path
    tasks: int
    scratch: int


def compile_kernels(
    kernels: Iterable[Kernel], isa: InstructionSet, progress: Callable[[str], None] = lambda _: None
) -> dict[Kernel, list[CompiledStage]]:
    """Each kernel's stages. Python writes the next loop nest while LLVM compiles the last."""
    folder, compiled, jobs = cache_folder("kernels"), dict[Kernel, list[CompiledStage]](), []
    distinct = dict.fromkeys(kernels)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for count, kernel in enumerate(distinct):
            key = hashlib.sha256(f"{_generator()} {isa} {kernel!r}".encode()).hexdigest()[:24]
            compiled[kernel] = []
            for number, stage in enumerate(kernel.stages()):
                symbol = f"kernel_{key}_{number}"
                compiled[kernel].append(
                    CompiledStage(symbol, folder / f"{symbol}.o", stage.tasks, stage.scratch)
                )
                if not compiled[kernel][-1].path.exists():
                    jobs.append(pool.submit(_compile, stage.define(), compiled[kernel][-1], isa))
            if jobs and count % 10 == 9:
                progress(f"Generating kernel {count + 1} of {len(distinct)}")
        for job in jobs:
            job.result()
    return compiled


def _compile(function: tirx.PrimFunc, stage: CompiledStage, isa: InstructionSet) -> None:
    """The file appears whole or not at all, so compiles that are killed or run at once do no harm."""
    with tempfile.TemporaryDirectory(dir=stage.path.parent) as scratch, _in_memory() as name:
        generate(function, stage.symbol, isa).write_to_file(name, "o")
        partial = Path(scratch, stage.path.name)
        with partial.open("wb") as file:
            file.write(Path(name).read_bytes())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(stage.path)


@contextmanager
def _in_memory() -> Iterator[str]:
    """A file for LLVM, which aborts the process if a disk is full."""
    with os.fdopen(os.memfd_create("kernel"), "rb") as file:
        yield f"/proc/self/fd/{file.fileno()}"


@cache
def _generator() -> str:
    """Changes with anything that can change a kernel's code."""
    digest = hashlib.sha256(tvm.__version__.encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        if not {"gpu", "tuning"} & set(path.parts[-2:]) and not path.stem.endswith(
            ("search", "costs", "choose")
        ):
            digest.update(path.read_bytes())
    return digest.hexdigest()
