"""What `slicewright benchmark` measures: one model, on Slicewright and on ONNX Runtime."""

import hashlib
import logging
import pickle
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from slicewright.pipeline.benchmark.engines import OURS, PEER, load_onnxruntime, load_slicewright
from slicewright.pipeline.benchmark.layers import time_layers
from slicewright.pipeline.benchmark.race import Entrant, race
from slicewright.pipeline.benchmark.results import Comparison
from slicewright.pipeline.benchmark.roofs import measure_roofs
from slicewright.pipeline.frontend.errors import brief
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.ir.graph import Graph
from slicewright.pipeline.model_cache import CachedModel
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.verification.reference import open_original, run_session
from slicewright.pipeline.verification.samples import Drawing, Sample
from slicewright.schedules.workloads import Shape
from slicewright.targets.devices import allowed_cores
from slicewright.targets.errors import SlicewrightError

log = logging.getLogger("slicewright")


def compile_for_benchmark(
    model: Path, shapes: Mapping[str, Shape], inputs: Tensors | None, threads: int | None
) -> Path:
    """The bundle that `compile` makes of the same arguments, kept in the cache."""
    arguments = {"input_shapes": shapes, "sample_inputs": inputs or ()}
    label = hashlib.sha256(pickle.dumps(arguments)).hexdigest()
    cached = CachedModel(model, {"cpu": {}}, threads)
    cached.obtain(label, lambda: arguments)
    return cached.path(label)


def first_cores(threads: int | None) -> list[int]:
    allowed = allowed_cores()
    if threads and threads > len(allowed):
        raise SlicewrightError(
            f"--threads {threads} is more than the cores allowed, which are {len(allowed)}."
        )
    return list(allowed[:threads])


def choose_sample(model: Path, bundle: Path, shapes: Mapping[str, Shape], inputs: Tensors | None) -> Sample:
    """The user's inputs, or made-up ones. With no `shapes`, they have the bundle's typical sizes."""
    loaded = LoadedBundle(bundle)
    first = loaded.variants[0]
    if inputs is not None:
        inputs = loaded.check_inputs(inputs)[1]
        return make_sample(model, first.outputs, inputs)
    typical = {name: first.types[name].shape for name in first.inputs if name in first.types}
    graph = load_graph(model, shapes or typical)
    sample = make_up_sample(model, graph.at(graph.sizes.typical))
    loaded.check_inputs(sample.inputs)
    return sample


def make_sample(model: Path, outputs: list[str], inputs: Tensors) -> Sample:
    reference = _reference(model)
    try:
        return Sample(inputs, run_session(reference, inputs, outputs))
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise SlicewrightError(f"ONNX Runtime fails on the --sample-inputs: {brief(error)}") from error


def make_up_sample(model: Path, graph: Graph) -> Sample:
    drawing = Drawing(graph, partial(run_session, _reference(model), outputs=graph.outputs))
    if not (samples := drawing.samples()):
        raise SlicewrightError(
            f"ONNX Runtime fails on made-up inputs ({drawing.failures[0]}). Give --sample-inputs."
        )
    return samples[0]


def _reference(model: Path) -> Any:
    """ONNX Runtime with no optimisation, so that it computes what the file says, operator by operator."""
    try:
        return open_original(model, types={})
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise SlicewrightError(f"ONNX Runtime cannot open {model}: {brief(error)}") from error


def measure(
    model: Path, bundle: Path, sample: Sample, cores: list[int], seconds: float, by_layer: bool
) -> Comparison:
    log.info("Timing Slicewright and ONNX Runtime in turns")
    entrants = {OURS: Entrant(load_slicewright, bundle), PEER: Entrant(load_onnxruntime, model)}
    timings, failures = race(entrants, sample, cores, seconds)
    for engine, cause in failures.items():
        raise SlicewrightError(f"{engine} cannot run {model}: {cause}")
    comparison = Comparison(model=model.stem, cores=cores, timings=timings)
    if by_layer:
        log.info("Timing the layers, and the machine's peaks")
        comparison.layers = time_layers(model, bundle, sample.inputs, cores, seconds / 4)
        comparison.roofs = measure_roofs(tuple(cores))
    return comparison
