"""The networks and bundles that the benchmarks use, kept in the cache until `prepare` makes them again."""

import os
from pathlib import Path

import numpy as np
from zoo import NETWORKS

import slicewright
from slicewright.pipeline.cli.console import progress
from slicewright.targets.cache import cache_folder
from slicewright.targets.files import write_file

CORES = sorted(os.sched_getaffinity(0))[:2]
EACH_CORE = [f"cpu@{core}" for core in CORES]
IMAGE = {"input": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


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
