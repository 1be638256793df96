"""What has to happen before timing: compiling with Slicewright and converting for ncnn. Both are cached."""

import importlib.metadata
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from networks.cases import Case, graph_inputs
from slicewright.pipeline.benchmark.engines import OURS
from slicewright.pipeline.benchmark.processes import EngineFailure, last_words, pinned
from slicewright.pipeline.cli.console import progress
from slicewright.pipeline.model_cache import source_digest

# pnnx traces a model with random integers below this, whatever tables they index.
_PNNX_INDICES = 10


def prepare(engine: str, case: Case, cores: Sequence[int], refresh: bool = True) -> Path:
    """What `engine` loads. Without `refresh`, a bundle that an earlier Slicewright compiled will do."""
    if engine == OURS:
        return _bundle(case, cores, refresh)
    if importlib.util.find_spec(engine) is None:
        raise EngineFailure("not installed; it is in the `benchmark` extra")
    return _ncnn_model(case) if engine == "ncnn" else case.model


def compile_times(case: Case, cores: Sequence[int]) -> tuple[float, float]:
    """Seconds that the command takes with an empty cache, and then again with what it left there."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"SLICEWRIGHT_CACHE": f"{folder}/cache"}
        cold = _compile(case, cores, Path(folder, "cold"), environment)
        return cold, _compile(case, cores, Path(folder, "warm"), environment)


def _bundle(case: Case, cores: Sequence[int], refresh: bool) -> Path:
    bundle = case.folder / f"bundle-{'-'.join(map(str, cores))}"
    stamp = bundle.with_suffix(".source")
    stale = not stamp.exists() or (refresh and stamp.read_text() != source_digest())
    if stale or not bundle.exists():
        progress(f"{case.name}: compiling for {len(cores)} of the cores")
        source = source_digest()
        _compile(case, cores, bundle, os.environ)
        stamp.write_text(source)
    return bundle


def _compile(case: Case, cores: Sequence[int], bundle: Path, environment: Mapping[str, str]) -> float:
    arguments = ["compile", str(case.model), "--targets", "cpu", "--strict", "-o", str(bundle)]
    start = time.perf_counter()
    with pinned(cores):
        done = subprocess.run(
            [sys.executable, "-m", "slicewright", *arguments], env=environment, capture_output=True, text=True
        )
    if done.returncode:
        raise EngineFailure(f"compiling failed: {last_words(done.stderr, done.returncode)}")
    return time.perf_counter() - start


def _ncnn_model(case: Case) -> Path:
    # The package is not imported, because it would import PyTorch.
    package = importlib.util.find_spec("pnnx")
    if package is None or package.origin is None:
        raise EngineFailure("its converter pnnx is not installed; it is in the `benchmark` extra")
    folder = case.folder / f"ncnn-{importlib.metadata.version('pnnx')}"
    if not folder.exists():
        progress(f"{case.name}: converting for ncnn")
        with tempfile.TemporaryDirectory(dir=case.folder) as scratch:
            _convert(Path(package.origin).with_name("pnnx"), case.model, Path(scratch)).rename(folder)
    return folder


def _convert(pnnx: Path, source: Path, scratch: Path) -> Path:
    model = onnx.load(source)
    dtypes = _adapt_integer_inputs(model)
    onnx.save(model, scratch / "model.onnx")
    del model
    result = scratch / "result"
    result.mkdir()
    arguments = ["model.onnx", "fp16=0", "ncnnparam=result/model.ncnn.param", "ncnnbin=result/model.ncnn.bin"]
    done = subprocess.run([pnnx, *arguments], cwd=scratch, capture_output=True, text=True, errors="replace")
    layers = result / "model.ncnn.param"
    if done.returncode or not layers.exists():
        raise EngineFailure(f"pnnx cannot convert it: {last_words(done.stderr, done.returncode)}")
    # pnnx leaves casts in as a layer that ncnn lacks. Their inputs are fed as floats instead.
    layers.write_text(re.sub(r"(?m)^Tensor\.to ", "Noop ", layers.read_text("utf-8")), "utf-8")
    (result / "dtypes.json").write_text(json.dumps(dtypes), "utf-8")
    return result


def _adapt_integer_inputs(model: onnx.ModelProto) -> dict[str, str]:
    """Lengthen the tables that pnnx would index past their end. Returns each input's type for ncnn."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    dtypes = {value.name: "float32" for value in graph_inputs(model)}
    for node in model.graph.node:
        if node.op_type == "Gather" and node.input[0] in weights and node.input[1] in dtypes:
            dtypes[node.input[1]] = "int32"
            table = weights[node.input[0]]
            if table.dims[0] < _PNNX_INDICES:
                longer = np.resize(numpy_helper.to_array(table), (_PNNX_INDICES, *table.dims[1:]))
                table.CopyFrom(numpy_helper.from_array(longer, table.name))
    return dtypes
