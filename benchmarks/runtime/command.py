"""Each figure is a median over rounds in which the two contenders take turns."""

import argparse
import math
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from zoo import NETWORKS

import slicewright
from slicewright.pipeline.runtime.hooks import find_library
from slicewright.pipeline.runtime.native.build import SOURCES
from slicewright.targets.cache import cache_folder
from slicewright.targets.devices import allowed_cores, cpu_model
from slicewright.targets.toolchain import run_c_compiler

HERE = Path(__file__).parent
SIDES = {"resnet18": 224, "resnet50": 224, "relu": 4}
Timer = Callable[[], float]


def one_layer() -> onnx.ModelProto:
    x, y = (onnx.helper.make_tensor_value_info(name, 1, [1, 3, 4, 4]) for name in ("input", "output"))
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["input"], ["output"])], "relu", [x], [y])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)


def prepare(folder: Path, keep_bundles: bool) -> None:
    for name in SIDES:
        if not (keep_bundles and (folder / name).exists()):
            onnx.save(NETWORKS.get(name, one_layer)(), folder / f"{name}.onnx")
            slicewright.compile(folder / f"{name}.onnx", "cpu", folder / name, strict=True)
    peer = find_library("ort")
    assert peer is not None
    (folder / "libonnxruntime.so.1").unlink(missing_ok=True)
    (folder / "libonnxruntime.so.1").symlink_to(peer)
    libraries = {"ours": folder / "relu/libslicewright.so", "peer": folder / "libonnxruntime.so.1"}
    for contender, library in libraries.items():
        sources = [str(HERE / "timed.c"), str(HERE / f"{contender}.c"), str(library)]
        flags = ["-std=gnu11", "-O2", f"-I{SOURCES}", f"-Wl,-rpath,{library.parent}"]
        run_c_compiler([*flags, *sources, "-o", contender], folder)


def race(label: str, unit: str, ours: Timer, peer: Timer, rounds: int) -> None:
    ours(), peer()  # fills the page cache
    pairs = [(ours(), peer()) if turn % 2 else (peer(), ours())[::-1] for turn in range(rounds)]
    times = [statistics.median(series) * {"ms": 1e3, "us": 1e6}[unit] for series in zip(*pairs, strict=True)]
    low, ratio, high = statistics.quantiles([own / other for own, other in pairs], n=4)
    print(f"| {label} | {times[0]:.2f} {unit} | {times[1]:.2f} {unit} | {ratio:.3f} ({low:.3f}-{high:.3f}) |")


def from_c(folder: Path, name: str, calls: int, rounds: int) -> None:
    """With no further calls, the time is that from starting the process to its first result."""
    results = []

    def timer(contender: str, path: Path) -> float:
        command = [folder / contender, path, *map(str, (len(allowed_cores()), SIDES[name], calls))]
        began = time.monotonic()
        first, ready, each = map(float, subprocess.check_output(command).split())
        results.append(first)
        assert math.isclose(first, results[0], rel_tol=1e-3), "the two give different results"
        return each if calls else ready - began

    ours, peer = partial(timer, "ours", folder / name), partial(timer, "peer", folder / f"{name}.onnx")
    label = "A call from C" if calls else f"Process start to first result, {name}"
    race(label, "us" if calls else "ms", ours, peer, rounds)


def per_call(function: Callable[[], object], calls: int) -> float:
    function()
    began = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - began) / calls


def from_python(folder: Path, rounds: int) -> None:
    import onnxruntime

    inputs = {"input": np.ones((1, 3, 4, 4), np.float32)}
    ours = partial(slicewright.load(folder / "relu").run, inputs)
    peer = partial(onnxruntime.InferenceSession(folder / "relu.onnx").run, None, inputs)
    race("A call from Python", "us", partial(per_call, ours, 2000), partial(per_call, peer, 2000), rounds)


def through_engine(folder: Path, name: str, rounds: int) -> None:
    inputs = {"input": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    plain = partial(per_call, partial(slicewright.load(folder / name).run, inputs), 3)
    with slicewright.Engine("cpu") as engine:
        model = engine.register(folder / name)
        submitted = partial(per_call, lambda: model.submit(inputs).result(), 3)
        race(f"A lone engine request, {name}, against `run`", "ms", submitted, plain, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="start, call or engine; by default all three")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--prepare", action="store_true", help="compile, but time nothing")
    parser.add_argument("--keep-bundles", action="store_true", help="reuse those of an earlier run")
    options = parser.parse_args()
    folder, parts = cache_folder("benchmark/runtime"), options.parts or ["start", "call", "engine"]
    prepare(folder, options.keep_bundles)
    if options.prepare:
        return
    print(f"Measured on {len(allowed_cores())} cores of {cpu_model()}.\n")
    print("| | Slicewright | Peer | Ratio of times (quartiles) |\n|---|--:|--:|--:|")
    if "start" in parts:
        from_c(folder, "resnet18", 0, options.rounds)
        from_c(folder, "resnet50", 0, options.rounds)
    if "call" in parts:
        from_c(folder, "relu", 20_000, options.rounds)
        from_python(folder, options.rounds)
    if "engine" in parts:
        through_engine(folder, "resnet18", 8 * options.rounds)
        through_engine(folder, "resnet50", 4 * options.rounds)
