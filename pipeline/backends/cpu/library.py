"""Links kernels, the table of steps and the driver into a CPU library. No text of the model goes into it."""

import hashlib
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from slicewright.pipeline.bundle.cpu_record import slice_symbol
from slicewright.pipeline.runtime.native import SOURCES
from slicewright.schedules.cpu.objects import CompiledStage
from slicewright.targets.cache import cache_folder, read_entry, write_entry
from slicewright.targets.toolchain import c_compiler, run_c_compiler

_DRIVER = SOURCES / "driver.c"
_HEADERS = [SOURCES / "driver.h", SOURCES / "float_mode.h"]


@dataclass(frozen=True)
class LinkedStep:
    stage: CompiledStage
    # For each, whether it is in the weights, and its offset. The temporary is last.
    operands: tuple[tuple[bool, int], ...]


def link_library(
    units: Sequence[Sequence[LinkedStep]], slices: Sequence[tuple[int, int]], machine: str
) -> bytes:
    objects = dict.fromkeys(step.stage.path for steps in units for step in steps)
    return link_source(_source(units, slices), objects, machine)


def link_source(source: str, files: Iterable[Path], machine: str) -> bytes:
    """`source` defines the driver's tables. `files` are the kernels' objects, and what it includes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.c").write_text(source, encoding="ascii")
        for path in (*_HEADERS, _driver_object(machine), *files):
            (folder / path.name).symlink_to(path.absolute())
        # Kernels are local, so that two libraries in a process never mix theirs up.
        (folder / "exports").write_text("{ global: slicewright_*; local: *; };", encoding="ascii")
        (folder / "objects").write_text(
            " ".join(sorted(path.name for path in folder.glob("*.o"))), encoding="ascii"
        )
        flags = [
            "-O1",
            "-fPIC",
            "-shared",
            "-pthread",
            "-Wl,--version-script=exports,-Bsymbolic,-z,noexecstack",
        ]
        run_c_compiler([*flags, "-o", "model.so", "model.c", "@objects", "-lm"], folder, machine)
        return (folder / "model.so").read_bytes()


def _driver_object(machine: str) -> Path:
    sources = b"".join(path.read_bytes() for path in (_DRIVER, *_HEADERS))
    identity = sources + ascii((c_compiler(machine), machine)).encode()
    path = cache_folder("kernels") / f"driver_{hashlib.sha256(identity).hexdigest()[:24]}.o"
    if read_entry(path) is None:
        with tempfile.TemporaryDirectory() as name:
            run_c_compiler(
                ["-std=c11", "-O2", "-fPIC", "-c", str(_DRIVER), "-o", path.name], Path(name), machine
            )
            write_entry(path, Path(name, path.name).read_bytes())
    return path


def _source(units: Sequence[Sequence[LinkedStep]], slices: Sequence[tuple[int, int]]) -> str:
    steps = [step for unit in units for step in unit]
    lines = ['#include "driver.h"']
    for symbol, count in {step.stage.symbol: len(step.operands) for step in steps}.items():
        arguments = "".join(f"p[{i}], " for i in range(count))
        lines += [
            f"int {symbol}({'char *, ' * (count + 1)}int64_t);",
            f"static int call_{symbol}(char **p, char *s, int64_t t) {{ return {symbol}({arguments}s, t); }}",
        ]
    operands: list[str] = []
    rows, starts = [], [0]
    for step in steps:
        rows.append(
            f"{{call_{step.stage.symbol}, {step.stage.tasks}, {len(operands)}, {len(step.operands)}}},"
        )
        operands += [f"{{{int(in_weights)}, {offset}}}," for in_weights, offset in step.operands]
    for unit in units:
        starts.append(starts[-1] + len(unit))
    lines += ["const Operand operands[] = {", *operands, "{0}};", "const Step steps[] = {", *rows, "{0}};"]
    lines.append(f"const uint32_t unit_starts[] = {{{', '.join(map(str, starts))}}};")
    entries = {f"slicewright_unit_{unit}": (unit, unit + 1) for unit in range(len(units))}
    entries |= {slice_symbol(*bounds): bounds for bounds in slices}
    lines += [
        f"int64_t {symbol}(Pool *p, Memory *m) {{ return slicewright_run(p, m, {start}, {end}, 0, 0); }}"
        for symbol, (start, end) in entries.items()
    ]
    return "\n".join(lines) + "\n"
