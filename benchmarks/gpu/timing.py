"""Times layers and networks on the device, by events, in rounds that take each contender in turn."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gpu.check import LIMIT, Arrays, error_of
from slicewright.pipeline.bundle.gpu_record import Launch
from slicewright.pipeline.runtime.gpu import Arena, Graph, Stream
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.runtime.runner import Runner
from slicewright.targets.processor import Processor

ROUNDS = 9
# A layer is repeated inside one graph, for both sides, so that starting the graph does not count as its time.
LAYER_REPEATS = 20
NETWORK_REPEATS = 3

Timer = Callable[[], float]  # runs once, and gives seconds


def add_times(
    result: dict[str, Any],
    folder: Path,
    variant: LoadedVariant,
    gpu: Processor,
    inputs: Arrays,
    expected: Arrays,
) -> None:
    program: Any = variant.program("gpu")
    memory, launches = program.new_memory(gpu), program.library.table.launches
    for name, array in inputs.items():
        memory.write(name, array)
    stream = program.installed(gpu).new_queue()
    peer = _peer(folder)
    if peer is not None:
        result["errors"]["PyTorch"] = error_of(peer.outputs(list(expected)), expected)
        if result["errors"]["PyTorch"] > 10 * LIMIT:
            print("PyTorch's result differs, so its times may be of other work.", file=sys.stderr)

    timers = {"slicewright": _replay(memory.arena, stream, launches, NETWORK_REPEATS)}
    result["times"] = _race(timers | (peer.timers(None, NETWORK_REPEATS) if peer else {}))
    with closing(Runner(variant, [LocalSlice(gpu, 0, len(variant.units))])) as runner:
        result["times"] |= _race({"with transfers": lambda: _wall_seconds(lambda: runner.run(inputs))})

    known: dict[tuple[str, ...], dict[str, float]] = {}
    records = [layer for unit in variant.units for layer in unit.layers]
    for record, row in zip(records, result["layers"], strict=True):
        own = [launch for launch in launches if launch.layer == record.name]
        key = tuple(launch.symbol for launch in own)
        if own and key not in known:
            timers = {"slicewright": _replay(memory.arena, stream, own, LAYER_REPEATS)}
            known[key] = _race(timers | (peer.timers(record.nodes, LAYER_REPEATS) if peer else {}))
        row["times"] = known.get(key, {})


def _peer(folder: Path) -> Any:
    try:
        from gpu.pytorch import Peer

        return Peer(folder)
    except (ImportError, NotImplementedError) as error:
        print(f"Timing without PyTorch: {error}", file=sys.stderr)
        return None


def _replay(arena: Arena, stream: Stream, launches: Sequence[Launch], repeats: int) -> Timer:
    with stream.device:
        graph = Graph(arena, list(launches) * repeats)

    def timer() -> float:
        with stream.device:
            stream.replay(graph, timed=False)  # keeps the device busy while the timed one is queued
            seconds = stream.replay(graph, timed=True)
        stream.wait()
        return seconds() / repeats

    return timer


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
