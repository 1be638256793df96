"""The module as text, for people."""

import re

import tvm
from tvm import relax

from slicewright.pipeline.ir.functions import WORKLOAD
from slicewright.pipeline.ir.program import PROGRAMS

# How Relax prints an attribute that is a Python value.
_PYTHON_VALUE = re.compile(r'metadata\["ffi\.OpaquePyObject"\]\[\d+\]')


def module_text(module: tvm.IRModule, comments: bool = False) -> str:
    """TVMScript. With `comments`, each call is followed by its workload and the kernels chosen for it."""
    bindings = (
        x for function in module.functions.values() for block in function.body.blocks for x in block.bindings
    )
    notes = {x: note for x in (bindings if comments else ()) if (note := _comment(module, x.value))}
    return _PYTHON_VALUE.sub("...", module.script(obj_to_annotate=notes)) + "\n"


def _comment(module: tvm.IRModule, value: relax.Expr) -> str:
    if not isinstance(value, relax.Call):
        return ""
    if isinstance(value.op, relax.GlobalVar):
        return str(WORKLOAD.get(module[value.op]) or "")
    layer, programs = str(value.attrs["layer"]), PROGRAMS.get(module) or {}
    choices = (f"{kind}: {x.choices[layer]}" for kind, x in programs.items() if layer in x.choices)
    return "; ".join([str(WORKLOAD.of(value) or "no workload"), *choices])
