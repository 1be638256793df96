"""Transcendental functions on TIR expressions, from a device's own library or as inline vector code.

LLVM turns a vector `exp` into one libm call a lane, so CPU kernels use the float32 polynomials here.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from tvm import tirx

from slicewright.schedules.sizes import Size
from slicewright.schedules.sizes.expressions import expression

Value = Any  # a TIR expression, scalar or vector
Bind = Callable[[Value], Value]
Arithmetic = Callable[[Value, Value], Value]

_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves the nearest integer in the low bits, biased like an exponent
_LN2_HIGH = 355 / 512  # few bits, so its product with any exponent is exact
_SMALLEST_EXPONENT = -87.0  # the exponential of anything less is not a normal float32
_ERF_REACH = 4.0  # erf rounds to 1 from here on
_GELU_REACH = 6.5
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410  # 2^192 / 2 pi


def dtype_of(x: Value) -> str:
    """The type of one lane."""
    return str(x.ty.dtype).partition("x")[0]


def lanes_of(x: Value) -> int:
    return int(x.ty.dtype.lanes)


def widen(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def spread(x: Value, lanes: int) -> Value:
    return x if lanes_of(x) == lanes else tirx.Broadcast(x, lanes)


def like(x: Value, number: float) -> Value:
    """A constant of the type of `x`."""
    dtype = dtype_of(x)
    if isinstance(number, Size):
        return spread(convert(expression(number), dtype), lanes_of(x))
    return spread(tirx.const(float(number) if "float" in dtype else int(number), dtype), lanes_of(x))


def convert(x: Value, dtype: str) -> Value:
    return x if dtype_of(x) == dtype else tirx.Cast(widen(dtype, lanes_of(x)), x)


def bits_as(x: Value, dtype: str) -> Value:
    return tirx.reinterpret(widen(dtype, lanes_of(x)), x)


def is_nan(x: Value) -> Value:
    return tirx.isnan(x)


def at_least(x: Value, bound: float) -> Value:
    """Keeps a NaN, which a GPU's `max` does not."""
    return tirx.Select(x < like(x, bound), like(x, bound), x)


def at_most(x: Value, bound: float) -> Value:
    return tirx.Select(x > like(x, bound), like(x, bound), x)


def fit_polynomial(
    function: Callable[[float], float], weight: Callable[[float], float], low: float, high: float, degree: int
) -> list[float]:
    """Coefficients, lowest first, with nearly the least weighted maximum error (Lawson's iteration)."""
    points = low + (high - low) * (np.polynomial.chebyshev.chebpts1(200) + 1) / 2
    values, weights = (np.array([f(point) for point in points]) for f in (function, weight))
    emphasis = np.ones_like(points)
    for _ in range(20):
        fitted = np.polynomial.polynomial.polyfit(points, values, degree, w=weights * np.sqrt(emphasis))
        emphasis *= weights * np.abs(np.polynomial.polynomial.polyval(points, fitted) - values)
        emphasis /= emphasis.max()
    return [float(np.float32(coefficient)) for coefficient in fitted]


@cache
def _expm1_series() -> list[float]:
    """P with exp(r) = 1 + r + r^2 P(r) for |r| <= ln(2) / 2."""
    return fit_polynomial(lambda r: (math.expm1(r) - r) / r**2, abs, -0.35, 0.35, 4)


@cache
def _erf_series() -> list[float]:
    """P with erfc(a) = exp(a P(a))."""
    return fit_polynomial(
        lambda a: math.log(math.erfc(a)) / a, lambda a: a * math.erfc(a) / math.erf(a), 0, _ERF_REACH, 8
    )


@cache
def _normal_tail_series() -> list[float]:
    """P such that P(a)^8 is the standard normal distribution's mass beyond a. That root is far smoother."""

    def tail(a: float) -> float:
        return math.erfc(a / math.sqrt(2)) / 2

    def weight(a: float) -> float:
        return a * max(a, 0.5) * (tail(a) + 1e-8) ** (7 / 8)

    first = float(np.float32(0.5 ** (1 / 8)))
    return [first, *fit_polynomial(lambda a: (tail(a) ** (1 / 8) - first) / a, weight, 0, _GELU_REACH, 7)]


