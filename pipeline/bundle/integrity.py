"""Notices files that were cut short or altered, before any of their code runs.

CRC-32 is as fast as reading. It guards against accidents only: whoever can change a library can change the
manifest too.
"""

import zlib
from pathlib import Path

from slicewright.pipeline.bundle.manifest import FileRecord, damaged

_CHUNK = 1 << 18  # stays in cache between the read and the sum


def describe_file(path: Path) -> FileRecord:
    chunk = memoryview(bytearray(_CHUNK))
    size = crc = 0
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(chunk):
            size, crc = size + count, zlib.crc32(chunk[:count], crc)
    return FileRecord(size=size, crc32=crc)


def check_size(path: Path, record: FileRecord) -> None:
    if not path.is_file():
        raise damaged(path.parent, f"{path.name} is missing")
    size = path.stat().st_size
    if size != record.size:
        raise damaged(path, f"it has {size:,} bytes, and should have {record.size:,}")


def check_content(path: Path, record: FileRecord) -> None:
    check_size(path, record)
    if describe_file(path) != record:
        raise damaged(path, "its checksum differs from the manifest's")
