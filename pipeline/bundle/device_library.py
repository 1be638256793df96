"""The `.so` of a GPU target: one zip archive with the launch table and the device code, as a C array.

The runtime reads the archive out of the file instead of loading the library, so device code that was built on
one kind of host also runs on another.
"""

import io
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from slicewright.pipeline.bundle.gpu_record import GpuRecord, LaunchTable
from slicewright.pipeline.bundle.manifest import damaged
from slicewright.targets.toolchain import run_c_compiler

Images = Mapping[str, Mapping[str, Sequence[bytes]]]  # modules, by architecture and then "cubin" or "ptx"

_TABLE = "launches.json"
_PREAMBLE = "preamble.h"

_EMBED = r"""
__asm__(".section .rodata\n"
        ".global slicewright_archive, slicewright_archive_end\n"
        "slicewright_archive: .incbin \"archive.zip\"\n"
        "slicewright_archive_end: .byte 0\n"
        ".previous\n");
"""


def archive_of(table: LaunchTable, preamble: str, sources: Mapping[str, str], images: Images) -> bytes:
    members = {_TABLE: table.model_dump_json().encode(), _PREAMBLE: preamble.encode()}
    members |= {f"source/{symbol}": text.encode() for symbol, text in sources.items()}
    for architecture, forms in images.items():
        for form, modules in forms.items():
            members |= {f"{architecture}/{number}.{form}": module for number, module in enumerate(modules)}
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # a fixed date, so that equal code has one hash
    return stream.getvalue()


def library_of(archive: bytes, source: str = "") -> bytes:
    """A shared library with `archive` and the functions of the C `source`."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "archive.zip").write_bytes(archive)
        Path(scratch, "library.c").write_text(_EMBED + source, encoding="utf-8")
        run_c_compiler(["-shared", "-fPIC", "-nostdlib", "-o", "library.so", "library.c"], Path(scratch))
        return Path(scratch, "library.so").read_bytes()


class DeviceLibrary:
    """Raises `ValueError` if the archive is damaged."""

    def __init__(self, archive: bytes) -> None:
        try:
            with zipfile.ZipFile(io.BytesIO(archive)) as opened:
                self._members = {name: opened.read(name) for name in opened.namelist()}
            self.table = LaunchTable.model_validate_json(self._members[_TABLE])
            self.preamble = self._members[_PREAMBLE].decode()
            self.sources = {
                launch.symbol: self._members[f"source/{launch.symbol}"].decode()
                for launch in self.table.launches
            }
        except (zipfile.BadZipFile, KeyError, EOFError, RuntimeError) as error:
            raise ValueError("the archive cannot be read") from error


def open_library(folder: Path, record: GpuRecord) -> DeviceLibrary:
    offset, size = record.archive
    try:
        return DeviceLibrary((folder / record.library).read_bytes()[offset : offset + size])
    except ValueError as error:
        raise damaged(folder / record.library, "its archive cannot be read") from error
