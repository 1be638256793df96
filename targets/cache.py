"""Where compiled kernels, measurements and tuning records are kept between runs."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import replace_files

_DIGEST_BYTES = 32


class CacheError(SlicewrightError, OSError):
    """Also an `OSError`, for callers that can do without the cache."""


def cache_folder(name: str) -> Path:
    """The subfolder `name` of `$SLICEWRIGHT_CACHE` or of the user's cache folder, created if missing."""
    root = Path(os.environ.get("SLICEWRIGHT_CACHE") or platformdirs.user_cache_dir("slicewright"))
    folder = root.expanduser() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CacheError(
            f"Cannot make the cache folder {folder}: {error.strerror}. Name another in $SLICEWRIGHT_CACHE."
        ) from error
    return folder


def read_entry(path: Path) -> bytes | None:
    """What `write_entry` stored, or None if the file is missing, damaged or another entry's."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[:-_DIGEST_BYTES]
    return content if stored[-_DIGEST_BYTES:] == _digest(path, content) else None


def write_entry(path: Path, content: bytes) -> None:
    """The checksum follows the content. A linker ignores it there, so an object file is used in place."""
    with writing_to(path.parent):
        replace_files({path: content + _digest(path, content)})


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turns a failed write in a folder of the cache into an error that says what to do."""
    try:
        yield
    except OSError as error:
        raise CacheError(
            f"Cannot write to the cache folder {folder}: {error.strerror}. "
            "Make room there, or name another in $SLICEWRIGHT_CACHE."
        ) from error


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(path.name) + content).digest()
