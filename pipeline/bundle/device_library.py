"""The `.so` of a GPU target: one zip archive with the launch table and the device code, as a C array.

The runtime reads the archive out of the file instead of loading the library, so device code that was built on
one kind of host also runs on another.
"""

import io
import mmap
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.gpu_record import VERSION, GpuRecord, LaunchTable
from slicewright.pipeline.bundle.manifest import BundleError, damaged
from slicewright.targets.toolchain import run_c_compiler

TABLE = "launches.json"
PREAMBLE = "preamble.h"

_EMBED = r"""
__asm__(".section .rodata\n"
        ".global slicewright_archive, slicewright_archive_end\n"
        "slicewright_archive: .incbin \"archive.zip\"\n"
        "slicewright_archive_end: .byte 0\n"
        ".previous\n");
"""


def source_name(symbol: str) -> str:
    return f"source/{symbol}"


def image_name(symbol: str, architecture: str, form: str) -> str:
    return f"{architecture}/{symbol}.{form}"


def write_library(folder: Path, stem: str, members: Mapping[str, bytes]) -> tuple[str, tuple[int, int]]:
    """The library's name, and the offset and size of its archive."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # a fixed date, so that equal code has one hash
    payload = stream.getvalue()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "archive.zip").write_bytes(payload)
        Path(scratch, "library.c").write_text(_EMBED, encoding="utf-8")
        run_c_compiler(["-shared", "-nostdlib", "-o", "library.so", "library.c"], Path(scratch))
        library = Path(scratch, "library.so").read_bytes()
    return write_hashed(folder, stem, ".so", [library]), (library.index(payload), len(payload))


class DeviceLibrary:
    """A library and its weights, opened. Neither file is needed again."""

    def __init__(self, folder: Path, record: GpuRecord) -> None:
        if record.version > VERSION:
            raise BundleError(
                f"{folder} holds GPU code of format version {record.version}, newer than version {VERSION}, "
                "which this Slicewright reads. Upgrade Slicewright, or compile the model again."
            )
        self.folder, self.record = folder, record
        offset, size = record.archive
        content = (folder / record.library).read_bytes()[offset : offset + size]
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                self._members = {name: archive.read(name) for name in archive.namelist()}
            self.table = LaunchTable.model_validate_json(self._members[TABLE])
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise damaged(folder / record.library, "its archive cannot be read") from error
        with (folder / record.weights).open("rb") as file:
            self.weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.symbols = list(dict.fromkeys(launch.symbol for launch in self.table.launches))

    @property
    def preamble(self) -> str:
        return self._members[PREAMBLE].decode()

    def source(self, symbol: str) -> str:
        return self._members[source_name(symbol)].decode()

    def image(self, symbol: str, architecture: str, form: str) -> bytes:
        """`form` is "cubin" or "ptx"."""
        return self._members[image_name(symbol, architecture, form)]
