"""Gemm becomes MatMul and Add. Its transposes and scales fold away where the operands are constant."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node


def lower_gemm(builder: Builder, node: Node) -> bool:
    if node.op != "Gemm" or builder.dtype(node.inputs[0]) != "float32":
        return False
    given = node.attributes

    def oriented(position: int, flag: str) -> str:
        name = node.inputs[position]
        return builder.add(f"{node.name}/{flag}", "Transpose", [name], perm=[1, 0]) if given[flag] else name

    def scaled(name: str, factor: str) -> str:
        value = builder.new_constant(f"{node.name}/{factor}", np.array(given[factor], np.float32))
        return name if given[factor] == 1 else builder.add(f"{node.name}/{factor}", "Mul", [name, value])

    result = scaled(builder.add(node.name, "MatMul", [oriented(0, "transA"), oriented(1, "transB")]), "alpha")
    if len(node.inputs) > 2 and given["beta"] != 0:
        builder.add(f"{node.name}/bias", "Add", [result, scaled(node.inputs[2], "beta")], node.outputs[0])
    else:
        builder.alias(node.outputs[0], result)
    return True
