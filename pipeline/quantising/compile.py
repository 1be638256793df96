"""Chooses the layers to quantise, compiles the result, and measures what that cost and gained."""

import re
import shutil
import statistics
import tempfile
import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from slicewright.pipeline.bundle.manifest import QuantisationRecord, read_manifest, write_manifest
from slicewright.pipeline.bundle.staging import staged
from slicewright.pipeline.compiler import compile_bundle
from slicewright.pipeline.frontend.evaluate import open_session
from slicewright.pipeline.frontend.read import read_model
from slicewright.pipeline.job import Job, log, make_cases
from slicewright.pipeline.planning.report.page import unit_times
from slicewright.pipeline.quantising.calibrate import calibrate, prepare
from slicewright.pipeline.quantising.insert import quantisable, quantised
from slicewright.pipeline.quantising.samples import Request, Samples, split_samples
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.model import load
from slicewright.pipeline.verification.compare import compare, is_float
from slicewright.pipeline.verification.reference import run_session
from slicewright.targets.errors import SlicewrightError

Run = Callable[[Request], dict[str, Any]]
_RANKING_SAMPLES = 2  # on which each layer is tried alone
_RACE_SECONDS = 0.5


def compile_quantised(job: Job, files: Sequence[Mapping[str, Any]], output: Path) -> None:
    """`files` are the real inputs. The job's cases have none yet."""
    source = job.model if isinstance(job.model, onnx.ModelProto) else read_model(job.model)
    if any(re.search("uantize|^QLinear|Integer$", node.op_type) for node in source.graph.node):
        log.warning("The model is quantised already, so it is compiled as it is.")
        compile_bundle(_for_samples(job, files), output)
        return
    if not files:
        raise SlicewrightError(
            "--precision int8 needs real inputs to calibrate with, as made-up ones have other ranges. "
            "Give some with --sample-inputs real.npz."
        )
    with staged(output) as folder, tempfile.TemporaryDirectory(prefix="slicewright-") as work:
        model = prepare(job.model, Path(work))
        samples = split_samples(model, files, job.cases[0].shapes)
        if job.max_error is not None and not samples.held_out:
            raise SlicewrightError(
                "--max-error is measured on samples that calibration has not seen, so it needs at least two. "
                "Stack them along the first axis of each array in --sample-inputs."
            )
        bundle, record = _Quantiser(job, model, samples, Path(work)).run()
        shutil.copytree(bundle, folder, dirs_exist_ok=True)
        write_manifest(folder, read_manifest(folder).model_copy(update={"quantisation": record}))


def _for_samples(job: Job, samples: Sequence[Mapping[str, Any]]) -> Job:
    """The job of compiling a model as it is."""
    cases = make_cases([case.shapes for case in job.cases if case.shapes], samples)
    return replace(job, cases=cases, precision=None, max_error=None)


