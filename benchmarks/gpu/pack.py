"""Compiles the networks, and packs all that another machine needs to check and time them."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import slicewright
from gpu.cases import Case
from gpu.command import ARCHIVE, LIBRARIES
from gpu.models import make_model, other_shapes, with_open_sizes
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.frontend.samples import sample_inputs


def build_all(
    scratch: Path, names: Sequence[str], options: argparse.Namespace, platform: Path | None = None
) -> None:
    """On a machine with many cores, several at once. That disturbs only the plans, which are not used."""
    jobs = [(scratch / name, Case.parse(name, options.batch), options.size, platform) for name in names]
    if (workers := min(len(jobs), len(os.sched_getaffinity(0)) // 2)) <= 1:
        for job in jobs:
            build(*job)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(build, *zip(*jobs, strict=True)))


def build(folder: Path, case: Case, size: int, platform: Path | None = None) -> None:
    """Write the bundle, inputs with ONNX Runtime's outputs for them, and the graph for PyTorch."""
    import onnxruntime  # after slicewright, which turns its telemetry off

    print(f"Compiling {folder.name}", file=sys.stderr)
    model = make_model(case.network, size, case.batch)
    graph = load_graph(model, {})
    requests = [sample_inputs(graph)]
    if case.open:
        model, (name,) = with_open_sizes(model), graph.inputs
        requests += [{name: np.resize(requests[0][name], shape)} for shape in other_shapes(model)]
    folder.mkdir()
    slicewright.compile(
        model,
        "cpu,gpu",
        folder / "bundle",
        True,
        sample_inputs=requests[0],
        platform=platform,
        precision=case.precision,
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for number, inputs in enumerate(requests):
        outputs = dict(zip(graph.outputs, session.run(graph.outputs, inputs), strict=True))
        np.savez(folder / f"inputs-{number}.npz", **inputs)
        np.savez(folder / f"outputs-{number}.npz", **outputs)
    np.savez(folder / "constants.npz", **graph.constants)
    nodes = [
        {
            "name": node.name,
            "op": node.op,
            "inputs": node.inputs,
            "output": node.outputs[0],
            "shape": graph.types[node.outputs[0]].shape,
            "attributes": node.attributes,
        }
        for node in graph.nodes
    ]
    (folder / "nodes.json").write_text(json.dumps(nodes, default=np.ndarray.tolist), encoding="utf-8")


def pack(kit: Path, scratch: Path, names: Sequence[str], options: argparse.Namespace) -> int:
    """Returns the kit's size in bytes."""
    platform = scratch / "platform.toml"
    isa, arch = json.dumps(options.isa), json.dumps(options.arch)
    tables = f"[processors.cpu]\nisa = {isa}\n[processors.gpu]\narch = {arch}\n"
    platform.write_text(tables, encoding="utf-8")
    kit.mkdir(parents=True, exist_ok=True)
    build_all(scratch, names, options, platform)
    partial = kit / f"{ARCHIVE}.partial"
    with tarfile.open(partial, "w:xz", preset=1) as archive:
        for name in names:
            archive.add(scratch / name, name)
    partial.replace(kit / ARCHIVE)
    if options.python:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"]
        target = ["--target", str(kit / LIBRARIES), "--python-version", options.python, "--only-binary=:all:"]
        if subprocess.run(
            [*install, *target, "pydantic", "platformdirs", "filelock"], check=False
        ).returncode:
            raise slicewright.SlicewrightError(
                f"pip could not fetch the libraries for Python {options.python}."
            )
    return sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
