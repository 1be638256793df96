"""Builds a bundle beside its destination and swaps it in, so that a failure leaves the old one whole."""

import ctypes
import fcntl
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slicewright.pipeline.bundle.manifest import UNLISTED, BundleError, is_bundle, read_manifest
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import NO_ROOM

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def staged(output: Path) -> Iterator[Path]:
    """An empty folder that replaces `output` when the block ends without an error."""
    output = output.resolve()  # a link to a bundle stays a link
    _check_replaceable(output)
    prefix = f".slicewright-{hashlib.sha256(os.fsencode(output.name)).hexdigest()[:8]}-"
    folder = output.with_name(prefix + secrets.token_hex(4))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with _locked(output.parent):
            _remove_abandoned(output.parent, prefix)
            folder.mkdir()
            claim = _lock(folder, fcntl.LOCK_EX)  # tells other compiles that it is not abandoned
    except OSError as error:
        raise SlicewrightError(
            f"Cannot write to {output.parent}: {error.strerror}. Choose another -o."
        ) from error
    try:
        yield folder
        _flush(folder)
        with _locked(output.parent):
            _check_replaceable(output)
            _swap(folder, output)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise SlicewrightError(
            f"{error.strerror} while compiling. {output} is unchanged. Free some space there, in the "
            "temporary folder ($TMPDIR) and in the cache folder ($SLICEWRIGHT_CACHE), or choose another -o."
        ) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(claim)


def _check_replaceable(output: Path) -> None:
    if output.exists() and not (output.is_dir() and (is_bundle(output) or not any(output.iterdir()))):
        raise SlicewrightError(
            f"{output} exists and is not a bundle, so it is left alone. Choose another -o."
        )
    if output == Path.cwd() or output.is_mount():
        raise SlicewrightError(
            f"{output} is the working folder or a mount point, so it cannot be replaced. "
            f"Name a folder inside it, as in -o {output / 'bundle'}."
        )


def _swap(folder: Path, output: Path) -> None:
    """Afterwards `folder` holds the old bundle's own files, if there was one."""
    if not is_bundle(output):
        folder.rename(output)
        return
    _carry_over_users_files(output, folder)
    if not _exchange(folder, output):
        aside = folder.with_name(f"{output.name}.old-{secrets.token_hex(4)}")
        output.rename(aside)
        try:
            folder.rename(output)
        except BaseException:
            aside.rename(output)
            raise
        aside.rename(folder)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, where the C library and the file system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    return renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE) == 0


def _carry_over_users_files(old: Path, new: Path) -> None:
    """Whatever someone put into the old bundle, such as inputs or the model itself, stays in the new one."""
    try:
        listed = set(read_manifest(old).files)
    except BundleError:
        listed = {entry.name for entry in old.iterdir() if re.search(r"-[0-9a-f]{16}\.\w+$", entry.name)}
    for entry in old.iterdir():
        if entry.name in listed or UNLISTED.fullmatch(entry.name) or (new / entry.name).exists():
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, new / entry.name, symlinks=True)
        else:
            shutil.copy2(entry, new / entry.name, follow_symlinks=False)


def _flush(folder: Path) -> None:
    """Without this, a power cut soon after the swap could leave the new names on empty files."""
    for path in (*folder.iterdir(), folder):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """Removes the folders that killed compiles left. A running compile holds its folder's lock."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(folder)


def _lock(folder: Path, operation: int) -> int:
    """A descriptor whose closing, or the end of the process, frees the lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, operation)
    except OSError:
        if operation & fcntl.LOCK_NB:
            os.close(descriptor)
            raise
        # NFS cannot lock a folder. No folder there is ever taken for abandoned, so none needs a lock.
    return descriptor


@contextmanager
def _locked(folder: Path, operation: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = _lock(folder, operation)
    try:
        yield
    finally:
        os.close(descriptor)
