"""The tests that come with the `onnx` package, and how one is judged."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from slicewright import backend
from slicewright.pipeline.bundle.manifest import read_manifest
from slicewright.pipeline.frontend.errors import brief
from slicewright.pipeline.frontend.evaluate import open_session
from slicewright.pipeline.verification.compare import compare
from slicewright.targets.errors import SlicewrightError

CONSTANT = "+constants"  # ends the name of a test whose operands after the first are made weights


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    rtol: float
    atol: float

    @property
    def tensor_typed(self) -> bool:
        graph = self.model.graph
        return all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output))

    @property
    def operator(self) -> str:
        nodes = self.model.graph.node
        return nodes[0].op_type if len(nodes) == 1 and "_expanded" not in self.name else "(several)"


def load_cases() -> list[Case]:
    """ONNX's tests give weights and axes at run time, which real models do not. So each also gets a twin."""
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    cases = []
    for test in tests:
        inputs, outputs = ([_value(item) for item in part] for part in test.data_sets[0])
        cases.append(Case(test.name, test.model, inputs, outputs, test.rtol, test.atol))
    twins = [
        case for case in cases if case.tensor_typed and len(case.inputs) > 1 and case.operator != "(several)"
    ]
    return cases + [_with_constants(case) for case in twins]


def _value(item: Any) -> Any:
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def _with_constants(case: Case) -> Case:
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, array in zip(model.graph.input[1:], case.inputs[1:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
    del model.graph.input[1:]
    model.ir_version = max(model.ir_version, 4)
    return replace(case, name=case.name + CONSTANT, model=model, inputs=case.inputs[:1])


def judge(case: Case, targets: str) -> dict[str, Any]:
    """The outcomes are the rows of `table.py`."""
    result = {"name": case.name, "operator": case.operator, "tensor_typed": case.tensor_typed}
    try:
        feeds = {value.name: item for value, item in zip(case.model.graph.input, case.inputs, strict=True)}
        peer = open_session(case.model.SerializeToString()).run(None, feeds)
    except Exception:
        peer = None
    result["ort_passes"] = peer is not None and _agree(case, case.outputs, peer)
    try:
        prepared = backend.prepare(case.model, targets=targets)
        outputs = list(prepared.run(case.inputs))
    except SlicewrightError as error:
        return result | {"outcome": "refused", "detail": brief(error)}
    except Exception as error:
        return result | {"outcome": "error", "detail": f"{type(error).__name__}: {brief(error)}"}
    variant = read_manifest(prepared.bundles[0]).variants[0]
    native = {unit.native for unit in variant.units}
    where = "mixed" if len(native) == 2 else "ort" if native == {False} else "native"
    result |= {"repairs": variant.verification.repairs, "detail": variant.verification.note}
    if _agree(case, case.outputs, outputs):
        return result | {"outcome": where}
    if "random outputs" in variant.verification.note:
        return result | {"outcome": "random"}
    if compare({"": outputs}, {"": list(case.outputs)}).passed:
        return result | {"outcome": "close"}
    # ONNX Runtime is the reference: where it departs from the test's data, so does Slicewright.
    follows = peer is not None and not result["ort_passes"] and _agree(case, peer, outputs)
    return result | {"outcome": "as_ort" if follows else "wrong"}


def _agree(case: Case, expected: Any, found: Any) -> bool:
    """By the test's own tolerances, as ONNX's runner checks."""
    if isinstance(expected, list | tuple):
        alike = isinstance(found, list | tuple) and len(found) == len(expected)
        return alike and all(_agree(case, *pair) for pair in zip(expected, found, strict=True))
    expected, found = np.asarray(expected), np.asarray(found)
    if expected.shape != found.shape or expected.dtype != found.dtype:
        return False
    if expected.dtype.kind in "fc":
        return np.allclose(found, expected, case.rtol, case.atol, equal_nan=True)
    return np.array_equal(found, expected)
