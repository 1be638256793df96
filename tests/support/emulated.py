"""Runs a bundle for aarch64 under qemu-user."""

import shutil
import subprocess
from pathlib import Path

from support.from_c import run_from_c

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
AVAILABLE = bool(shutil.which(COMPILER) and shutil.which(EMULATOR))


def emulator(cpu="cortex-a53"):
    """The Cortex-A53 has nothing beyond ARMv8.0 and NEON."""
    libc = subprocess.check_output([COMPILER, "-print-file-name=libc.so.6"], text=True).strip()
    return [EMULATOR, "-cpu", cpu, "-L", Path(libc).resolve().parent.parent]


def run_emulated(bundle, inputs, folder, cpu="cortex-a53"):
    """The outputs by name. Every unit must be the CPU's."""
    return run_from_c(bundle, inputs, folder, COMPILER, emulator(cpu))
