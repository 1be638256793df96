"""The networks and bundles that the benchmarks use, kept in the cache until `prepare` makes them again."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
from zoo import NETWORKS

import slicewright
from slicewright.pipeline.cli.console import progress
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.targets.cache import cache_folder
from slicewright.targets.files import write_file
from slicewright.targets.resolve import resolve_targets

CORES = sorted(os.sched_getaffinity(0))[:2]
EACH_CORE = [f"cpu@{core}" for core in CORES]
IMAGE = {"input": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
# On a core that does not exist, and that no other has, an executor neither pins its caller nor takes turns.
_NO_CORES = count(1023, -1)

Run = Callable[[], object]


def network(name: str) -> Path:
    path = cache_folder("engine-benchmark") / f"{name}.onnx"
    if not path.exists():
        write_file(path, NETWORKS[name]().SerializeToString())
    return path


def bundle(name: str, targets: list[str], again: bool = False) -> Path:
    path = network(name).with_name(f"{name}-{'-'.join(targets)}")
    if again or not path.exists():
        progress(f"Compiling {name} for {', '.join(targets)}")
        slicewright.compile(network(name), targets=",".join(targets), output=path, strict=True)
    return path


def on_calling_thread(loaded: LoadedBundle) -> Run:
    """Our kernels with no engine. The operating system schedules the thread, and moves it between cores."""
    variant = loaded.variants[0]
    processor = replace(resolve_targets(EACH_CORE[0])[0], cores=(next(_NO_CORES),))
    executor, workspace = variant.new_executor(processor), variant.new_workspace()

    def run() -> object:
        workspace.begin(IMAGE)
        workspace.run(processor, executor, 0, len(variant.units))
        return workspace.outputs()

    run()
    return run
