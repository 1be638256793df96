"""Is f true? Times the best candidates of different t, q and mapping, and holds f's pick against them."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from rich.table import Table

from slicewright.pipeline.standalone.description import read_description
from slicewright.pipeline.standalone.kernel import new_array, one_processor, open_library
from slicewright.pipeline.standalone.search import KernelSearch
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.targets.cache import cache_folder
from slicewright.targets.processor import Processor
from winograd.layers import NETWORKS, RESNET, layer, name

CANDIDATES = 12


def cases(training: bool) -> Iterator[tuple[str, str, KernelLayer]]:
    """(group, name, layer). Inference is what `compile` searches: batch 1, with transformed filters."""
    if training:
        for direction in ("forward", "backward-data", "backward-weights"):
            yield from ((direction, name(size), layer(size, 16, direction=direction)) for size in RESNET)
    else:
        for network, sizes in NETWORKS.items():
            yield from (
                (network, name(size), layer(size, 1, bias=True, fixed_filters=True)) for size in sizes
            )


def _folder(target: str, group: str, label: str) -> Path:
    return cache_folder(f"benchmarks/winograd/{target}/{group}/{label}")


def prepare(target: str, training: bool) -> None:
    """Export each layer's candidates, in the order of f."""
    for group, label, case in cases(training):
        search, folder = KernelSearch(case, one_processor(target)), _folder(target, group, label)
        for stale in folder.glob("*.so"):
            stale.unlink()
        for rank, option in enumerate([one for one in search.leaders() if one.usable][:CANDIDATES]):
            (folder / f"{rank:02}.so").write_bytes(search.build(option))


def measure(target: str, training: bool, rounds: int) -> Table:
    """Noise favours the fastest of a dozen, so it also has a rematch with f's pick, both loaded anew."""
    processor, ratios = one_processor(target), dict[str, list[tuple[float, float]]]()
    table = Table("", "layer", "f's t, q", "ms", "fastest t, q", "ms", "ratio", "in a rematch", box=None)
    for group, label, case in cases(training):
        paths = sorted(_folder(target, group, label).glob("*.so"))
        seconds = _time(case, paths, processor, rounds)
        best = seconds.index(min(seconds))
        again = _time(case, [paths[0], paths[best]], processor, 2 * rounds) if best else [1.0, 1.0]
        ratios.setdefault(group, []).append((seconds[0] / seconds[best], max(again[0] / again[1], 1)))
        cells = []
        for i in (0, best):
            described = read_description(paths[i].read_bytes(), paths[i])
            cells += [f"{described.t}, {described.q}", f"{1e3 * seconds[i]:.2f}"]
        table.add_row(group, label, *cells, *(f"{ratio:.3f}" for ratio in ratios[group][-1]))
    ratios["all"] = [pair for group in ratios.values() for pair in group]
    for group, pairs in ratios.items():
        means = (f"{statistics.geometric_mean(column):.3f}" for column in zip(*pairs, strict=True))
        table.add_row(group, "geometric mean", *[""] * 4, *means)
    return table


def _time(case: KernelLayer, paths: list[Path], processor: Processor, rounds: int) -> list[float]:
    """Median seconds, taking turns. As in a network, the filters are cold and the image is fresh."""
    assert processor.cpu
    ballast, libraries = np.ones(3 * processor.cpu.l3 // 8, np.int64), [path.read_bytes() for path in paths]
    runs = [open_library(one, read_description(one, Path()), processor) for one in libraries]
    generator, arrays = np.random.default_rng(0), [new_array(one.view) for one in case.arguments]
    for array in arrays:
        array[...] = generator.random(array.shape, np.float32)
    later = [None if case.fixed_filters and i == 1 else array for i, array in enumerate(arrays)]
    for run in runs:
        run(arrays)

    def cold(run: Callable) -> float:
        ballast.max()
        arrays[0].max()
        return run(later)

    times = [[cold(run) for run in runs] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]
