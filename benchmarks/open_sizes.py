"""Times a file with open sizes over a mix of them, in turns with the peers: `open_sizes.py unet`."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import zoo
from networks.cases import obtain
from networks.engines import load_openvino

import slicewright
from slicewright.pipeline.benchmark.engines import load_onnxruntime, load_slicewright
from slicewright.pipeline.benchmark.processes import pinned
from slicewright.pipeline.bundle.manifest import read_manifest
from slicewright.targets.cache import cache_folder

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], list[np.ndarray]]
Job = Callable[[Run], list[np.ndarray]]

_RNG = np.random.default_rng(0)
_REST_SECONDS = 0.1  # between engines, until the threads of the last one have stopped spinning


def _sentences(batch: int, tokens: int) -> Arrays:
    ids = _RNG.integers(1000, 20000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _generate(run: Run, prompt: np.ndarray, tokens: int) -> list[np.ndarray]:
    """Greedily, handing the cache back for each token. The result is the first step's logits."""
    names = [f"past_key_values.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    ids, cache, first = prompt, [np.zeros((1, 12, 0, 64), np.float32)] * len(names), []
    for total in range(prompt.shape[1], prompt.shape[1] + tokens):
        mask = np.ones((1, total), np.int64)
        logits, *cache = run(
            {"input_ids": ids, "attention_mask": mask, **dict(zip(names, cache, strict=True))}
        )
        ids, first = logits[:, -1:].argmax(-1), first or [logits]
    return first


def _once(inputs: Arrays, run: Run) -> list[np.ndarray]:
    return run(inputs)


def mix(name: str, source: str) -> dict[str, Job]:
    """The requests, by label. `source` names the first input."""
    if name == "distilgpt2":
        return {"100 tokens": partial(_generate, prompt=_RNG.integers(1000, 20000, (1, 16)), tokens=100)}
    if name == "minilm":
        shapes = [(1, 5), (1, 23), (8, 11), (1, 64), (3, 50), (1, 256), (8, 77)]
        return {f"{b}x{n}": partial(_once, _sentences(b, n)) for b, n in shapes}
    sides = (
        [(192, 320), (320, 320), (384, 640), (640, 480)]
        if name == "detector"
        else [(96, 160), (208, 176), (256, 320)]
    )
    return {
        f"{h}x{w}": partial(_once, {source: _RNG.standard_normal((1, 3, h, w), np.float32)}) for h, w in sides
    }


def open_file(name: str) -> Path:
    if name not in zoo.NETWORKS:
        return obtain(name)
    path = cache_folder("benchmark/open") / f"{name}.onnx"
    if not path.exists():
        model = zoo.NETWORKS[name](**({"base": 32} if name == "unet" else {}))
        dims = model.graph.input[0].type.tensor_type.shape.dim
        dims[2].dim_param, dims[3].dim_param = "height", "width"
        model.graph.output[0].type.tensor_type.ClearField("shape")
        onnx.save(model, path)
    return path


def in_turns(engines: dict[str, Run], jobs: dict[str, Job], rounds: int) -> dict[str, np.ndarray]:
    """Seconds by engine, round and job. An untimed round first checks that the engines agree."""
    for job in jobs.values():
        ours, *others = (job(run) for run in engines.values())
        for found, expected in (pair for other in others for pair in zip(ours, other, strict=True)):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())

    def turn(run: Run) -> Iterator[float]:
        time.sleep(_REST_SECONDS)
        for job in jobs.values():
            began = time.perf_counter()
            job(run)
            yield time.perf_counter() - began

    times = np.array([[list(turn(run)) for run in engines.values()] for _ in range(rounds)])
    return dict(zip(engines, times.swapaxes(0, 1), strict=True))


def against_peers(name: str, path: Path, bundle: Path, threads: int, rounds: int) -> None:
    (variant,) = read_manifest(bundle).variants
    loaders = {
        "ours": (load_slicewright, bundle),
        "ort": (load_onnxruntime, path),
        "openvino": (load_openvino, path),
    }
    engines = {label: load(file, threads, variant.outputs) for label, (load, file) in loaders.items()}
    jobs = mix(name, variant.inputs[0])
    times = in_turns(engines, jobs, rounds)
    ratios = [np.median(times[peer] / times["ours"], axis=0) for peer in ("ort", "openvino")]
    for column, label in enumerate(jobs):
        each = ", ".join(f"{engine} {1e3 * np.median(x[:, column]):.1f} ms" for engine, x in times.items())
        print(f"  {label}: {each}; {min(ratio[column] for ratio in ratios):.2f}x")
    speedup = min(map(statistics.geometric_mean, ratios))
    print(f"{name}, {threads} core(s): {speedup:.2f}x the faster peer, as the geometric mean over the mix")


def against_fixed(name: str, bundles: list[Path], threads: int, rounds: int) -> None:
    (variant,) = read_manifest(bundles[0]).variants
    inputs = {x: np.ones(variant.types[x].shape, variant.types[x].dtype) for x in variant.inputs}
    engines = {str(bundle): load_slicewright(bundle, threads, variant.outputs) for bundle in bundles}
    open_, fixed = in_turns(engines, dict.fromkeys("abcd", partial(_once, inputs)), rounds).values()
    print(f"{name}, {threads} core(s): open takes {np.median(open_ / fixed):.2f}x the time of fixed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=["minilm", "detector", "unet", "distilgpt2"])
    parser.add_argument("--threads", type=int, default=1, help="the bundle is compiled for all cores")
    parser.add_argument("--rounds", type=int, default=5, help="0 only compiles")
    parser.add_argument("--fixed", action="store_true", help="compare with a compile of the typical sizes")
    parser.add_argument("--keep", action="store_true", help="use the bundles of an earlier run")
    arguments = parser.parse_args()
    for name in arguments.models:
        path, bundles = (
            open_file(name),
            [cache_folder("benchmark/open") / f"{name}-{x}" for x in ("open", "fixed")],
        )
        if not (arguments.keep and bundles[0].exists()):
            slicewright.compile(path, output=bundles[0], strict=True)
            size = sum(file.stat().st_size for file in bundles[0].iterdir())
            print(f"{name}: the bundle is {size / path.stat().st_size:.2f}x the file")
        if arguments.fixed and not (arguments.keep and bundles[1].exists()):
            (variant,) = read_manifest(bundles[0]).variants
            shapes = {x: variant.types[x].shape for x in variant.inputs}
            slicewright.compile(path, output=bundles[1], strict=True, input_shapes=shapes)
        with pinned(sorted(os.sched_getaffinity(0))[: arguments.threads]):
            if arguments.rounds and arguments.fixed:
                against_fixed(name, bundles, arguments.threads, arguments.rounds)
            elif arguments.rounds:
                against_peers(name, path, bundles[0], arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
