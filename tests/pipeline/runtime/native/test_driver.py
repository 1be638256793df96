"""The driver's threads under ThreadSanitizer, and the floating-point mode that they run kernels in."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import emulated
from support.bundles import CORES, needs_two_cores
from support.models import make_model, node

import slicewright
from slicewright.pipeline.runtime.native.build import SOURCES

STRESS = Path(__file__).with_name("stress_driver.c")


def stress(folder, compiler, *flags, runner=(), source=STRESS):
    subprocess.run([compiler, "-O1", "-g", *flags, "-I", SOURCES, source, "-o", folder / "a"], check=True)
    done = subprocess.run([*runner, folder / "a", *map(str, CORES[:2])], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@needs_two_cores
def test_late_workers_share_nothing_with_the_next_run(tmp_path):
    stress(tmp_path, "cc", "-fsanitize=thread")


@needs_two_cores
def test_rounds_keep_their_order_across_stops(tmp_path):
    stress(tmp_path, "cc", "-fsanitize=thread", source=STRESS.with_name("rounds_driver.c"))


@needs_two_cores
@pytest.mark.skipif(not emulated.AVAILABLE, reason="needs gcc-aarch64-linux-gnu and qemu-user")
def test_aarch64_flushes_denormals_too(tmp_path):
    stress(tmp_path, emulated.COMPILER, "-static", runner=[emulated.EMULATOR])


def test_kernels_flush_denormals_and_the_caller_does_not(tmp_path):
    inputs = {"x": np.full((64, 4096), 1e-39, np.float32)}
    model = make_model([node("Add", "x x", "y")], inputs, {}, "y")
    loaded = slicewright.load(slicewright.compile(model, "cpu", tmp_path / "out"))
    assert not loaded.run(inputs)["y"].any()
    assert (inputs["x"] + inputs["x"]).all()