class LibraryFunctions:
    """Calls to the target's maths library, which is right for a GPU."""

    def let(self, x: Value) -> Value:
        """Name a value that is used more than once."""
        return x

    def add(self, a: Value, b: Value) -> Value:
        """As `subtract` and `multiply`, for a model's own values, whose integers wrap around."""
        return self._arithmetic(operator.add, a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return self._arithmetic(operator.sub, a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        return self._arithmetic(operator.mul, a, b)

    def _arithmetic(self, operation: Arithmetic, a: Value, b: Value) -> Value:
        dtype = dtype_of(a)
        if "float" in dtype:
            return operation(a, b)
        safe = self._overflow_free(np.dtype(dtype), operation)
        return convert(operation(convert(a, safe), convert(b, safe)), dtype)

    def _overflow_free(self, dtype: np.dtype, operation: Arithmetic) -> str:
        """A type in which the result is defined. In C those are the unsigned ones, of an int or more."""
        return "uint64" if dtype.itemsize == 8 else "uint32"

    def exp(self, x: Value) -> Value:
        return tirx.exp(x)

    def decay(self, x: Value) -> Value:
        """`exp` of a value that is not positive."""
        return tirx.exp(x)

    def decay_minus_one(self, x: Value) -> Value:
        half = tirx.tanh(x * 0.5)
        return 2.0 * half / (1.0 - half)

    def log(self, x: Value) -> Value:
        return tirx.log(x)

    def log_one_plus(self, x: Value) -> Value:
        """For x from 0 to 1."""
        return self._log_ratio(x / (x + 2.0), terms=8)

    def tanh(self, x: Value) -> Value:
        return tirx.tanh(x)

    def erf(self, x: Value) -> Value:
        return tirx.erf(x)

    def gelu(self, x: Value) -> Value:
        return at_least(x, -_GELU_REACH) * 0.5 * (1.0 + tirx.erf(x * math.sqrt(0.5)))

    def power(self, x: Value, y: Value) -> Value:
        return tirx.power(x, y)

    def sin(self, x: Value) -> Value:
        return tirx.sin(x)

    def cos(self, x: Value) -> Value:
        return tirx.cos(x)

    def to_half(self, x: Value) -> Value:
        return convert(x, "float16")

    def from_half(self, x: Value) -> Value:
        return convert(x, "float32")

    def _polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        total = like(x, coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total * x + like(x, coefficient)
        return total

    def _log_ratio(self, s: Value, terms: int) -> Value:
        """log((1 + s) / (1 - s)) by its series."""
        s = self.let(s)
        return s * self._polynomial(self.let(s * s), [2 / (2 * k + 1) for k in range(terms)])


class InlineFunctions(LibraryFunctions):
    """Arithmetic only. A float16 value is held as its uint16 bits, since not every CPU can convert it."""

    def __init__(self, bind: Bind) -> None:
        self._bind = bind

    def let(self, x: Value) -> Value:
        if isinstance(x, tirx.Var | tirx.IntImm | tirx.FloatImm):
            return x
        if dtype_of(x) == "bool":  # a vector of these has no form in memory
            flags = self.let(convert(x, "uint8"))
            return tirx.NE(flags, like(flags, 0))
        # The call does nothing, but stops TVM's range analysis, which fails on comparisons of vectors.
        return self._bind(tirx.call_intrin(x.ty.dtype, "tirx.reinterpret", x))

    def _overflow_free(self, dtype: np.dtype, operation: Arithmetic) -> str:
        """TVM tells LLVM that integers of 32 bits or more never overflow, even unsigned ones.

        In twice the bits that is true. LLVM sees that only the low half is used, and computes just that.
        """
        unsigned = dtype.kind == "u" and operation is not operator.sub
        return f"{'u' * unsigned}int{16 * dtype.itemsize}"

    def _split_exponential(self, x: Value) -> tuple[Value, Value]:
        """n + 127 in the low bits of an integer, and e, with exp(x) = 2^n (1 + e)."""
        rounded = self.let(x * math.log2(math.e) + _ROUNDER)
        n = self.let(rounded - _ROUNDER)
        r = self.let(n * (_LN2_HIGH - math.log(2)) + (n * -_LN2_HIGH + x))
        return bits_as(rounded, "uint32"), self.let(
            self._polynomial(r, _expm1_series()) * self.let(r * r) + r
        )

    def _two_to(self, biased: Value) -> Value:
        return self.let(bits_as(biased << like(biased, 23), "float32"))

    def two_to_whole(self, n: Value) -> Value:
        """For a float that is a whole number from -126 to 127. -127 gives 0."""
        return self._two_to(bits_as(n + _ROUNDER, "uint32"))

    def exp(self, x: Value) -> Value:
        biased, excess = self._split_exponential(self.let(at_most(self.let(at_least(self.let(x), -105)), 89)))
        # Two factors, because 2^n alone overflows or underflows before the result does.
        both = self.let(biased + like(biased, 127))
        half = self.let(both >> like(both, 1))
        first = self._two_to(half)
        return (excess * first + first) * self._two_to(both - half)

    def decay(self, x: Value) -> Value:
        x = self.let(x)
        biased, excess = self._split_exponential(x)
        scale = self._two_to(biased)
        return tirx.Select(x < _SMALLEST_EXPONENT, like(x, 0), excess * scale + scale)

    def decay_minus_one(self, x: Value) -> Value:
        biased, excess = self._split_exponential(self.let(at_least(self.let(x), -20)))
        scale = self._two_to(biased)
        return excess * scale + (scale - 1.0)

    def _logarithm(self, x: Value, dtype: str, terms: int) -> Value:
        """The logarithm of a float32, computed in `dtype`."""
        tiny = self.let(x < 2.0**-126)
        bits = self.let(bits_as(tirx.Select(tiny, x * 2.0**24, x), "int32"))
        exponent = self.let((bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> like(bits, 23))
        mantissa = self.let(convert(bits_as(bits - (exponent << like(bits, 23)), "float32"), dtype))
        octaves = convert(tirx.Select(tiny, exponent - 24, exponent), dtype)
        one = like(mantissa, 1)
        result = octaves * like(one, math.log(2)) + self._log_ratio(
            (mantissa - one) / (mantissa + one), terms
        )
        result = tirx.Select(x < math.inf, result, convert(x, dtype))
        result = tirx.Select(x <= 0.0, like(one, -math.inf), result)
        return tirx.Select(x < 0.0, like(one, math.nan), result)

    def log(self, x: Value) -> Value:
        return self._logarithm(self.let(x), "float32", terms=5)

    def _with_sign(self, magnitude: Value, x: Value) -> Value:
        bits = bits_as(x, "uint32")
        return bits_as(bits_as(tirx.abs(magnitude), "uint32") | (bits & like(bits, 1 << 31)), "float32")

    def tanh(self, x: Value) -> Value:
        x = self.let(x)
        t = self.let(self.decay_minus_one(tirx.abs(x) * -2.0))
        return self._with_sign(t / (t + 2.0), x)

    def erf(self, x: Value) -> Value:
        x = self.let(x)
        a = self.let(at_most(self.let(tirx.abs(x)), _ERF_REACH))
        return self._with_sign(self.decay_minus_one(a * self._polynomial(a, _erf_series())), x)

    def gelu(self, x: Value) -> Value:
        """max(x, 0) - |x| times the normal tail beyond |x|, which needs no division and no exponential."""
        x = self.let(x)
        a = self.let(at_most(self.let(tirx.abs(x)), _GELU_REACH))
        root = self.let(self._polynomial(a, _normal_tail_series()))
        for _ in range(2):
            root = self.let(root * root)
        return -(a * root) * root + at_least(x, 0)

    def power(self, x: Value, y: Value) -> Value:
        """The exponent is formed in float64, since `exp` magnifies its rounding up to a hundred times."""
        x, y = self.let(x), self.let(y)
        size = self.let(tirx.abs(x))
        exponent = self.let(self._logarithm(size, "float64", terms=7) * convert(y, "float64"))
        high = self.let(convert(exponent, "float32"))
        low = convert(exponent - convert(high, "float64"), "float32")
        result = self.exp(high) * tirx.Select(tirx.abs(high) < 200.0, low + 1.0, like(x, 1))
        trivial = tirx.Or(tirx.EQ(size, like(x, 1)), tirx.EQ(y, like(y, 0)))
        result = self.let(tirx.Select(trivial, like(x, 1), result))
        whole = self.let(tirx.EQ(tirx.floor(y), y))
        odd = tirx.And(whole, tirx.floor(y * 0.5) < y * 0.5)
        undefined = tirx.And(tirx.And(x < 0.0, x > -math.inf), tirx.Not(whole))
        return tirx.Select(undefined, like(x, math.nan), tirx.Select(odd, self._with_sign(result, x), result))

    def _sine(self, x: Value, phase: float) -> Value:
        """sin(x + 2 pi phase). Products with 29-bit pieces of 1 / 2 pi are exact, so any float32 reduces."""
        wide = self.let(convert(x, "float64"))
        turns = like(wide, phase)
        for end in range(29, 192, 29):
            piece = (_TURNS_PER_RADIAN >> (192 - end)) % 2**29 / 2**end
            product = self.let(wide * like(wide, piece))
            turns = turns + (product - tirx.nearbyint(product))
        turns = self.let(turns)
        halves = self.let(tirx.nearbyint(turns + turns))
        angle = self.let((turns + turns - halves) * like(wide, math.pi))
        middle = self.let(halves * like(wide, 0.5))
        angle = self.let(convert(tirx.Select(tirx.floor(middle) < middle, -angle, angle), "float32"))
        series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
        return angle * self._polynomial(self.let(angle * angle), series)

    def sin(self, x: Value) -> Value:
        return self._sine(x, 0)

    def cos(self, x: Value) -> Value:
        return self._sine(x, 0.25)

    def to_half(self, x: Value) -> Value:
        x = self.let(x)
        size = self.let(at_most(self.let(tirx.abs(x)), 65536))
        bits = self.let(bits_as(size, "int32"))
        dropped = like(bits, 13)
        normal = (bits + (0xFFF - (112 << 23)) + ((bits >> dropped) & like(bits, 1))) >> dropped
        subnormal = bits_as(size + 0.5, "int32") - (126 << 23)  # the sum's last bit is worth 2^-24
        result = tirx.Select(is_nan(x), like(bits, 0x7E00), tirx.Select(size < 2.0**-14, subnormal, normal))
        return convert(result | ((bits_as(x, "int32") >> like(bits, 16)) & like(bits, 0x8000)), "uint16")

    def from_half(self, x: Value) -> Value:
        bits = self.let(convert(x, "int32"))
        size = self.let(bits & like(bits, 0x7FFF))
        bias = tirx.Select(size < 0x7C00, like(bits, 112 << 23), like(bits, 224 << 23))
        normal = bits_as((size << like(bits, 13)) + bias, "float32")
        result = tirx.Select(size < 0x400, convert(size, "float32") * 2.0**-24, normal)
        return self._with_sign(result, bits << like(bits, 16))
