"""Links kernels and the table of steps into a CPU library. No text of the model goes into it."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from slicewright.pipeline.bundle.cpu_record import slice_symbol
from slicewright.pipeline.runtime.native.build import DRIVER, LINK_FLAGS, SOURCES, STUBS
from slicewright.pipeline.runtime.native.library import built_folder
from slicewright.schedules.cpu.objects import CompiledStage
from slicewright.targets.toolchain import run_c_compiler

_HEADERS = [SOURCES / "driver.h", SOURCES / "float_mode.h"]


@dataclass(frozen=True)
class LinkedStep:
    """As in driver.h: with open sizes, the tasks, the rounds and the offsets into the arena are slots."""

    stage: CompiledStage
    tasks: int
    operands: tuple[tuple[int, int], ...]  # the base and the offset of each. The temporary is last
    rounds: int = 1


def link_library(
    units: Sequence[Sequence[LinkedStep]], slices: Sequence[tuple[int, int]], machine: str
) -> bytes:
    objects = dict.fromkeys(step.stage.path for steps in units for step in steps)
    return link_source(_source(units, slices), objects, machine)


def link_source(source: str, files: Iterable[Path], machine: str, with_driver: bool = False) -> bytes:
    """`source` defines the driver's tables. `files` are the kernels' objects, and what it includes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.c").write_text(source, encoding="ascii")
        built = [built_folder(machine) / name for name in (*STUBS, *[DRIVER] * with_driver)]
        for path in (*_HEADERS, *built, *files):
            (folder / path.name).symlink_to(path.absolute())
        # Kernels are local, so that two libraries in a process never mix theirs up.
        (folder / "exports").write_text("{ global: slicewright_*; local: *; };", encoding="ascii")
        (folder / "objects").write_text(
            " ".join(sorted(path.name for path in folder.glob("*.o"))), encoding="ascii"
        )
        flags = ["-O1", "-fPIC", "-Wl,--version-script=exports"]
        run_c_compiler([*flags, "-o", "model.so", "model.c", "@objects", *LINK_FLAGS], folder, machine)
        return (folder / "model.so").read_bytes()


def _source(units: Sequence[Sequence[LinkedStep]], slices: Sequence[tuple[int, int]]) -> str:
    steps = [step for unit in units for step in unit]
    lines = ['#include "driver.h"']
    for symbol, count in {step.stage.symbol: len(step.operands) for step in steps}.items():
        arguments = "".join(f"p[{i}], " for i in range(count))
        call = f"{symbol}({arguments}s, t, p[{count}])"  # a kernel of fixed sizes ignores the last one
        lines += [
            f"int {symbol}({'char *, ' * (count + 1)}int64_t, char *);",
            f"static int call_{symbol}(char **p, char *s, int64_t t) {{ return {call}; }}",
        ]
    operands: list[str] = []
    rows, starts = [], [0]
    for step in steps:
        fields = step.tasks, len(operands), len(step.operands), step.rounds
        rows.append(f"{{call_{step.stage.symbol}, {', '.join(map(str, fields))}}},")
        operands += [f"{{{base}, {offset}}}," for base, offset in step.operands]
    for unit in units:
        starts.append(starts[-1] + len(unit))
    lines += ["const Operand operands[] = {", *operands, "{0}};", "const Step steps[] = {", *rows, "{0}};"]
    lines.append(f"const uint32_t unit_starts[] = {{{', '.join(map(str, starts))}}};")
    lines += [
        "static const Tables tables = {operands, steps, unit_starts};",
        "int64_t slicewright_units(const Call *c, int64_t s, int64_t e) { return c->run(c, &tables, s, e); }",
    ]
    lines += [
        f"int64_t {slice_symbol(i, j)}(const Call *c) {{ return slicewright_units(c, {i}, {j}); }}"
        for i, j in slices
    ]
    return "\n".join(lines) + "\n"
