"""The compiler's last check: the bundle against ONNX Runtime on the original model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from slicewright.pipeline.frontend.errors import brief
from slicewright.pipeline.frontend.exactness import exact_sums
from slicewright.pipeline.frontend.protos import all_nodes
from slicewright.pipeline.ir.graph import Graph
from slicewright.pipeline.ir.layers import Unit
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.runtime.runner import Runner
from slicewright.pipeline.verification.boundaries import Shadow
from slicewright.pipeline.verification.compare import (
    HALF_TOLERANCE,
    MARGIN,
    TOLERANCE,
    Difference,
    compare,
    is_float,
    peak,
    worst,
)
from slicewright.pipeline.verification.errors import VerificationError
from slicewright.pipeline.verification.locate import check_units
from slicewright.pipeline.verification.providers import blame_providers
from slicewright.pipeline.verification.quiet import larger_peaks, quiet_peaks
from slicewright.pipeline.verification.reference import (
    Source,
    Tensors,
    byte_types,
    fixed_for,
    open_original,
    run_nodes,
    run_normalised_and_original,
    run_session,
)
from slicewright.pipeline.verification.repair import Repairs, repair, widen_margin
from slicewright.pipeline.verification.samples import Drawing, Sample, checked_inputs, sampled_sizes
from slicewright.pipeline.verification.sensitivity import downstream, is_random, jumps
from slicewright.pipeline.verification.trials import trial_sizes

__all__ = ["Repairs", "Verdict", "VerificationError", "Verifier"]

LOOP_SECONDS = 20.0  # made-up inputs may never end a Loop
_FLIPS = "the model rounds, compares or ranks values, and a few that lie at a boundary fall on the other side"
_QUIET = "the samples leave {} so near zero that ONNX Runtime's own rounding shows"
_MARGIN_NOTE = "the model magnifies rounding, so other inputs may pass the tolerance"


@dataclass(frozen=True)
class Verdict:
    error: float | None = None  # over the peak; None if the bundle is unverified or must be repaired
    note: str = ""  # why it is unverified, or how the comparison was limited
    repairs: Repairs | None = None  # if given: compile again with these, and verify again
    difference: str = ""  # how the outputs really differ, where that is excused and `error` is the layers'


class Verifier:
    """Runs the reference at once, so that unusable samples are refused before anything is compiled."""

    def __init__(
        self,
        model: Source,
        graph: Graph,
        samples: Mapping[str, Any] | None = None,
        limit: float = TOLERANCE,
        max_error: float | None = None,
    ) -> None:
        """`limit` is the precision's tolerance, and `max_error` the user's own."""
        # ONNX Runtime rounds a float16 model's inner tensors, also where its outputs are float32.
        halves = any(tensor.dtype == "float16" for tensor in graph.types.values())
        self.tolerance = max_error or max(limit, HALF_TOLERANCE if halves else TOLERANCE)
        sizes = graph.sizes.typical if samples is None else sampled_sizes(graph, samples)
        self._main = main = _Check(model, graph, sizes, self.tolerance, samples)
        self.inputs = main.inputs  # valid ones of the typical sizes, if any are known
        # What the graph alone calls for, to compile with at first.
        exact = exact_sums(graph)
        self.first_repairs = Repairs(largest_tile=dict.fromkeys(exact, 0), exact=exact)
        self._trials: dict[str, _Check] = {}
        if sizes != graph.sizes.typical:
            self.inputs = _Check(model, graph, graph.sizes.typical, self.tolerance, like=main).inputs
        for trial in trial_sizes(graph) if main.inputs else ():
            named = (f"{x.name}={n}" for x, n in zip(graph.sizes.sources, trial, strict=True) if not x.late)
            self._trials[", ".join(named)] = _Check(model, graph, trial, self.tolerance, like=main)
        for check in (main, *self._trials.values()):
            check.close_reference()

    def verify(
        self, variant: LoadedVariant, route: Sequence[LocalSlice], units: Sequence[Unit], repairs: Repairs
    ) -> Verdict:
        """Run `variant`, compiled from `units` with `repairs`. Raises if it is wrong beyond repair."""
        verdict = self._main.verify(variant, route, units, repairs)
        for sizes, trial in self._trials.items():
            if verdict.repairs is not None or verdict.error is None:
                break
            try:
                found = trial.verify(variant, route, units, repairs)
            except VerificationError as error:
                raise VerificationError(f"With {sizes}: {error}") from error
            if found.repairs is not None:
                verdict = replace(found, note=f"{found.note}, with {sizes}")
            elif found.error is not None:  # ONNX Runtime itself fails at some sizes, such as 0
                verdict = max(verdict, found, key=lambda one: (bool(one.difference), one.error))
        return verdict


class _Check:
    """Compares the bundle with the reference at one set of sizes."""

    def __init__(
        self,
        model: Source,
        graph: Graph,
        sizes: Sequence[int],
        tolerance: float,
        samples: Mapping[str, Any] | None = None,
        like: "_Check | None" = None,
    ) -> None:
        """One that is `like` another shares its session and its outputs' peaks, and makes up one sample."""
        # None once the original, run as it is written, is not the reference.
        self._model: Source | None = model if isinstance(model, onnx.ModelProto) else Path(model)
        self._open, self._graph, self._like = graph, graph.at(sizes), like
        self._session: Any = like and like._session
        self._notes: list[str] = []
        self._samples: list[Sample] = []
        self._tolerance = tolerance
        self.inputs: Tensors | None = None  # valid ones, if any are known
        if samples is None:
            self._make_up_inputs()
        else:
            self._take_inputs(samples)
        if like:
            self._samples = [one for one in self._samples if not _has_guessed_shape(self._graph, one)]
        random = downstream(graph, filter(is_random, graph.nodes))
        self._random = [name for name in graph.outputs if name in random and self._samples]
        # One sample's output may be near zero by chance, above all if it is a single number.
        self._peaks: dict[str, float] = larger_peaks(
            like._peaks if like else {},
            *({name: peak(x) for name, x in one.expected.items()} for one in self._samples),
        )
        if self._random:
            names = ", ".join(map(repr, self._random))
            self._notes.append(f"random outputs can only be compared layer by layer: {names}")

    def verify(
        self, variant: LoadedVariant, route: Sequence[LocalSlice], units: Sequence[Unit], repairs: Repairs
    ) -> Verdict:
        if not self._samples:
            return Verdict(note="; ".join(self._notes))
        outputs = self._run(variant, route)
        real, inputs = self._compare(outputs, self._peaks, self._random)
        enough = real.passed and not self._random  # to pass, though perhaps with no margin
        if enough and real.error <= MARGIN * self._tolerance:
            return Verdict(real.error, "; ".join(self._notes))

        graph = fixed_for(self._open, inputs)
        quiet = quiet_peaks(graph, graph.nodes, inputs, graph.outputs)
        peaks = larger_peaks(self._peaks, quiet)
        judged, inputs = self._compare(outputs, peaks, self._random)
        graph = fixed_for(self._open, inputs)
        jumped = downstream(graph, [node for node in graph.nodes if jumps(graph, node)])
        if not (judged.passed or jumped or self._random) and self._adopt_optimised(outputs, judged):
            return self.verify(variant, route, units, repairs)
        shadow = Shadow(graph, inputs) if self._random or (jumped and not judged.passed) else None
        findings = list(check_units(graph, units, variant, route, inputs, shadow, self._tolerance))
        right = enough or not any(finding.wrong for finding in findings)
        excuses = [_QUIET.format(", ".join(map(repr, quiet)))] if quiet and not enough else []
        if right and shadow:
            excuses += [] if judged.passed else [_FLIPS]
            steady = self._compare(outputs, peaks, {*self._random, *jumped})[0]
            judged = worst([steady, shadow.difference(self._tolerance), self._check_normalisation(inputs)])
        elif right and not judged.passed:
            self._check_normalisation(inputs)

        if right and not judged.passed:
            blame_providers(
                route, real, lambda other: self._compare(self._run(variant, other), peaks, self._random)[0]
            )
        if not (right and judged.passed):
            if more := repair(repairs, findings):
                return Verdict(note=str(real), repairs=more)
            raise _beyond_repair(real, "no layer is left to repair")
        notes = [f"compared layer by layer, because {', and '.join(excuses)}"] if excuses else []
        if judged.error > MARGIN * self._tolerance:
            if more := widen_margin(repairs, findings):
                return Verdict(note=f"{judged}, too near the tolerance", repairs=more)
            notes.append(_MARGIN_NOTE)
        note = "; ".join(self._notes + notes)
        if enough:
            return Verdict(real.error, note)
        error = max([judged.error, *(one.difference.error for one in findings if one.difference.passed)])
        return Verdict(error, note, difference="" if real.passed else str(real))

    def _run(self, variant: LoadedVariant, route: Sequence[LocalSlice]) -> list[Tensors]:
        with closing(Runner(variant, route)) as runner:
            return [runner.run(sample.inputs) for sample in self._samples]

    def close_reference(self) -> None:
        """Its session holds a copy of the weights."""
        self._session = None

    def _compare(
        self, outputs: Sequence[Tensors], peaks: Mapping[str, float], leave_out: Collection[str]
    ) -> tuple[Difference, Tensors]:
        """The worst difference, and the inputs that gave it."""
        differences = [
            compare(
                found, {n: x for n, x in one.expected.items() if n not in leave_out}, self._tolerance, peaks
            )
            for found, one in zip(outputs, self._samples, strict=True)
        ]
        largest = worst(differences)
        return largest, self._samples[differences.index(largest)].inputs

    def _adopt_optimised(self, outputs: Sequence[Tensors], difference: Difference) -> bool:
        """Turn ONNX Runtime's optimisations on, if most of the difference goes with that.

        That is how people run it. It folds scales as we do, and sums in other orders.
        """
        if self._model is None:
            return False
        try:
            session = open_original(self._model, optimised=True)
            samples = [Sample(x, run_session(session, x, self._graph.outputs)) for x, _ in self._samples]
        except Exception:  # ONNX Runtime's errors have no common base
            return False
        pairs = zip(outputs, samples, strict=True)
        left = worst(compare(found, one.expected, self._tolerance, self._peaks) for found, one in pairs)
        if not (left.passed or left.error < difference.error / 2):
            return False
        self._model, self._samples = None, samples
        self._notes.append(f"compared with ONNX Runtime's optimisations on; with them off, {difference}")
        return True

    def _check_normalisation(self, inputs: Tensors) -> Difference:
        if self._model is None:
            return Difference()
        graph = fixed_for(self._open, inputs)
        normalised, original = run_normalised_and_original(self._model, graph, inputs)
        difference = compare(normalised, original, self._tolerance, self._peaks)
        if difference.error > MARGIN * self._tolerance:
            quiet = quiet_peaks(graph, graph.nodes, inputs, list(original))
            difference = compare(normalised, original, self._tolerance, larger_peaks(self._peaks, quiet))
        if not difference.passed:
            raise _beyond_repair(difference, "it already does once the model is normalised")
        return difference

    def _reference(self, seconds: float | None = None) -> Callable[[Tensors], Tensors]:
        graph = self._graph
        try:
            assert self._model is not None
            session = self._session = self._session or open_original(
                self._model, types=byte_types(graph) or None
            )
        except Exception as error:  # ONNX Runtime's errors have no common base
            self._model = None
            self._notes.append(
                f"compared with the normalised model, as ONNX Runtime refuses the original ({brief(error)})"
            )
            return lambda inputs: run_nodes(
                fixed_for(self._open, inputs), graph.nodes, inputs, graph.outputs, seconds
            )
        return lambda inputs: run_session(session, inputs, graph.outputs, seconds)

    def _make_up_inputs(self) -> None:
        advice = "give real ones with --sample-inputs"
        if others := [name for name in self._graph.inputs if name not in self._graph.types]:
            self._notes = [f"no values can be made up for input {others[0]!r}; {advice}"]
            return
        loops = any(node.op_type == "Loop" for node in all_nodes(node.proto for node in self._graph.nodes))
        drawing = Drawing(self._graph, self._reference(LOOP_SECONDS if loops else None))
        samples = drawing.samples(several=self._like is None)
        self.inputs = samples[0].inputs if samples else None
        if not samples:
            self._notes = [f"ONNX Runtime fails on made-up inputs; {advice} ({drawing.failures[0]})"]
        elif all(_says_nothing(value) for value in samples[0].expected.values()):
            self._notes = [f"made-up inputs give no finite output; {advice}"]
        else:
            self._samples = samples

    def _take_inputs(self, samples: Mapping[str, Any]) -> None:
        self.inputs = checked_inputs(self._graph, samples)
        run = self._reference()
        try:
            self._samples = [Sample(self.inputs, run(self.inputs))]
        except Exception as error:
            if self._model is not None:
                raise VerificationError(
                    f"ONNX Runtime fails on the --sample-inputs. Give valid ones. {brief(error)}"
                ) from error
            self._notes = [f"ONNX Runtime cannot run the model ({brief(error)})"]


def _has_guessed_shape(graph: Graph, sample: Sample) -> bool:
    """ONNX leaves the -1 in a reshape to `[-1, 0]` undefined, and ONNX Runtime makes an extent up."""
    empty = (name for name in graph.outputs if name in graph.types and not graph.types[name].size)
    return any(
        not np.size(sample.expected[name]) and np.shape(sample.expected[name]) != graph.types[name].shape
        for name in empty
    )


def _says_nothing(value: Any) -> bool:
    return is_float(value) and value.size > 0 and not np.isfinite(value).any()


def _beyond_repair(difference: Difference, cause: str) -> VerificationError:
    return VerificationError(
        f"The compiled model does not agree with ONNX Runtime: {difference}, and {cause}. "
        "If the model magnifies rounding on made-up inputs, give real ones with --sample-inputs."
    )
