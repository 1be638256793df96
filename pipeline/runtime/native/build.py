"""How the C runtime is built. `setup.py` runs this file too, so it imports only the standard library."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
LIBRARY, HEADER, DRIVER = "libslicewright.so", "slicewright.h", "driver.o"
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-fPIC", "-fvisibility=hidden"]

# Since 2.28, glibc has moved these functions and given those of libm new versions, which an old glibc
# lacks. A library that is linked against these stubs takes whichever version it finds.
STUBS = {
    "libm.so.6": [],
    "libpthread.so.0": ["pthread_create", "pthread_join", "pthread_sigmask"],
    "libdl.so.2": ["dlopen", "dlsym", "dlclose", "dlerror"],
}
LINK_FLAGS = ["-shared", "-Wl,-Bsymbolic,-z,noexecstack,--no-as-needed", *STUBS]

_HOT = ("copy.c", "crc32.c", "driver.c", "formulas.c")  # the rest is built for size, which is also quicker
_CHECKSUM = "checksum"

Compiler = Callable[[list[str], Path], object]  # runs the C compiler with these arguments in a folder


@cache
def build_name(machine: str) -> str:
    """Of the folder for a build from these very sources."""
    paths = sorted([*SOURCES.glob("*.[ch]"), SOURCES / "build.py"])
    return f"{machine}-{hashlib.sha256(b''.join(path.read_bytes() for path in paths)).hexdigest()[:16]}"


def is_built(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder)
    except OSError:
        return False


def build(folder: Path, compiler: Compiler) -> None:
    """Makes `folder`, with the library, and what other libraries link: the driver and the stubs."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as name:
        work, built = Path(name), Path(name, "built")
        sources = sorted(SOURCES.glob("*.c"))
        jobs = [[*FLAGS, "-O2" if path.name in _HOT else "-Os", "-c", str(path)] for path in sources]
        for stub, functions in STUBS.items():
            (work / f"{stub}.c").write_text("".join(f"void {each}(void) {{}}\n" for each in functions))
            jobs.append(
                ["-w", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{stub}", "-o", stub, f"{stub}.c"]
            )
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(lambda job: compiler(job, work), jobs))
        objects = [f"{path.stem}.o" for path in sources]
        # It stays loaded, since its threads and its handlers for `fork` may outlive whoever opened it.
        compiler([*objects, *LINK_FLAGS, f"-Wl,-soname,{LIBRARY},-z,nodelete", "-o", LIBRARY], work)
        built.mkdir()
        for product in (LIBRARY, DRIVER, *STUBS):
            (work / product).rename(built / product)
        (built / _CHECKSUM).write_bytes(_checksum(built))
        if not is_built(folder):
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # another process has just built the same
            built.rename(folder)


def _checksum(folder: Path) -> bytes:
    content = b"".join((folder / product).read_bytes() for product in (LIBRARY, DRIVER, *STUBS))
    return hashlib.sha256(content).hexdigest().encode()
