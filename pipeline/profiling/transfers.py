"""What it costs to move tensors to and from a processor, and to take over from another."""

import time
from collections.abc import Mapping
from functools import partial
from itertools import pairwise

import numpy as np

from slicewright.pipeline.planning.crossings import find_crossings
from slicewright.pipeline.planning.profile import Transfer
from slicewright.pipeline.profiling.statistics import fit_transfer, repeat, typical
from slicewright.pipeline.profiling.summary import summarise
from slicewright.pipeline.profiling.timer import ModelTimer, RunTimes, evenly, long_slices, split
from slicewright.pipeline.runtime.backend import Memory
from slicewright.pipeline.runtime.kinds import KINDS, memory_key
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.targets.processor import Processor

_SAMPLES = 6


def measure_transfers(timer: ModelTimer, processor: Processor) -> tuple[Transfer, Transfer]:
    """Upload and download, fitted on the model's own tensors so that its layout conversions count."""
    variant = timer.variant
    by_size = {
        variant.types[name].nbytes: name
        for unit, able in zip(variant.units, timer.able[processor.name], strict=True)
        if able
        for name in (*unit.inputs, *unit.outputs)
        if name in variant.types and variant.types[name].dtype != "object"
    }
    sizes = evenly(sorted(by_size), _SAMPLES)
    if not sizes:
        return Transfer(), Transfer()
    memory, seconds = timer.workspace.memory(processor), []
    for size in sizes:
        tensor = variant.types[by_size[size]]
        copy = partial(_time_copies, memory, by_size[size], np.ones(tensor.shape, tensor.dtype))
        seconds.append(typical(repeat(copy, 0.01, most=5)))
    uploads, downloads = zip(*seconds, strict=True)
    return fit_transfer(sizes, uploads), fit_transfer(sizes, downloads)


def measure_handover(timer: ModelTimer, processor: Processor) -> Transfer:
    """How much longer a unit takes when the one before it ran on other cores: waking and cache refills."""
    peers = [p for p in timer.processors if p is not processor and memory_key(p) == memory_key(processor)]
    if not KINDS[processor.kind].runs_on_driver or not peers:
        return Transfer()
    peer = min(peers, key=lambda other: len(other.resources & processor.resources))
    both = np.logical_and(timer.able[processor.name], timer.able[peer.name])
    cuts = evenly([unit for unit in range(1, len(both), 2) if both[unit - 1] and both[unit]], _SAMPLES)
    if not cuts:
        return Transfer()
    alone = split(timer.route(processor), processor, [cut + step for cut in cuts for step in (-1, 0, 1)])
    shared = [part._replace(processor=peer) if part.end in cuts else part for part in alone]
    runs = typical(repeat(lambda: [timer.time_run(alone).slices, timer.time_run(shared).slices], 0.3, most=9))
    extra = [runs[1, index] - runs[0, index] for index, part in enumerate(alone) if part.start in cuts]
    return _fit_at_cuts(timer, dict(zip(cuts, extra, strict=True)))


def measure_arrival(
    timer: ModelTimer, processor: Processor, transfers: Mapping[Processor, tuple[Transfer, Transfer]]
) -> Transfer:
    """How much longer a slice takes after one in another memory, beyond the fitted copies.

    Within a run the copies meet cold caches, and the processor's threads have gone to sleep.
    """
    peers = [p for p in timer.processors if memory_key(p) != memory_key(processor)]
    if not peers:
        return Transfer()
    peer = max(peers, key=lambda p: np.logical_and(timer.able[processor.name], timer.able[p.name]).sum())
    alone = long_slices(timer, processor)
    lent = [
        index
        for index, (part, following) in enumerate(pairwise(alone))
        if part.processor is following.processor is processor
        and all(timer.able[peer.name][part.start : part.end])
    ]
    if not lent:
        return Transfer()
    mixed = [
        [
            part._replace(processor=peer) if i in lent and i % 2 == odd else part
            for i, part in enumerate(alone)
        ]
        for odd in (0, 1)
    ]
    *runs, unmixed = timer.in_turns([*mixed, alone], 0.4)

    def beyond_copies(route: list[LocalSlice], run: RunTimes, index: int) -> float:
        part, seconds = route[index], run.slices[index] + run.hand_overs[index]
        for name, maker in timer.variant.reads(part.start, part.end):
            source = next((other.processor for other in route if other.start <= maker < other.end), processor)
            if memory_key(source) != memory_key(processor):
                seconds -= timer.copy_seconds(transfers[source][1], [name])
                seconds -= timer.copy_seconds(transfers[processor][0], [name])
        return seconds

    extra = {
        alone[i].end: beyond_copies(mixed[i % 2], runs[i % 2], i + 1) - beyond_copies(alone, unmixed, i + 1)
        for i in lent
    }
    return _fit_at_cuts(timer, extra)


def _fit_at_cuts(timer: ModelTimer, seconds: Mapping[int, float]) -> Transfer:
    model = summarise(timer.variant, timer.seen_bytes)
    live_bytes = find_crossings(model, True, len(model.units)).live_bytes
    return fit_transfer([live_bytes[cut] for cut in seconds], list(seconds.values()))


def _time_copies(memory: Memory, name: str, array: np.ndarray) -> tuple[float, float]:
    began = time.perf_counter()
    memory.write(name, array)
    written = time.perf_counter()
    memory.read(name)
    return written - began, time.perf_counter() - written
