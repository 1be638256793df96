"""A model with fixed shapes, its inputs and the expected outputs: the same for every engine, and cached."""

import hashlib
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
import zoo

from networks import pretrained
from networks.quantise import quantise
from slicewright.pipeline.benchmark.measure import make_up_sample
from slicewright.pipeline.frontend import zoo as built_in
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.model_cache import files_digest
from slicewright.pipeline.runtime.npz import read_npz, write_npz
from slicewright.pipeline.verification.samples import Sample
from slicewright.schedules.workloads import Shape
from slicewright.targets.cache import cache_folder
from slicewright.targets.errors import SlicewrightError

QUANTISED = {f"{name}_int8": name for name in zoo.NETWORKS}
NAMES = (*zoo.NETWORKS, *pretrained.PRETRAINED)


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    folder: Path  # engines keep what they prepare in subfolders

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def inputs(self) -> Path:
        return self.folder / "inputs.npz"

    @property
    def expected(self) -> Path:
        return self.folder / "outputs.npz"

    @property
    def quantised(self) -> bool:
        return any("Quantize" in node.op_type for node in onnx.load(self.model).graph.node)

    def sample(self) -> Sample:
        return Sample(read_npz(self.inputs), read_npz(self.expected))


@dataclass(frozen=True)
class Sizes:
    """How to fix the dimensions that a model leaves open."""

    batch: int = 1
    tokens: int = 128
    shapes: Mapping[str, Shape] | None = None  # by input name


def check_source(source: str) -> None:
    if source not in (*NAMES, *QUANTISED) and not Path(source).is_file():
        raise SlicewrightError(f"{source} is neither an ONNX file nor one of: {', '.join(NAMES)}.")


def make_case(source: str, sizes: Sizes) -> Case:
    """`source` is a network of the zoo, a pretrained model's name or an ONNX file."""
    if source in zoo.NETWORKS or source in QUANTISED:
        builders = (file for module in (zoo, built_in) for file in Path(module.__file__).parent.glob("*.py"))
        name, path, origin = source, None, files_digest(builders)
    else:
        path = obtain(source) if source in pretrained.PRETRAINED else Path(source).resolve()
        name, origin = path.stem, f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}"
    key = hashlib.sha256(f"{origin} {sizes}".encode()).hexdigest()[:12]
    case = Case(name, sizes.batch, cache_folder(f"benchmark/{name}-{key}"))
    if not case.expected.exists():
        model = _read(path) if path else zoo.NETWORKS[QUANTISED.get(name, name)](batch=sizes.batch)
        model = quantise(model) if source in QUANTISED else model
        _fix_shapes(model, sizes)
        onnx.save(model, case.model)
        sample = make_up_sample(case.model, load_graph(case.model, {}))
        write_npz(case.inputs, sample.inputs)
        write_npz(case.expected, sample.expected)
    return case


def graph_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Those that the caller feeds. Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def obtain(name: str) -> Path:
    path = cache_folder("benchmark/pretrained") / f"{name}.onnx"
    if not path.exists():
        partial = path.with_suffix(".partial.onnx")
        done = subprocess.run(
            [sys.executable, pretrained.__file__, name, partial], capture_output=True, text=True
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise SlicewrightError(
                f"Could not obtain {name}: {cause}. It needs the `benchmark` extra and Hugging Face."
            )
        partial.replace(path)
    return path


def _read(path: Path) -> onnx.ModelProto:
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError as error:
        raise SlicewrightError(f"{path} is not a valid ONNX model: {error}") from error
    return onnx.load(path, format="protobuf")


def _fix_shapes(model: onnx.ModelProto, sizes: Sizes) -> None:
    """Every engine is told the shapes ahead, as Slicewright is."""
    given = sizes.shapes or {}
    inputs = graph_inputs(model)
    if unknown := given.keys() - {value.name for value in inputs}:
        known = ", ".join(value.name for value in inputs)
        raise SlicewrightError(f"The model has no input {', '.join(sorted(unknown))}. It has: {known}.")
    for value in inputs:
        dims = value.type.tensor_type.shape.dim
        shape = given.get(value.name) or _default_shape(value, sizes)
        if len(shape) != len(dims):
            raise SlicewrightError(f"The input {value.name} has {len(dims)} dimensions, not {len(shape)}.")
        for dim, extent in zip(dims, shape, strict=True):
            dim.dim_value = extent
    leading = [dim.dim_value for value in inputs for dim in value.type.tensor_type.shape.dim[:1]]
    if sizes.batch != 1 and sizes.batch not in leading:
        raise SlicewrightError(f"The model's batch size is fixed, so it cannot run at --batch {sizes.batch}.")


def _default_shape(value: onnx.ValueInfoProto, sizes: Sizes) -> Shape:
    shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    if shape and shape[0] <= 0:
        shape[0] = sizes.batch
    if len(shape) == 2 and shape[1] <= 0:
        shape[1] = sizes.tokens
    if any(extent <= 0 for extent in shape):
        raise SlicewrightError(f"The shape of {value.name} is open. Give --input-shape {value.name}=1,3,...")
    return tuple(shape)
