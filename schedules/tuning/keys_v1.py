"""Finds the key under which version 1 of the records knew a problem. This text must never change.

Records hold only a hash of their key, so they cannot be rewritten as they are read. Instead each problem is
looked up under its old key too, which was the `repr` of the classes of that time.
"""

import json
from typing import Any

_ENTRIES = {
    *("version", "source", "output", "residuals", "lanes", "window", "groups", "operands", "operations"),
    *("pooled", "cached", "registers", "threads", "caches"),
}
_SSE4 = ("sse4_2", "ssse3", "popcnt")
_AVX2 = (*_SSE4, "avx2", "fma", "f16c", "bmi1", "bmi2", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_INSTRUCTION_SETS = {
    ("x86_64", 16, 32): ("avx512", "x86-64-v4", _AVX512),
    ("x86_64", 8, 16): ("avx2", "x86-64-v3", _AVX2),
    ("x86_64", 4, 16): ("sse4", "x86-64-v2", _SSE4),
    ("aarch64", 4, 32): ("neon", "generic", ("asimd",)),
}


def version_1_key(key: str) -> str | None:
    """`key` is from `problem_key`. None for a problem that version 1 could not pose."""
    entries = {name: _tuples(value) for name, value in json.loads(key).items()}
    if entries.keys() != _ENTRIES or entries["registers"] not in _INSTRUCTION_SETS:
        return None
    return (
        f"Problem(conv={_convolution(entries)}, spec={_spec(entries)}, largest_tile=10, "
        f"pooled={entries['pooled']}, cached={entries['cached']})"
    )


def _convolution(entries: dict[str, Any]) -> str:
    window = "Window(size={}, strides={}, dilations={}, pads={})".format(*entries["window"])
    operations = _tuple_text([_operation(*operation) for operation in entries["operations"]])
    return (
        f"Convolution(source={_view(*entries['source'])}, output={_view(*entries['output'])}, "
        f"lanes={entries['lanes']}, window={window}, groups={entries['groups']}, "
        f"epilogue=Epilogue(operands={entries['operands']}, operations={operations}), "
        f"residuals={_tuple_text([_view(*view) for view in entries['residuals']])})"
    )


def _view(shape: Any, strides: Any, dtype: str) -> str:
    return f"View(shape={shape}, strides={strides}, dtype={dtype!r})"


def _operation(op: str, inputs: Any, outputs: Any, attributes: Any) -> str:
    types = _tuple_text([f"TensorType(shape={shape}, dtype={dtype!r})" for shape, dtype in outputs])
    return f"Operation(op={op!r}, inputs={inputs}, outputs={types}, attributes={attributes})"


def _spec(entries: dict[str, Any]) -> str:
    (machine, lanes, registers), (l1, l2, l3) = entries["registers"], entries["caches"]
    name, llvm_cpu, features = _INSTRUCTION_SETS[machine, lanes, registers]
    return (
        f"CpuSpec(isa=InstructionSet(name={name!r}, machine={machine!r}, llvm_cpu={llvm_cpu!r}, "
        f"lanes={lanes}, registers={registers}, features={features}), "
        f"threads={entries['threads']}, l1={l1}, l2={l2}, l3={l3})"
    )


def _tuple_text(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
