"""The inputs that a bundle is checked on, with ONNX Runtime's outputs for them."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from slicewright.pipeline.frontend.errors import brief
from slicewright.pipeline.frontend.samples import sample_inputs
from slicewright.pipeline.ir.graph import Graph
from slicewright.pipeline.verification.compare import is_float
from slicewright.pipeline.verification.errors import VerificationError
from slicewright.pipeline.verification.reference import Tensors

_MOST_SAMPLES = 8
_SPARE_SECONDS = 0.3  # of ONNX Runtime's time, for the samples after the first
_BRANCH_SEEDS = 3  # a setting at, above and below the number that it is compared with


class Sample(NamedTuple):
    inputs: Tensors
    expected: Tensors


class Drawing:
    """Makes up samples. `run` is the reference."""

    def __init__(self, graph: Graph, run: Callable[[Tensors], Tensors]) -> None:
        self._graph, self._run = graph, run
        self.failures: list[str] = []
        self._seconds = 0.0  # of the last run

    def samples(self, several: bool = True) -> list[Sample]:
        """As many with finite outputs as are cheap, or else the first that runs at all, or none."""
        fallback = []
        for seed in range(_BRANCH_SEEDS if any(node.op == "If" for node in self._graph.nodes) else 1):
            for tameness, inputs in enumerate(_candidates(self._graph, seed)):
                if sample := self._try(inputs):
                    if _is_finite(sample):
                        return [sample, *(self._others(seed, tameness) if several else ())]
                    fallback.append(sample)
        return fallback[:1]

    def _others(self, first_seed: int, tameness: int) -> Iterator[Sample]:
        spent = 0.0
        for seed in range(first_seed + 1, first_seed + _MOST_SAMPLES):
            spent += self._seconds
            if spent > _SPARE_SECONDS:
                return
            sample = self._try(list(_candidates(self._graph, seed))[tameness])
            if sample and _is_finite(sample):
                yield sample

    def _try(self, inputs: Tensors) -> Sample | None:
        began = time.thread_time()
        try:
            return Sample(inputs, self._run(inputs))
        except Exception as error:  # ONNX Runtime's errors have no common base
            self.failures.append(brief(error))
            return None
        finally:
            self._seconds = time.thread_time() - began


def _is_finite(sample: Sample) -> bool:
    return all(np.isfinite(value).all() for value in sample.expected.values() if is_float(value))


def _candidates(graph: Graph, seed: int) -> Iterator[Tensors]:
    """Ever tamer values: as drawn, then between 0 and 1, then with every integer 1, or 0."""
    drawn = sample_inputs(graph, seed)
    yield drawn
    tame = {name: np.asarray(0.1 + abs(v) % 0.8, v.dtype) for name, v in drawn.items() if v.dtype.kind == "f"}
    if tame:
        yield drawn | tame
    for value in (1, 0):
        if integers := {name: np.full_like(v, value) for name, v in drawn.items() if v.dtype.kind in "iub"}:
            yield drawn | tame | integers


def sampled_sizes(graph: Graph, samples: Mapping[str, Any]) -> list[int]:
    """The values that the samples give the open sizes. `checked_inputs` refuses wrong names and ranks."""
    shapes = {
        name: np.shape(samples[name]) for name in graph.inputs if name in samples and name in graph.types
    }
    sizes = graph.sizes.read(
        {name: x for name, x in shapes.items() if len(x) == len(graph.types[name].shape)}
    )
    for source, size in zip(graph.sizes.sources, sizes, strict=True):
        if not source.symbol.low <= size <= source.symbol.high:
            raise VerificationError(
                f"--sample-inputs gives {source.name} as {size}, outside its range of "
                f"{source.symbol.low}:{source.symbol.high}. Give another sample, or change --input-shape."
            )
    if unmet := graph.sizes.unmet(sizes):
        raise VerificationError(
            f"The sizes of the --sample-inputs do not suit {unmet.cause}. Give valid ones."
        )
    return sizes


def checked_inputs(graph: Graph, samples: Mapping[str, Any]) -> Tensors:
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
