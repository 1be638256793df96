"""Emits the integer micro-kernels. Operands come as 32-bit words, each of four bytes or two 16-bit values."""

from collections.abc import Callable
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.loops import Value, splat
from slicewright.schedules.operators.functions import convert, dtype_of, lanes_of, widen

_MULTIPLY_BYTES = {512: "avx512.pmaddubs.w.512", 256: "avx2.pmadd.ub.sw", 128: "ssse3.pmadd.ub.sw.128"}
_MULTIPLY_PAIRS = {512: "avx512.pmaddw.d.512", 256: "avx2.pmadd.wd", 128: "sse2.pmadd.wd"}


def _bits(x: Value) -> int:
    return 8 * np.dtype(dtype_of(x)).itemsize * lanes_of(x)


def seen_as(x: Value, dtype: str) -> Value:
    """The same bits, in as many lanes of `dtype` as they fill."""
    lanes = _bits(x) // (8 * np.dtype(dtype).itemsize)
    return x if dtype_of(x) == dtype else tirx.reinterpret(widen(dtype, lanes), x)


def multiply_bytes(unsigned: Value, signed: Value) -> Value:
    """The sum of each two neighbouring products, saturated to 16 bits."""
    bits, operands = _bits(signed), (seen_as(unsigned, "int8"), seen_as(signed, "int8"))
    return tirx.call_llvm_pure_intrin(f"int16x{bits // 16}", f"llvm.x86.{_MULTIPLY_BYTES[bits]}", *operands)


def _pmaddwd(left: Value, right: Value, sums: Value) -> Value:
    name, operands = _MULTIPLY_PAIRS[_bits(sums)], (seen_as(left, "int16"), seen_as(right, "int16"))
    return _wrapping_sum(sums, tirx.call_llvm_pure_intrin(sums.ty.dtype, f"llvm.x86.{name}", *operands))


def _pmaddubsw(left: Value, right: Value, sums: Value) -> Value:
    return _pmaddwd(multiply_bytes(left, right), splat(1, 2 * lanes_of(sums), "int16"), sums)


def _vnni(name: str, dtype: str, left: Value, right: Value, sums: Value) -> Value:
    operands = sums, seen_as(left, dtype), seen_as(right, dtype)
    return tirx.call_llvm_pure_intrin(sums.ty.dtype, f"llvm.x86.avx512.{name}.{_bits(sums)}", *operands)


def _sdot(left: Value, right: Value, sums: Value) -> Value:
    operands = sums, seen_as(right, "int8"), seen_as(left, "int8")
    return tirx.call_llvm_pure_intrin(sums.ty.dtype, "llvm.aarch64.neon.sdot", *operands)


def _smlal(left: Value, right: Value, sums: Value) -> Value:
    """One widening multiply-add for the low halves of the words, and one for the high."""
    for half in (0, 1):
        picked = list(range(half, 2 * lanes_of(sums), 2))
        a, b = (convert(tirx.Shuffle([seen_as(x, "int16")], picked), "int32") for x in (left, right))
        sums = _wrapping_sum(sums, a * b)
    return sums


def _wrapping_sum(a: Value, b: Value) -> Value:
    """Winograd's sums may wrap around, which TVM tells LLVM that those of 32 bits never do."""
    return convert(convert(a, "int64") + convert(b, "int64"), "int32")


EMITTERS: dict[str, Callable[[Value, Value, Value], Value]] = {
    "vpdpbusd": partial(_vnni, "vpdpbusd", "int8"),
    "vpdpwssd": partial(_vnni, "vpdpwssd", "int16"),
    "pmaddubsw": _pmaddubsw,
    "pmaddwd": _pmaddwd,
    "sdot": _sdot,
    "smlal": _smlal,
}
