"""Turns a stage's function into machine code with a plain C signature and no need of TVM's runtime."""

import tvm
from tvm import tirx

from slicewright.targets.cpu import DOT_PRODUCTS, InstructionSet


def llvm_target(isa: InstructionSet) -> tvm.target.Target:
    # Every x86 CPU with AVX2 has PREFETCHW or ignores it.
    features = ["+prfchw"] if "avx2" in isa.features else []
    features += [f"+{name}" for flag, name in DOT_PRODUCTS.items() if flag in isa.features]
    triple = f"{isa.machine}-linux-gnu"
    return tvm.target.Target({"kind": "llvm", "mtriple": triple, "mcpu": isa.llvm_cpu, "mattr": features})


def generate(function: tirx.PrimFunc, symbol: str, isa: InstructionSet) -> tvm.runtime.Module:
    """An LLVM module, for `write_to_file("x.o")` or `inspect_source("asm")`."""
    target = llvm_target(isa)
    module = tvm.IRModule({symbol: function.with_attr({"global_symbol": symbol, "target": target})})
    return tvm.get_global_func("target.build.llvm")(tirx.transform.LowerIntrin()(module), target)
