"""The exponential that turns a score into a weight. It is a tenth of attention's arithmetic."""

import math
from functools import cache

from tvm import tirx

from slicewright.schedules.cpu.loops import Value, fma, splat
from slicewright.schedules.operators.functions import InlineFunctions, fit_polynomial
from slicewright.targets.cpu import InstructionSet

_ROUND_DOWN, _CURRENT_ROUNDING = 9, 4  # as AVX-512 numbers them


@cache
def _series() -> list[float]:
    """P with 2^r = 1 + r P(r) for r from 0 to 1."""
    return fit_polynomial(lambda r: (2**r - 1) / r, lambda r: r / 2**r, 0, 1, 4)


def unit(isa: InstructionSet) -> float:
    """`decay` takes its argument times this."""
    return math.log2(math.e) if "avx512dq" in isa.features else 1.0


def decay(functions: InlineFunctions, x: Value, isa: InstructionSet) -> Value:
    """exp(x / `unit`) for an x that is not positive. AVX-512 can split a number and scale by a power of 2."""
    if unit(isa) == 1:
        return functions.decay(x)
    x, dtype, every_lane = functions.let(x), x.ty.dtype, tirx.const(-1, "int16")
    down, current = (tirx.const(mode, "int32") for mode in (_ROUND_DOWN, _CURRENT_ROUNDING))
    fraction = functions.let(
        tirx.call_llvm_pure_intrin(
            dtype, "llvm.x86.avx512.mask.reduce.ps.512", x, down, x, every_lane, current
        )
    )
    *lower, power = (splat(number, isa.lanes) for number in (1.0, *_series()))
    for coefficient in reversed(lower):
        power = fma(power, fraction, coefficient)
    return tirx.call_llvm_pure_intrin(
        dtype, "llvm.x86.avx512.mask.scalef.ps.512", power, x, x, every_lane, current
    )
