"""Runs code for VNNI on a CPU without it. qemu has none, so each such instruction calls its definition."""

import re
import subprocess

# Saves every register, as the instruction changes only its destination.
_DEFINITIONS = """
#include <stdint.h>
#pragma GCC visibility push(hidden)
#define DEFINE(name, Left, Right, depth) \\
    __attribute__((no_caller_saved_registers, force_align_arg_pointer, weak)) void name(void) { \\
        for (int i = 0; i < 16 * depth; i++) \\
            vnni_sums[i / depth] += ((Left *)vnni_left)[i] * ((Right *)vnni_right)[i]; \\
    }
uint32_t vnni_left[16], vnni_right[16], vnni_sums[16];
DEFINE(defined_vpdpbusd, uint8_t, int8_t, 4)
DEFINE(defined_vpdpwssd, int16_t, int16_t, 2)
"""
# In this syntax, the operands of Intel's `sums, left, right` come in reverse.
_INSTRUCTION = re.compile(r"^\s*(?:\{vex\}\s*)?(vpdpbusd|vpdpwssd)\s+(.+), (%[yz]mm\d+), (%[yz]mm\d+)$", re.M)
_CALL = """
vmovups {left}, vnni_left(%rip); vmovups {sums}, vnni_sums(%rip); {load}; vmovups {sums}, vnni_right(%rip)
lea -128(%rsp), %rsp; pushfq; call defined_{name}; popfq; lea 128(%rsp), %rsp; vmovups vnni_sums(%rip), {sums}
"""


def write_emulated(module, path):
    """Writes an LLVM module's object file."""

    def call(match):
        name, right, left, sums = match.groups()
        source = right.removesuffix("{1to16}")
        load = f"{'vmovups' if source == right else 'vpbroadcastd'} {source}, {sums}"
        return _CALL.format(name=name, left=left, sums=sums, load=load)

    code = re.sub(r"\.(file|loc)\s.*", "", module.inspect_source("asm"))  # in a form that only LLVM reads
    path.with_suffix(".s").write_text(_INSTRUCTION.sub(call, code))
    path.with_suffix(".c").write_text(_DEFINITIONS)
    flags = ["-r", "-O1", "-fPIC", "-fcommon", "-fno-strict-aliasing", "-mgeneral-regs-only"]
    subprocess.run(["cc", *flags, "-o", path, path.with_suffix(".s"), path.with_suffix(".c")], check=True)
