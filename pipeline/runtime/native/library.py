"""Finds the C runtime's build for a machine. One that installing has not made is made on first use."""

import os
import platform
import shutil
from functools import cache
from pathlib import Path

from slicewright.pipeline.runtime.native.build import HEADER, LIBRARY, SOURCES, build, build_name, is_built
from slicewright.targets.cache import cache_folder, writing_to
from slicewright.targets.toolchain import c_compiler, run_c_compiler


@cache
def built_folder(machine: str = platform.machine()) -> Path:
    """Beside the sources, as Python keeps its bytecode, or in the cache if that folder is read-only."""
    folder = SOURCES / "built" / build_name(machine)
    if not is_built(folder) and not os.access(folder.parent if folder.parent.exists() else SOURCES, os.W_OK):
        folder = cache_folder("runtime") / folder.name
    if not is_built(folder):
        c_compiler(machine)
        with writing_to(folder.parent):
            build(folder, lambda arguments, work: run_c_compiler(arguments, work, machine))
    return folder


def copy_runtime(bundle: Path, machine: str | None) -> list[str]:
    """Puts the header and the library into a bundle, and returns their names."""
    shutil.copyfile(SOURCES / HEADER, bundle / HEADER)
    shutil.copyfile(built_folder(machine or platform.machine()) / LIBRARY, bundle / LIBRARY)
    return [HEADER, LIBRARY]
