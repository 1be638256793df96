"""The C compiler that links libraries, for this machine or for another."""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from slicewright.targets.errors import SlicewrightError


def c_compiler(machine: str | None = None) -> list[str]:
    """The command for `machine`, as `uname -m` names it. `$CC` overrides it, or `$CC_aarch64` if foreign."""
    if machine in (None, platform.machine()):
        variable, default, package = "CC", "cc", "gcc or clang"
    else:
        variable, default = f"CC_{machine}", f"{machine}-linux-gnu-gcc"
        package = f"Debian's gcc-{machine}-linux-gnu".replace("_", "-")
    command = shlex.split(os.environ.get(variable) or default)
    if not command or shutil.which(command[0]) is None:
        raise SlicewrightError(
            f"The C compiler {shlex.join(command)!r} was not found. "
            f"Install {package}, or name one in ${variable}."
        )
    return command


def run_c_compiler(arguments: list[str], folder: Path, machine: str | None = None) -> None:
    command = c_compiler(machine)
    done = subprocess.run(
        [*command, *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        cause = done.stderr.strip()[-600:] or f"status {done.returncode}"
        raise SlicewrightError(
            f"The C compiler {command[0]} failed: {cause}\nIt needs the C library's headers (Debian's "
            f"build-essential) and free space in the temporary folder, {folder.parent} ($TMPDIR)."
        )
