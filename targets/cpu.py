"""What a CPU kernel needs to know of its target: instruction set, registers and caches."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from slicewright.targets.errors import SlicewrightError


@dataclass(frozen=True)
class InstructionSet:
    name: str
    machine: str  # as `uname -m` prints it
    llvm_cpu: str
    lanes: int  # float32 values in a vector register
    registers: int
    features: tuple[str, ...]  # the flags of /proc/cpuinfo that generated code needs


_V2 = ("sse4_2", "ssse3", "popcnt")
_V3 = (*_V2, "avx2", "fma", "f16c", "bmi1", "bmi2", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Best first within a machine.
INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (
        InstructionSet("avx512", "x86_64", "x86-64-v4", 16, 32, _V4),
        InstructionSet("avx2", "x86_64", "x86-64-v3", 8, 16, _V3),
        InstructionSet("sse4", "x86_64", "x86-64-v2", 4, 16, _V2),
        InstructionSet("neon", "aarch64", "generic", 4, 32, ("asimd",)),
    )
}


@dataclass(frozen=True)
class CpuSpec:
    """A set of like cores. Cache sizes are bytes; the defaults suit a small board."""

    isa: InstructionSet
    threads: int = 1
    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 2 << 20


@cache
def host_features() -> frozenset[str]:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() in ("flags", "Features"):
            return frozenset(value.split())
    return frozenset()


def runs_here(isa: InstructionSet) -> bool:
    return isa.machine == platform.machine() and host_features().issuperset(isa.features)


def host_instruction_set() -> InstructionSet:
    for isa in INSTRUCTION_SETS.values():
        if runs_here(isa):
            return isa
    raise SlicewrightError(
        f"This CPU has none of the supported instruction sets: {', '.join(INSTRUCTION_SETS)}."
    )


def host_spec(cores: Sequence[int], isa: InstructionSet | None = None) -> CpuSpec:
    """Describe `cores` of this machine, with `isa` in place of its best instruction set if given."""
    sizes = {}
    for index in Path(f"/sys/devices/system/cpu/cpu{cores[0]}/cache").glob("index*"):
        if (index / "size").exists() and (index / "type").read_text().strip() != "Instruction":
            kibibytes = int((index / "size").read_text().strip().removesuffix("K"))
            sizes[f"l{(index / 'level').read_text().strip()}"] = kibibytes << 10
    known = {level: size for level, size in sizes.items() if level in ("l1", "l2", "l3")}
    return CpuSpec(isa or host_instruction_set(), len(cores), **known)


def common_spec(specs: Sequence[CpuSpec]) -> CpuSpec:
    """What one program for all of `specs` is tuned to: the most threads, the least of everything else."""
    if len({spec.isa.machine for spec in specs}) > 1:
        raise SlicewrightError(
            "The CPU targets are of different architectures. Compile a bundle for each machine."
        )
    return CpuSpec(
        min((spec.isa for spec in specs), key=lambda isa: isa.lanes),
        max(spec.threads for spec in specs),
        *(min(getattr(spec, level) for spec in specs) for level in ("l1", "l2", "l3")),
    )
