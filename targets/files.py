"""Writes files whole or not at all, so that a full disk, an error or a kill leaves the earlier one as it was.

A failure is an `OSError` that names the file asked for.
"""

import errno
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # a full disk, a quota, a limit on file size


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """For a file that the user named. As with `open`, links are followed and permissions are kept."""
    with _blamed_on(path):
        mode = path.stat().st_mode if path.exists() else None
        if mode is not None and not stat.S_ISREG(mode):  # such as /dev/null or a pipe
            with path.open("wb") as file:
                yield file
            return
        if mode is not None and not mode & 0o222:
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        target = Path(os.path.realpath(path))
        partial = _beside(target)
        try:
            with _flushed(partial) as file:
                if mode is not None:
                    partial.chmod(stat.S_IMODE(mode))
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    """`replacing` for what is already in memory. Text is written as UTF-8."""
    with replacing(path) as file:
        file.write(_encoded(content))


def replace_files(contents: Mapping[Path, str | bytes]) -> None:
    """For files in Slicewright's own folders. All are written out before any is replaced."""
    partials = {path: _beside(path) for path in contents}
    try:
        for path, partial in partials.items():
            with _blamed_on(path), _flushed(partial) as file:
                file.write(_encoded(contents[path]))
        for path, partial in partials.items():
            with _blamed_on(path):
                partial.replace(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def _beside(path: Path) -> Path:
    return path.with_name(f".partial-{secrets.token_hex(8)}")


def _encoded(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


@contextmanager
def _flushed(path: Path) -> Iterator[BinaryIO]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
