"""What a CPU kernel needs to know of its target: instruction set, registers, caches and rates."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.micro_kernels import LANE_BYTES, MicroKernel, offered
from slicewright.targets.rates import FITTED, Rates


@dataclass(frozen=True)
class InstructionSet:
    name: str
    machine: str  # as `uname -m` prints it
    llvm_cpu: str
    lanes: int  # of `LANE_BYTES` each, in a vector register
    registers: int
    features: tuple[str, ...]  # the flags of /proc/cpuinfo that generated code needs

    @property
    def vector_bytes(self) -> int:
        return LANE_BYTES * self.lanes

    def micro_kernel(self, left: str, right: str) -> MicroKernel:
        """The fastest for operands of these types."""
        for found in offered(self.features, left, right):
            return found
        raise SlicewrightError(f"There is no {self.name} kernel that multiplies {left} by {right}.")


_V2 = ("sse4_2", "ssse3", "popcnt")
_V3 = (*_V2, "avx2", "fma", "f16c", "bmi1", "bmi2", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# What only integer kernels use, with LLVM's names for it.
DOT_PRODUCTS = {"avx512_vnni": "avx512vnni", "avx_vnni": "avxvnni", "asimddp": "dotprod"}

# Best first within a machine.
INSTRUCTION_SETS = {
    isa.name: isa
    for isa in (
        InstructionSet("avx512vnni", "x86_64", "x86-64-v4", 16, 32, (*_V4, "avx512_vnni")),
        InstructionSet("avx512", "x86_64", "x86-64-v4", 16, 32, _V4),
        InstructionSet("avxvnni", "x86_64", "x86-64-v3", 8, 16, (*_V3, "avx_vnni")),
        InstructionSet("avx2", "x86_64", "x86-64-v3", 8, 16, _V3),
        InstructionSet("sse4", "x86_64", "x86-64-v2", 4, 16, _V2),
        InstructionSet("neondot", "aarch64", "generic", 4, 32, ("asimd", "asimddp")),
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
    # They choose among kernels and change none, so they stay out of the `repr` that keys the object cache.
    rates: Rates = field(default=Rates(), repr=False)


@cache
def _cpuinfo() -> dict[str, str]:
    """The first value of each field."""
    fields = (line.partition(":") for line in reversed(Path("/proc/cpuinfo").read_text().splitlines()))
    return {key.strip(): value.strip() for key, _, value in fields}


@cache
def host_features() -> frozenset[str]:
    return frozenset((_cpuinfo().get("flags") or _cpuinfo().get("Features", "")).split())


def host_rates(isa: InstructionSet) -> Rates:
    """Those fitted for this kind of CPU, or else the defaults."""
    vendor, family, model = (_cpuinfo().get(key, "") for key in ("vendor_id", "cpu family", "model"))
    return FITTED.get((isa.name, vendor, family, model), Rates())


def runs_here(isa: InstructionSet) -> bool:
    return isa.machine == platform.machine() and host_features().issuperset(isa.features)


def host_instruction_set(integers: bool = False) -> InstructionSet:
    """Only for `integers` does it have dot products, so that a float32 bundle runs on more machines."""
    for isa in INSTRUCTION_SETS.values():
        if runs_here(isa) and (integers or DOT_PRODUCTS.keys().isdisjoint(isa.features)):
            return isa
    raise SlicewrightError(
        f"This CPU has none of the supported instruction sets: {', '.join(INSTRUCTION_SETS)}."
    )


def host_spec(cores: Sequence[int], isa: InstructionSet | None = None) -> CpuSpec:
    """Describe `cores` of this machine, with `isa` in place of its best instruction set if given."""
    sizes: dict[str, Any] = {}
    for index in Path(f"/sys/devices/system/cpu/cpu{cores[0]}/cache").glob("index*"):
        if (index / "size").exists() and (index / "type").read_text().strip() != "Instruction":
            kibibytes = int((index / "size").read_text().strip().removesuffix("K"))
            sizes[f"l{(index / 'level').read_text().strip()}"] = kibibytes << 10
    known = {level: size for level, size in sizes.items() if level in ("l1", "l2", "l3")}
    isa = isa or host_instruction_set()
    return CpuSpec(isa, len(cores), **known, rates=host_rates(isa))


def common_spec(specs: Sequence[CpuSpec]) -> CpuSpec:
    """What one program for all of `specs` is tuned to.

    It has the threads and rates of the one with most threads, and the least of everything else.
    """
    if len({spec.isa.machine for spec in specs}) > 1:
        raise SlicewrightError(
            "The CPU targets are of different architectures. Compile a bundle for each machine."
        )
    l1, l2, l3 = (min(getattr(spec, level) for spec in specs) for level in ("l1", "l2", "l3"))
    isa = min((spec.isa for spec in specs), key=lambda isa: (isa.lanes, len(isa.features)))
    return replace(max(specs, key=lambda spec: spec.threads), isa=isa, l1=l1, l2=l2, l3=l3)
