"""Compiles the networks, and packs all that another machine needs to check and time them."""

import argparse
import json
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import slicewright
from gpu.command import ARCHIVE, LIBRARIES
from gpu.models import make_model
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.frontend.samples import sample_inputs


def build(folder: Path, name: str, size: int, batch: int, platform: Path | None = None) -> None:
    """Write the bundle, inputs with ONNX Runtime's outputs for them, and the graph for PyTorch."""
    import onnxruntime  # after slicewright, which turns its telemetry off

    print(f"Compiling {name}", file=sys.stderr)
    model = make_model(name, size, batch)
    folder.mkdir()
    slicewright.compile(model, "cpu,gpu", folder / "bundle", strict=True, platform=platform)
    graph = load_graph(model, {})
    inputs = sample_inputs(graph)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(
        folder / "outputs.npz", **dict(zip(graph.outputs, session.run(graph.outputs, inputs), strict=True))
    )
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
    for name in names:
        build(scratch / name, name, options.size, options.batch, platform)
    partial = kit / f"{ARCHIVE}.partial"
    with tarfile.open(partial, "w:xz", preset=1) as archive:
        for name in names:
            archive.add(scratch / name, name)
    partial.replace(kit / ARCHIVE)
    if options.python:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"]
        target = ["--target", str(kit / LIBRARIES), "--python-version", options.python, "--only-binary=:all:"]
        if subprocess.run([*install, *target, "pydantic", "platformdirs"], check=False).returncode:
            raise slicewright.SlicewrightError(
                f"pip could not fetch the libraries for Python {options.python}."
            )
    return sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
