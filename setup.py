"""Builds the C runtime while installing, so that running a bundle never needs a C compiler."""

import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

NATIVE = Path("slicewright/pipeline/runtime/native")
RECIPE = runpy.run_path(str(Path(__file__).resolve().parent / NATIVE / "build.py"))
COMPILER = shlex.split(os.environ.get("CC") or "cc")
# A machine that only runs bundles may have no compiler. Zig's is then fetched for this build alone.
BORROWS_COMPILER = shutil.which(COMPILER[0]) is None
if BORROWS_COMPILER:
    COMPILER = [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-s",
        "-target",
        f"{platform.machine()}-linux-gnu.2.28",
    ]


class BuildWithRuntime(build_py):
    def run(self) -> None:
        super().run()
        package = RECIPE["SOURCES"] if self.editable_mode else Path(self.build_lib, NATIVE).absolute()
        folder = package / "built" / RECIPE["build_name"](platform.machine())
        if not RECIPE["is_built"](folder):
            RECIPE["build"](
                folder, lambda flags, work: subprocess.run([*COMPILER, *flags], cwd=work, check=True)
            )


class ForThisMachine(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(
    cmdclass={"build_py": BuildWithRuntime},
    distclass=ForThisMachine,
    setup_requires=["ziglang>=0.13,<0.16"] if BORROWS_COMPILER else [],
)
