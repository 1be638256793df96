"""Writes and reads the one form of Relax function in use here: a list of calls that return tuples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax


@dataclass(frozen=True)
class Step:
    """A call, with the variables that its tuple is unpacked into."""

    callee: relax.Expr  # a function of the module, or the operator for external calls
    arguments: list[relax.Expr]
    results: list[relax.Var]


class Body:
    def __init__(self, parameters: Sequence[relax.Var]) -> None:
        self.parameters = list(parameters)
        self._bindings: list[relax.VarBinding] = []

    def call(self, callee: relax.Expr, arguments: Sequence[relax.Expr], results: Sequence[relax.Var]) -> None:
        returned = relax.Var("results", relax.TupleType([result.ty for result in results]))
        external = [] if isinstance(callee, relax.GlobalVar) else [returned.ty]
        self._bindings.append(relax.VarBinding(returned, relax.Call(callee, list(arguments), None, external)))
        for position, result in enumerate(results):
            self._bindings.append(relax.VarBinding(result, relax.TupleGetItem(returned, position)))

    def call_external(self, name: str, arguments: Sequence[relax.Var], results: Sequence[relax.Var]) -> None:
        self.call(tvm.ir.Op.get("relax.call_pure_packed"), [relax.ExternFunc(name), *arguments], results)

    def returning(self, results: Sequence[relax.Var]) -> relax.Function:
        body = relax.SeqExpr([relax.BindingBlock(self._bindings)], relax.Tuple(list(results)))
        return relax.Function(self.parameters, body, relax.TupleType([result.ty for result in results]))


def add_function(
    builder: relax.BlockBuilder,
    name: str,
    function: relax.Function,
    attributes: Mapping[str, Any] | None = None,
) -> relax.GlobalVar:
    return builder.add_func(
        builder.normalize(function.with_attr({"global_symbol": name, **(attributes or {})})), name
    )


def read_steps(function: relax.Function) -> list[Step]:
    steps: list[Step] = []
    for block in function.body.blocks:
        for binding in block.bindings:
            if isinstance(binding.value, relax.Call):
                steps.append(Step(binding.value.op, list(binding.value.args), []))
            else:
                steps[-1].results.append(binding.var)
    return steps


def returned(function: relax.Function) -> list[relax.Var]:
    return list(function.body.body.fields)
