"""The compiler's last check: the bundle against ONNX Runtime on the original model."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from slicewright.pipeline.frontend.errors import brief
from slicewright.pipeline.frontend.exactness import exact_sums
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.frontend.protos import all_nodes
from slicewright.pipeline.frontend.samples import sample_inputs
from slicewright.pipeline.passes.layers import Unit
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.runtime.runner import Runner
from slicewright.pipeline.verification.compare import HALF_TOLERANCE, TOLERANCE, Difference, compare
from slicewright.pipeline.verification.locate import check_units
from slicewright.pipeline.verification.reference import (
    Source,
    Tensors,
    compare_normalised,
    open_original,
    run_nodes,
    run_session,
)
from slicewright.pipeline.verification.repair import Repairs, repair
from slicewright.pipeline.verification.sensitivity import downstream, is_random, jumps
from slicewright.targets.errors import SlicewrightError

__all__ = ["Repairs", "Verdict", "VerificationError", "Verifier"]

LOOP_SECONDS = 20.0  # made-up inputs may never end a Loop
_JUMPS_NOTE = (
    "compared layer by layer, because the model rounds, compares or ranks values, and at the boundaries "
    "some fall on the other side"
)


class VerificationError(SlicewrightError):
    """The compiled model differs from ONNX Runtime beyond repair, or the given samples are unusable."""


@dataclass(frozen=True)
class Verdict:
    error: float | None = None  # over the peak; None if the bundle is unverified or must be repaired
    note: str = ""  # why it is unverified, or how the comparison was limited
    repairs: Repairs | None = None  # if given: compile again with these, and verify again


class Verifier:
    """Runs the reference at once, so that unusable samples are refused before anything is compiled."""

    def __init__(self, model: Source, graph: Graph, samples: Mapping[str, Any] | None = None) -> None:
        self._model: Source | None = model if isinstance(model, onnx.ModelProto) else Path(model)
        self._graph = graph
        self._notes: list[str] = []
        self._expected: Tensors = {}
        # ONNX Runtime rounds a float16 model's inner tensors, also where its outputs are float32.
        halves = any(tensor.dtype == "float16" for tensor in graph.types.values())
        self._tolerance = HALF_TOLERANCE if halves else TOLERANCE
        self.inputs: Tensors | None = None  # valid ones, if any are known
        # What the graph alone calls for, to compile with at first.
        self.first_repairs = Repairs(largest_tile=dict.fromkeys(exact_sums(graph), 0))
        if samples is None:
            self._make_up_inputs()
        else:
            self._take_inputs(samples)
        random = downstream(graph, filter(is_random, graph.nodes))
        self._random = [name for name in self._expected if name in random]
        if self._random:
            names = ", ".join(map(repr, self._random))
            self._notes.append(f"random outputs can only be compared layer by layer: {names}")

    def verify(
        self, variant: LoadedVariant, route: Sequence[LocalSlice], units: Sequence[Unit], repairs: Repairs
    ) -> Verdict:
        """Run `variant`, compiled from `units` with `repairs`. Raises if it is wrong beyond repair."""
        if self.inputs is None or not self._expected:
            return Verdict(note="; ".join(self._notes))
        with closing(Runner(variant, route)) as runner:
            outputs = runner.run(self.inputs)
        difference = self._compare(outputs, leave_out=self._random)
        if difference.passed and not self._random:
            return Verdict(difference.error, "; ".join(self._notes))

        findings = list(check_units(self._graph, units, variant, route, self.inputs))
        if not any(finding.wrong for finding in findings):
            errors = [finding.difference.error for finding in findings if finding.difference.passed]
            errors.append(self._check_normalisation(self.inputs))
            # Every unit is right, so outputs may differ only where a value has rounded across a boundary.
            jumping = [node for node in self._graph.nodes if jumps(self._graph, node)]
            steady = self._compare(outputs, leave_out={*self._random, *downstream(self._graph, jumping)})
            if steady.passed:
                excuses = [] if difference.passed else [f"{_JUMPS_NOTE}: output {difference}"]
                return Verdict(max(steady.error, *errors), "; ".join(self._notes + excuses))
        if more := repair(repairs, findings):
            return Verdict(note=str(difference), repairs=more)
        raise _beyond_repair(difference, "no layer is left to repair")

    def _compare(self, outputs: Tensors, leave_out: Collection[str]) -> Difference:
        expected = {name: value for name, value in self._expected.items() if name not in leave_out}
        return compare(outputs, expected, self._tolerance)

    def _check_normalisation(self, inputs: Tensors) -> float:
        if self._model is None:
            return 0.0
        difference = compare_normalised(self._model, self._graph, inputs, self._tolerance)
        if not difference.passed:
            raise _beyond_repair(difference, "it already does once the model is normalised")
        return difference.error

    def _reference(self, seconds: float | None = None) -> Callable[[Tensors], Tensors]:
        graph = self._graph
        try:
            assert self._model is not None
            session = open_original(self._model)
        except Exception as error:  # ONNX Runtime's errors have no common base
            self._model = None
            self._notes.append(
                f"compared with the normalised model, as ONNX Runtime refuses the original ({brief(error)})"
            )
            return lambda inputs: run_nodes(graph, graph.nodes, inputs, graph.outputs, seconds)
        return lambda inputs: run_session(session, inputs, graph.outputs, seconds)

    def _make_up_inputs(self) -> None:
        """The first candidate with finite outputs, or else the first that runs at all."""
        advice = "give real ones with --sample-inputs"
        if others := [name for name in self._graph.inputs if name not in self._graph.types]:
            self._notes = [f"no values can be made up for input {others[0]!r}; {advice}"]
            return
        loops = any(node.op_type == "Loop" for node in all_nodes(node.proto for node in self._graph.nodes))
        run, failures = self._reference(LOOP_SECONDS if loops else None), []
        for inputs in _candidates(self._graph):
            try:
                expected = run(inputs)
            except Exception as error:
                failures.append(brief(error))
                continue
            floats = [v for v in expected.values() if isinstance(v, np.ndarray) and v.dtype.kind == "f"]
            finite = all(np.isfinite(value).all() for value in floats)
            if finite or self.inputs is None:
                self.inputs, self._expected = inputs, expected
            if finite:
                return
        if self.inputs is None:
            self._notes = [f"ONNX Runtime fails on made-up inputs; {advice} ({failures[0]})"]
        elif all(_says_nothing(value) for value in self._expected.values()):
            self._notes, self._expected = [f"made-up inputs give no finite output; {advice}"], {}

    def _take_inputs(self, samples: Mapping[str, Any]) -> None:
        self.inputs = _checked_samples(self._graph, samples)
        run = self._reference()
        try:
            self._expected = run(self.inputs)
        except Exception as error:
            if self._model is not None:
                raise VerificationError(
                    f"ONNX Runtime fails on the --sample-inputs. Give valid ones. {brief(error)}"
                ) from error
            self._notes = [f"ONNX Runtime cannot run the model ({brief(error)})"]


def _candidates(graph: Graph) -> Iterator[Tensors]:
    """Ever tamer values: as drawn, then between 0 and 1, then with every integer 1, or 0."""
    drawn = sample_inputs(graph)
    yield drawn
    tame = {name: np.asarray(0.1 + abs(v) % 0.8, v.dtype) for name, v in drawn.items() if v.dtype.kind == "f"}
    if tame:
        yield drawn | tame
    for value in (1, 0):
        if integers := {name: np.full_like(v, value) for name, v in drawn.items() if v.dtype.kind in "iub"}:
            yield drawn | tame | integers


def _says_nothing(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and not np.isfinite(value).any()


def _checked_samples(graph: Graph, samples: Mapping[str, Any]) -> Tensors:
    if set(samples) != set(graph.inputs):
        given, wanted = (", ".join(map(repr, names)) or "nothing" for names in (samples, graph.inputs))
        raise VerificationError(f"--sample-inputs holds {given}, but the model takes {wanted}.")
    checked = dict(samples)
    for name, wanted_type in ((name, graph.types[name]) for name in graph.inputs if name in graph.types):
        array, dtype = np.asarray(samples[name]), np.dtype(wanted_type.dtype)
        same_type = array.dtype.newbyteorder("=") == dtype or (dtype.kind == "O" and array.dtype.kind in "UT")
        if array.shape != wanted_type.shape or not same_type:
            raise VerificationError(
                f"--sample-inputs gives {name!r} as {array.dtype} of shape {array.shape}, but the model "
                f"takes {dtype} of shape {wanted_type.shape}. Convert the array, or change --input-shape."
            )
        checked[name] = array.astype(dtype, copy=False)
    return checked


def _beyond_repair(difference: Difference, cause: str) -> VerificationError:
    return VerificationError(
        f"The compiled model does not agree with ONNX Runtime: {difference}, and {cause}. "
        "If the model magnifies rounding on made-up inputs, give real ones with --sample-inputs."
    )
