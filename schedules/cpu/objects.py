"""Compiles kernels to object files, which the cache keeps."""

import hashlib
import os
import resource
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import tvm
from tvm import tirx

from slicewright.schedules.cpu.codegen import generate
from slicewright.schedules.cpu.kernel import Kernel
from slicewright.targets.cache import cache_folder, read_entry, write_entry
from slicewright.targets.cpu import InstructionSet
from slicewright.targets.errors import SlicewrightError

_LARGEST_OBJECT = 256 << 20
_OBJECT_HEADERS = 4096


@dataclass(frozen=True)
class CompiledStage:
    symbol: str
    path: Path
    tasks: int
    scratch: int
    rounds: int = 1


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
                    CompiledStage(symbol, folder / f"{symbol}.o", stage.tasks, stage.scratch, stage.rounds)
                )
                if read_entry(compiled[kernel][-1].path) is None:
                    jobs.append(pool.submit(_compile, stage.define(), compiled[kernel][-1], isa))
            if jobs and count % 10 == 9:
                progress(f"Generating kernel {count + 1} of {len(distinct)}")
        for job in jobs:
            job.result()
    return compiled


def _compile(function: tirx.PrimFunc, stage: CompiledStage, isa: InstructionSet) -> None:
    write_entry(stage.path, _object_code(generate(function, stage.symbol, isa)))


def _object_code(module: tvm.runtime.Module) -> bytes:
    """LLVM ends the process if a write fails, so it is given a file in memory, and only one that will fit."""
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Code is shorter than its assembly text, which takes time to make and so is asked for last.
    if 0 <= limit < _LARGEST_OBJECT and limit < len(module.inspect_source("asm")) + _OBJECT_HEADERS:
        raise SlicewrightError(
            f"Files are limited to {limit} bytes, which is no room for generated code. Raise `ulimit -f`."
        )
    with os.fdopen(os.memfd_create("kernel"), "rb") as file:
        module.write_to_file(f"/proc/self/fd/{file.fileno()}", "o")
        return file.read()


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