class _Quantiser:
    def __init__(self, job: Job, model: onnx.ModelProto, samples: Samples, folder: Path) -> None:
        self._limit, self._model, self._samples, self._folder = job.max_error, model, samples, folder
        self._judged = samples.held_out or samples.calibrating
        self._job = _for_samples(job, samples.calibrating[:1])
        log.info("Calibrating on %d samples", len(samples.calibrating))
        onnx.save(model, folder / "float32.onnx")
        self._ranges = calibrate(folder / "float32.onnx", samples.calibrating, folder)
        self._layers = quantisable(model, self._ranges)
        self._expected = list(map(self._on_onnx_runtime([]), self._judged))

    def run(self) -> tuple[Path, QuantisationRecord]:
        layers, limit, first = self._layers, self._limit, 0
        if not layers:
            raise SlicewrightError(
                "The model has no float32 convolution or dense layer to quantise. Leave out --precision."
            )
        log.info("Compiling in float32, to compare with")
        plain = self._compile([], "float32", strict=False, dump_ir=None)
        bundle = self._compile(layers, "int8")
        error = self._bundle_error(bundle, layers)
        if limit is not None and error > limit:
            layers = self._worst_first(_layer_seconds(plain), _layer_seconds(bundle))

            def is_within(kept: int) -> bool:
                return self._error(self._on_onnx_runtime(layers[kept:])) <= limit

            first = bisect_left(range(len(layers)), True, lo=1, key=is_within) - 1
        # Our kernels break ties in their own way, so the bundle has the last word.
        while limit is not None and error > limit:
            if (first := first + 1) > len(layers):
                raise SlicewrightError(f"Even in float32 the error is {error:.1e}. Raise --max-error.")
            log.info("Keeping %d of %d layers in float32", first, len(layers))
            bundle = self._compile(layers[first:], "int8")
            error = self._bundle_error(bundle, layers[first:])
        return bundle, QuantisationRecord(
            layers=len(layers) - first,
            kept=layers[:first],
            calibrating=len(self._samples.calibrating),
            held_out=len(self._samples.held_out),
            error=error,
            speedup=_speedup(plain, bundle, self._judged[0]),
        )

    def _compile(self, layers: Sequence[str], name: str, **changes: Any) -> Path:
        model = quantised(self._model, self._ranges, layers)
        compile_bundle(replace(self._job, model=model, **changes), self._folder / name)
        return self._folder / name

    def _on_onnx_runtime(self, layers: Sequence[str]) -> Run:
        session = open_session(quantised(self._model, self._ranges, layers).SerializeToString())
        return lambda inputs: run_session(session, inputs, [output.name for output in session.get_outputs()])

    def _bundle_error(self, bundle: Path, layers: Sequence[str]) -> float:
        """A bundle for another machine is stood in for by its model."""
        return self._error(load(bundle).run if _runs_here(bundle) else self._on_onnx_runtime(layers))

    def _error(self, run: Run, count: int | None = None) -> float:
        """The worst of the samples, over the output's peak. Labels count only if nothing else does."""
        errors = []
        for inputs, expected in zip(self._judged[:count], self._expected, strict=False):
            found, floats = run(inputs), {name: x for name, x in expected.items() if is_float(x)}
            for name, wanted in (floats or expected).items():
                difference = compare(found, {name: wanted})
                errors.append(difference.error if floats else difference.share)
        return max(errors)

    def _worst_first(self, before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
        """By the error that each causes alone, over the time that it saves. Without times, by the error."""
        log.info("Trying each of %d layers alone", len(self._layers))
        least = 1e-3 * sum(before.values()) / len(self._layers) or 1.0

        def harm(layer: str) -> float:
            saved = before.get(layer, 0) - after.get(layer, 0)
            return self._error(self._on_onnx_runtime([layer]), _RANKING_SAMPLES) / max(saved, least)

        return sorted(self._layers, key=harm, reverse=True)


def _runs_here(bundle: Path) -> bool:
    return LoadedBundle(bundle).variants[0].plan.measured_seconds is not None and any(
        processor.present for processor in read_manifest(bundle).processors
    )


def _layer_seconds(bundle: Path) -> dict[str, float]:
    """By ONNX node: the measured time of its unit."""
    variant = LoadedBundle(bundle).variants[0]
    times = unit_times(variant.profile, variant.plan)
    return {
        node: times[part.processor][number] or 0.0
        for part in variant.plan.slices
        for number in (range(part.start, part.end) if part.processor in times else ())
        for layer in variant.units[number].layers
        for node in layer.nodes
    }


def _speedup(plain: Path, bundle: Path, inputs: Request) -> float | None:
    """The median of turns in which each runs twice, the first time to fill the caches."""
    if not (_runs_here(plain) and _runs_here(bundle)):
        return None

    def seconds(run: Run) -> float:
        run(inputs)
        began = time.perf_counter()
        run(inputs)
        return time.perf_counter() - began

    before, after, ratios, ends = (
        load(plain).run,
        load(bundle).run,
        list[float](),
        time.monotonic() + _RACE_SECONDS,
    )
    while len(ratios) < 3 or time.monotonic() < ends:
        ratios.append(seconds(before) / seconds(after))
    return statistics.median(ratios)
