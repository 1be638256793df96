"""Turns a stage into CUDA or OpenCL source with TVM's code generators. Neither needs a device."""

import hashlib
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from slicewright.schedules.gpu.block import Block, Value, pick
from slicewright.schedules.gpu.kernel import Stage
from slicewright.schedules.gpu.preambles import PREAMBLES
from slicewright.schedules.gpu.spec import Language
from slicewright.schedules.sizes import LARGEST, is_open
from slicewright.schedules.statements import bind_to_pointers

_TARGETS = {"cuda": {"kind": "cuda", "arch": "sm_75"}, "opencl": {"kind": "opencl"}}
_SYMBOL = "slicewright_kernel"
_SOURCE_ONLY = "TVM_COMPILE_FORCE_FALLBACK"


@dataclass(frozen=True)
class Source:
    """A stage's code. The symbol holds a hash of it, so equal stages of different layers are one function."""

    symbol: str
    text: str
    buffers: tuple[int, ...]  # the kernel's buffer for each parameter
    blocks: int
    threads: int
    sizes: tuple[int, ...] = ()  # the open sizes that it takes after the buffers, as 32-bit integers
    shared: int = 0  # bytes of shared memory that the launch asks for


def generate(stage: Stage, language: Language) -> Source:
    function, block = _define(stage, language)
    target = tvm.target.Target(_TARGETS[language])
    attributes = {
        "global_symbol": _SYMBOL,
        "target": target,
        "calling_conv": tvm.ir.CallingConv.DEVICE_KERNEL_LAUNCH.value,
        "tirx.noalias": True,
        "tirx.kernel_launch_params": ["blockIdx.x", "threadIdx.x"],
    }
    # The first rewrite hides conditions on data from LowerIntrin's analysis. The second covers what it adds.
    module = tirx.transform.LowerIntrin()(
        tvm.IRModule({_SYMBOL: _match_cpu(function, language).with_attr(attributes)})
    )
    module = tvm.IRModule({_SYMBOL: _match_cpu(module[_SYMBOL], language)})
    with _source_only():
        generated = tvm.get_global_func(f"target.build.{language}")(module, target).inspect_source()
    text = _declaration(language, stage.threads) + re.split(rf"\b(?={_SYMBOL}\()", generated)[-1]
    symbol = f"{stage.name}_{hashlib.sha256((PREAMBLES[language] + text).encode()).hexdigest()[:16]}"
    text = text.replace(_SYMBOL, symbol)
    launch = stage.blocks, stage.threads, tuple(block.sizes), block.shared_bytes
    return Source(symbol, text, tuple(block.buffers), *launch)


@contextmanager
def _source_only() -> Iterator[None]:
    """Where there is a driver, TVM would otherwise compile the source itself, and with fast math."""
    previous = os.environ.get(_SOURCE_ONLY)
    os.environ[_SOURCE_ONLY] = "1"
    try:
        yield
    finally:
        if previous is None:
            os.environ.pop(_SOURCE_ONLY, None)
        else:
            os.environ[_SOURCE_ONLY] = previous


def _declaration(language: Language, threads: int) -> str:
    if language == "cuda":
        # Asking for one resident block lets ptxas use a thread's whole capacity before it spills.
        return f'extern "C" __global__ void __launch_bounds__({threads}, 1) '
    return f"__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void "


def _define(stage: Stage, language: Language) -> tuple[tirx.PrimFunc, Block]:
    block = Block(stage.threads, language)
    with block.taking_sizes():
        stage.write(block)
    body, blocks = block.finish(), LARGEST if is_open(stage.blocks) else stage.blocks
    for axis, extent in zip(block.axes[::-1], (stage.threads, blocks), strict=True):
        body = tirx.AttrStmt(axis, "thread_extent", extent, body)
    pointers, body = bind_to_pointers(list(block.buffers.values()), body, "p")
    return tirx.PrimFunc([*pointers, *block.sizes.values()], body), block


def _match_cpu(function: tirx.PrimFunc, language: Language) -> tirx.PrimFunc:
    """Rewrite what the generators would print with another meaning than it has on the CPU."""

    def extremum(node: Value) -> Value:
        # The built-in max and min drop a NaN, which would hide it behind a ReLU.
        if not str(node.ty.dtype).startswith("float"):
            return node
        return pick(node.a > node.b if isinstance(node, tirx.Max) else node.a < node.b, node.a, node.b)

    def literal(node: Value) -> Value:
        # OpenCL's generator prints seven digits, and a float needs nine.
        wide = str(node.ty.dtype) == "float64"
        if float(f"{node.value:.6e}") == node.value:
            return node
        (bits,) = struct.unpack("q" if wide else "i", struct.pack("d" if wide else "f", node.value))
        constant = tirx.const(bits, "int64" if wide else "int32")
        return tirx.call_pure_extern(node.ty.dtype, "as_double" if wide else "as_float", constant)

    def select(node: Value) -> Value:
        return pick(node.condition, node.true_value, node.false_value)

    def vector(node: Value) -> Value:
        # OpenCL's generator prints a vector of scalars in a syntax that OpenCL C lacks.
        return tirx.call_pure_extern("float32x4", "quad", *node.vectors) if len(node.vectors) == 4 else node

    rules: list[tuple[Any, Any]] = [((tirx.Max, tirx.Min), extremum), (tirx.Select, select)]
    if language == "opencl":
        rules += [(tirx.FloatImm, literal), (tirx.Shuffle, vector)]
    return function.with_body(tvm_ffi.structural_map(function.body, rules))
