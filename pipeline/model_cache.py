"""Bundles kept in the cache, so that a model is compiled once for a machine. Finding one imports no TVM."""

import hashlib
import json
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from slicewright.pipeline import api
from slicewright.pipeline.bundle.manifest import BundleError
from slicewright.pipeline.bundle.model_record import ModelRecord
from slicewright.pipeline.runtime.model import Model, load
from slicewright.targets.cache import cache_folder, read_entry, write_entry, writing_to
from slicewright.targets.cpu import host_features
from slicewright.targets.devices import allowed_cores
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.installation import naming_what_to_install
from slicewright.targets.resolve import resolve_targets

if TYPE_CHECKING:
    import onnx

Targets = Mapping[str, Mapping[str, str]]  # each with its provider options

log = logging.getLogger("slicewright")
_compiling = threading.Lock()  # two compiles in one process would spoil each other's measurements


class CachedModel:
    """An ONNX file or its bytes. Each of its bundles has a label, which says how it was compiled."""

    def __init__(self, model: Path | bytes, targets: Targets, threads: int | None = None) -> None:
        self._model = model if isinstance(model, bytes) else model.absolute()
        self._targets, self._threads = targets, threads
        self._folder = cache_folder("models")
        self.name = "the model" if isinstance(model, bytes) else model.name
        self._file_digest = _content_digest(self._model)
        self.declared = self._read_declared()
        self._content = [self._file_digest, *self._data_digests()]
        self._key = _digest(self._content, self._machine(), source_digest(), _tuning_records())

    def path(self, label: str) -> Path:
        return self._folder / _digest(self._key, label)

    def find(self, label: str) -> Model | None:
        """None if the bundle is missing or damaged."""
        with suppress(BundleError):
            return load(self.path(label), threads=self._threads)
        return None

    def obtain(self, label: str, arguments: Callable[[], Mapping[str, Any]] = dict) -> Model:
        """Compiles with those `arguments` if it must. Of several processes, one does and the rest wait."""
        if model := self.find(label):
            return model
        path = self.path(label)
        with writing_to(self._folder):
            lock = FileLock(path.with_suffix(".lock")).acquire()
        with lock:
            if model := self.find(label):
                return model
            log.warning("Compiling %s for this machine. Later starts load it from the cache.", self.name)
            shutil.rmtree(path, ignore_errors=True)
            self._compile(path, arguments())
            return load(path, threads=self._threads)

    def _compile(self, path: Path, arguments: Mapping[str, Any]) -> None:
        """The bundle gets its name only if the model still has the content that the name stands for."""
        draft = path.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        with _compiling, self._platform_file() as platform:
            api.compile(self._source(), list(self._targets), draft, platform=platform.name, **arguments)
        if [_content_digest(self._model), *self._data_digests()] != self._content:
            shutil.rmtree(draft)
            raise SlicewrightError(f"{self._model!s} has changed since it was opened. Open it again.")
        draft.rename(path)

    def _platform_file(self) -> Any:
        """Kernels are chosen for as many cores as there will be threads."""
        lines = ["[processors.cpu]", f"cores = {list(allowed_cores()[: self._threads])}"]
        for target, options in self._targets.items():
            if options:
                lines.append(f"[processors.{json.dumps(target)}.options]")
                lines += [
                    " = ".join(json.dumps(x, ensure_ascii=False) for x in pair) for pair in options.items()
                ]
        file = tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".toml")  # noqa: SIM115
        print(*lines, sep="\n", file=file, flush=True)
        return file

    def _machine(self) -> list[Any]:
        """Which cores a process has does not matter to its kernels, only what they are and how many."""
        with self._platform_file() as platform:
            processors = resolve_targets(list(self._targets), Path(platform.name))
        described = [asdict(processor) | {"cores": len(processor.cores)} for processor in processors]
        return [described, sorted(host_features())]

    def _read_declared(self) -> ModelRecord:
        path = self._folder / f"{_digest(self._file_digest, source_digest())}.declared"
        if content := read_entry(path):
            return ModelRecord.model_validate_json(content)
        with naming_what_to_install():
            from slicewright.pipeline.frontend.declared import describe_model

        declared = describe_model(self._source())
        if _content_digest(self._model) == self._file_digest:
            write_entry(path, declared.model_dump_json().encode())
        return declared

    def _source(self) -> "Path | onnx.ModelProto":
        with naming_what_to_install():
            from slicewright.pipeline.frontend.read import parse_model

        return (
            parse_model(memoryview(self._model), "The model")
            if isinstance(self._model, bytes)
            else self._model
        )

    def _data_digests(self) -> list[str | None]:
        """Bytes have no folder, and compiling says so."""
        if isinstance(self._model, bytes):
            return []
        return [_content_digest(self._model.parent / name) for name in self.declared.data_files]


@cache
def source_digest() -> str:
    """Changes with any of Slicewright's code."""
    root = Path(__file__).resolve().parent.parent
    folders = (root / part for part in ("pipeline", "schedules", "targets"))
    return files_digest(
        file for folder in folders for file in folder.rglob("*") if file.suffix in (".py", ".c", ".h")
    )


def files_digest(files: Iterable[Path]) -> str:
    return _digest([_content_digest(file) for file in sorted(files)])


def _tuning_records() -> list[tuple[str, int]]:
    """So that what `tune` has found since is used."""
    return sorted((file.name, file.stat().st_size) for file in cache_folder("tuning").glob("*.jsonl"))


def _content_digest(source: Path | bytes) -> str | None:
    """None for what is no readable file. Reading the model then says what is wrong."""
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    if not (os.access(source, os.R_OK) and source.is_file()):
        return None
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
