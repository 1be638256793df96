"""The micro-kernels that this CPU may lack: VNNI against its definition, and NEON under qemu."""

import re
import subprocess

import numpy as np
import pytest
from support import emulated
from support.convolutions import convolution
from support.kernels import run_kernel
from support.models import make_model, node
from support.quantised import exactly, integer_convolution, steps, sums

import slicewright
from slicewright.schedules.cpu.choose import make_kernel
from slicewright.schedules.cpu.codegen import generate
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.workloads import Window
from slicewright.targets import cpu, resolve
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec, runs_here


@pytest.mark.parametrize(("name", "base"), [("avx512vnni", "avx512"), ("avxvnni", "avx2")])
@pytest.mark.parametrize("instruction", ["vpdpbusd", "vpdpwssd"])
def test_vnni(name, base, instruction):
    if not runs_here(INSTRUCTION_SETS[base]):
        pytest.skip(f"needs {base}")
    isa, filters, zero = INSTRUCTION_SETS[name], steps(21, 19, 3, 3), np.int8([9])
    conv = convolution(isa, (1, 19, 6, 7), 21, Window((3, 3), pads=(1, 1, 1, 1)))
    conv, image = integer_convolution(conv, "int8", filters, zero), steps(1, 19, 6, 7)
    config = (
        DirectConfig(4, 2 * isa.lanes) if instruction == "vpdpbusd" else WinogradConfig(6, isa.lanes, 3, 6)
    )
    kernel = make_kernel(Problem(conv, CpuSpec(isa)), config)
    code = generate(kernel.stages()[-1].define(), "kernel", isa).inspect_source("asm")
    assert re.search(rf"\{{vex\}}\s*{instruction}.*ymm" if base == "avx2" else f"{instruction}.*zmm", code)
    (found,) = run_kernel(kernel, isa, [(image, conv.source), filters, zero], [conv.output])
    np.testing.assert_array_equal(found, sums(conv, image, filters, zero))


@pytest.mark.slow
@pytest.mark.skipif(not emulated.AVAILABLE, reason="needs gcc-aarch64-linux-gnu and qemu-user")
@pytest.mark.parametrize(
    ("isa", "core", "instruction"), [("neon", "cortex-a53", "smlal"), ("neondot", "max", "sdot")]
)
def test_neon(isa, core, instruction, tmp_path):
    inputs = {"x": steps(1, 33, 12, 12, dtype="uint8")}
    weights = {"f": steps(18, 33, 3, 3), "w": steps(12, 9), "zero": np.uint8(77), "zeros": steps(9)}
    nodes = [node("ConvInteger", "x f zero", pads=[1] * 4), node("MatMulInteger", "x w zero zeros", "rows")]
    model = make_model(nodes, inputs, weights, "y rows")
    (tmp_path / "board.toml").write_text(f'[processors.cpu]\nisa = "{isa}"\ncores = "0"')
    bundle = slicewright.compile(
        model, "cpu", tmp_path / "out", strict=True, platform=tmp_path / "board.toml"
    )
    outputs = emulated.run_emulated(bundle, inputs, tmp_path, core)
    for found, wanted in zip(outputs.values(), exactly(model, inputs), strict=True):
        np.testing.assert_array_equal(found, wanted)
    code = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", *bundle.glob("cpu*.so")], text=True)
    assert instruction in code


def test_only_integers_get_the_hosts_dot_products_and_a_platform_file_overrules_them(monkeypatch, tmp_path):
    best = next(isa for isa in INSTRUCTION_SETS.values() if isa.machine == cpu.host_instruction_set().machine)
    monkeypatch.setattr(cpu, "host_features", lambda: frozenset(best.features))
    (plain,) = resolve.resolve_targets("cpu")
    assert plain.cpu.isa != best == resolve.for_integers([plain])[0].cpu.isa
    (tmp_path / "own.toml").write_text(f'[processors.cpu]\nisa = "{plain.cpu.isa.name}"')
    assert resolve.for_integers([plain], tmp_path / "own.toml") == [plain]
