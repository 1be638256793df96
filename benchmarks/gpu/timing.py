"""Times layers and networks on the device, by events, in rounds that take each contender in turn."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gpu.check import Arrays, error_of
from slicewright.pipeline.bundle.device_library import open_library
from slicewright.pipeline.runtime.backend import Memory
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.model import Model
from slicewright.targets.processor import Processor

ROUNDS = 9
# A layer is repeated inside one graph, for both sides, so that starting the graph does not count as its time.
LAYER_REPEATS = 20
NETWORK_REPEATS = 3

Timer = Callable[[], float]  # runs once, and gives seconds


def add_times(
    result: dict[str, Any],
    folder: Path,
    precision: str,
    model: Model,
    variant: LoadedVariant,
    gpu: Processor,
    inputs: Arrays,
    expected: Arrays,
) -> None:
    memory = variant.program("gpu").new_memory(gpu)
    launches = open_library(variant.folder, variant.record("gpu")).table.launches
    for name, array in inputs.items():
        memory.write(name, array)
    peer = _peer(folder, precision)
    if peer is not None:
        result["errors"]["DLPack"] = error_of(peer.run_on_device(model, inputs), expected)
        result["PyTorch's error"] = error_of(peer.outputs(list(expected)), expected)
        if result["PyTorch's error"] > 10 * result["limit"]:
            print("PyTorch's result differs, so its times may be of other work.", file=sys.stderr)

    timers = {"slicewright": _replay(memory, range(len(launches)), NETWORK_REPEATS)}
    result["times"] = _race(timers | (peer.timers(None, NETWORK_REPEATS) if peer else {}))
    calls = {"with transfers": partial(model.run, inputs)}
    calls |= {"bare copies": peer.pinned_copies(inputs, expected)} if peer else {}
    result["times"] |= _race({name: partial(_wall_seconds, call) for name, call in calls.items()})

    known: dict[tuple[str, ...], dict[str, float]] = {}
    records = [layer for unit in variant.units for layer in unit.layers]
    for record, row in zip(records, result["layers"], strict=True):
        own = [number for number, launch in enumerate(launches) if launch.layer == record.name]
        key = tuple(launches[number].symbol for number in own)
        if own and key not in known:
            timers = {"slicewright": _replay(memory, own, LAYER_REPEATS)}
            known[key] = _race(timers | (peer.timers(record.nodes, LAYER_REPEATS) if peer else {}))
        row["times"] = known.get(key, {})


def _peer(folder: Path, precision: str) -> Any:
    try:
        from gpu.pytorch import Peer

        return Peer(folder, precision)
    except (ImportError, NotImplementedError) as error:
        print(f"Timing without PyTorch: {error}", file=sys.stderr)
        return None


def _replay(memory: Memory, launches: Sequence[int], repeats: int) -> Timer:
    return lambda: memory.time_launches(launches[0], launches[-1] + 1, repeats) / repeats


def _wall_seconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def _race(timers: Mapping[str, Timer]) -> dict[str, float]:
    """Median seconds by name. Of names that differ only after a slash, the fastest counts."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(1 + ROUNDS):
        for name, timer in timers.items():
            samples[name].append(timer())
    best: dict[str, float] = {}
    for name, seconds in samples.items():
        contender, median = name.partition("/")[0], statistics.median(seconds[1:])
        best[contender] = min(median, best.get(contender, median))
    return best
