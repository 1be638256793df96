"""The softmax that turns scores into weights. Its exponential is a tenth of attention's arithmetic."""

import math
from functools import cache, partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.attention.problem import AttentionProblem
from slicewright.schedules.cpu.loops import Value, fma, index, splat
from slicewright.schedules.operators.functions import InlineFunctions, at_least, at_most, fit_polynomial
from slicewright.schedules.sizes import possibly
from slicewright.targets.cpu import InstructionSet

_LOG2_E = math.log2(math.e)
_ROUND_DOWN, _CURRENT_ROUNDING = 9, 4  # as AVX-512 numbers them
# With a finite peak, a block of scores that are all -inf has weights of 0, and not NaN.
FIRST_PEAK = float(np.finfo(np.float32).min)


class Softmax:
    """Its steps, on vectors."""

    def __init__(self, problem: AttentionProblem, functions: InlineFunctions) -> None:
        self._problem, self._workload, self._functions = problem, problem.workload, functions
        self._isa, self._zero = problem.spec.isa, splat(0.0, problem.spec.isa.lanes)
        self.masked = bool(self._workload.operands or self._workload.operations)
        # Scores that nothing modifies are made as powers of 2, which saves a product for each.
        self._early_unit = 1.0 if self.masked else _LOG2_E
        self.query_scale = self._workload.scale * self._early_unit

    def weigh(self, score: Value, peak: Value) -> Value:
        excess = (score - peak) * (_LOG2_E / self._early_unit)
        return self._functions.let(_power_of_two(self._functions, excess, self._isa))

    def usable(self, weight: Value) -> Value:
        """The total keeps a NaN, but the results must stay finite for a factor of 0 to clear them.

        A NaN among the scores can also lower the peak, so that other weights overflow.
        """
        if not self._workload.drops_nan and self._workload.dropped is None:
            return weight
        return at_most(self._functions.let(tirx.Select(weight > self._zero, weight, self._zero)), 1.0)

    def factor(self, total: Value, kept: Value) -> Value:
        """What a query's results are multiplied by. `kept` is positive unless the query is dropped."""
        total, zero = self._functions.let(total), self._zero
        factor = 1.0 / total
        if self._workload.drops_nan:
            factor = tirx.Select(total > zero, factor, zero)
        if self._workload.dropped is not None:
            factor = tirx.Select(kept > zero, factor, zero)
        if possibly(self._problem.context < 1):
            factor = tirx.Select(index(self._problem.context) > 0, factor, zero)
        return self._functions.let(factor)


@cache
def _series() -> list[float]:
    """P with 2^r = 1 + r P(r) for r from 0 to 1."""
    return fit_polynomial(lambda r: (2**r - 1) / r, lambda r: r / 2**r, 0, 1, 4)


def _power_of_two(functions: InlineFunctions, x: Value, isa: InstructionSet) -> Value:
    """For an x that is not positive. It is 0 below -126, and keeps a NaN."""

    def of_fraction(fraction: Value) -> Value:
        fraction = functions.let(fraction)
        *lower, power = (splat(number, isa.lanes) for number in (1.0, *_series()))
        for coefficient in reversed(lower):
            power = fma(power, fraction, coefficient)
        return power

    x = functions.let(x)
    if "avx512dq" not in isa.features:
        x = functions.let(at_least(x, -127))
        whole = functions.let(tirx.floor(x))
        return of_fraction(x - whole) * functions.two_to_whole(whole)
    call, every_lane = partial(tirx.call_llvm_pure_intrin, x.ty.dtype), tirx.const(-1, "int16")
    down, current = (tirx.const(mode, "int32") for mode in (_ROUND_DOWN, _CURRENT_ROUNDING))
    fraction = call("llvm.x86.avx512.mask.reduce.ps.512", x, down, x, every_lane, current)
    return call("llvm.x86.avx512.mask.scalef.ps.512", of_fraction(fraction), x, x, every_lane, current)
