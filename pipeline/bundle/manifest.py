"""`manifest.json`: what a bundle holds. Every field is a stored format, so add fields only with defaults."""

import json
import re
import zlib
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from slicewright.pipeline.bundle.model_record import ModelRecord
from slicewright.pipeline.bundle.sizes_record import SizesRecord
from slicewright.schedules.workloads import TensorType
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Kind, Processor

MANIFEST = "manifest.json"
PLAN, PROFILE, REPORT = "plan.json", "profile.json", "report.html"  # one of each for a variant
MODULE = "module.txt"
# The files that the manifest does not list, since `slicewright plan` and `profile` write some of them again.
UNLISTED = re.compile(r"manifest\.json|(plan|profile)(\.\d+)?\.json|report(\.\d+)?\.html|module(\.\d+)?\.txt")
FORMAT = "slicewright-bundle"
VERSION = 2  # which added the C runtime's header and library


class BundleError(SlicewrightError):
    """A bundle that is missing, damaged or not made for this machine."""


class FileRecord(BaseModel):
    size: int
    crc32: int


class LayerRecord(BaseModel):
    name: str  # unique
    origin: str | None = None  # the name in the user's file, if it is another
    nodes: list[str]  # ONNX node names
    ops: list[str]  # their operator types
    inputs: list[str]  # constants left out
    outputs: list[str]
    quantised: bool = False  # whether it multiplies by weights that the file has in 8 bits

    @property
    def shown(self) -> str:
        return self.origin or self.name


class UnitRecord(BaseModel):
    name: str  # of its first layer
    layers: list[LayerRecord]
    inputs: list[str]
    outputs: list[str]
    native: bool = True  # false: only ONNX Runtime can run it


class ChoiceRecord(BaseModel):
    """How a layer is computed on one kind of processor."""

    algorithm: str
    t: int | None = None
    q: int | None = None
    tuned: bool = False
    integer: bool = False
    precision: str = "float32"  # the lowest that it rounds to


class ProgramRecord(BaseModel):
    """One kind of processor's code and weights."""

    record: dict[str, Any]  # read by that kind's own record class
    files: list[str]
    choices: dict[str, ChoiceRecord] = {}  # by layer name


class SliceRecord(BaseModel):
    """A function of the partitioned Relax module: units `start` to `end - 1`."""

    processor: str
    start: int
    end: int
    inputs: list[str]
    outputs: list[str]


class VerificationRecord(BaseModel):
    error: float | None = None  # the largest difference from ONNX Runtime, over the output's peak
    note: str = ""  # why there is no figure, or how the comparison was limited
    difference: str = ""  # how the outputs really differ, where that is excused and `error` is the layers'
    repairs: list[str] = []  # what was changed to make the model pass
    limit: float | None = None  # that `error` is held to


class Declared(NamedTuple):
    shape: tuple[int | str, ...]
    dtype: str


class Variant(BaseModel):
    """The model compiled for one set of input shapes."""

    inputs: list[str]
    outputs: list[str]  # may name inputs and constants
    # In a typical request. A tensor that is missing has a shape that depends on data, or is a sequence.
    types: dict[str, TensorType]
    sizes: SizesRecord | None = None
    constants: dict[str, str] = {}  # the .npy file of each output that is a constant
    units: list[UnitRecord]
    programs: dict[Kind, ProgramRecord]
    slices: list[SliceRecord] = []  # those exported as functions; planning again does not change them
    verification: VerificationRecord = VerificationRecord()

    def declared(self, name: str) -> "Declared | None":
        """A tensor's type, with a name for each open size. None if not even its rank is known."""
        if self.sizes and (tensor := self.sizes.types.get(name)) and tensor.values is None:
            return Declared(tuple(map(self.sizes.label, tensor.shape)), tensor.dtype)
        return Declared(self.types[name].shape, self.types[name].dtype) if name in self.types else None


class QuantisationRecord(BaseModel):
    """What `--precision int8` did."""

    layers: int  # that it quantised
    kept: list[str]  # the nodes that it left in float32, worst first
    calibrating: int  # samples
    held_out: int  # with none, the error is that on the calibrating sample
    error: float  # the largest difference from the float32 model, over the output's peak
    speedup: float | None  # measured against the float32 bundle; None if this machine cannot run them


class Manifest(BaseModel):
    format: Literal["slicewright-bundle"] = "slicewright-bundle"
    version: int = VERSION
    name: str
    model: ModelRecord | None = None  # from version 2
    processors: list[Processor]  # as the compiling machine saw them
    variants: list[Variant]
    files: dict[str, FileRecord] = {}  # everything that never changes after compiling
    quantisation: QuantisationRecord | None = None


def variant_file(name: str, variant: int) -> str:
    """`plan.json` for the first variant, then `plan.1.json` and so on. Also for profiles and reports."""
    stem, _, suffix = name.rpartition(".")
    return name if variant == 0 else f"{stem}.{variant}.{suffix}"


def is_bundle(folder: Path) -> bool:
    """Whether Slicewright wrote `folder`, in any version and even if its manifest was cut short since."""
    try:
        with (folder / MANIFEST).open("rb") as file:
            opening = b"".join(file.read(100).split())
    except OSError:
        return False
    return opening.startswith(f'{{"format":"{FORMAT}"'.encode())


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        cause = "it is a file" if folder.exists() else "there is no such folder"
        cause = f"it has no {MANIFEST}" if folder.is_dir() else cause
        raise BundleError(f"{folder} is not a bundle: {cause}. Make one with `slicewright compile`.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, "it is not valid JSON") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise BundleError(f"{folder} is not a bundle: its {MANIFEST} is another program's.")
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise BundleError(
            f"{folder} is a bundle of format version {version}, newer than version {VERSION}, which this "
            "Slicewright reads. Upgrade Slicewright, or compile the model again."
        )
    if content.pop("crc32", None) != _checksum(content):
        raise damaged(path, "it has been changed since it was written")
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def write_manifest(folder: Path, manifest: Manifest) -> None:
    content = json.loads(manifest.model_dump_json())
    text = json.dumps(content | {"crc32": _checksum(content)}, indent=1, ensure_ascii=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def _checksum(content: dict[str, Any]) -> int:
    """Guards the sizes and offsets that native code trusts. Spacing and key order do not change it."""
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def damaged(path: Path, cause: str) -> BundleError:
    return BundleError(f"{path} is damaged: {cause}. Copy the bundle again, or compile the model again.")
