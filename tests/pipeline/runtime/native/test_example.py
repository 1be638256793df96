"""The C++ example, built by CMake against a bundle, here and for aarch64."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import emulated
from support.models import make_model, node, normal

import slicewright

EXAMPLE = Path(__file__).parents[4] / "examples/cpp"
IMAGE, WEIGHTS = normal(1, 12), normal(12, 9)
CLASSIFIER = make_model([node("MatMul", "x w", "a"), node("Softmax", "a", "y")], {"x": IMAGE}, {"w": WEIGHTS})
pytestmark = pytest.mark.skipif(
    not (shutil.which("cmake") and shutil.which("c++")), reason="needs CMake, C++"
)


def check_example(bundle, folder, options=(), runner=()):
    subprocess.run(
        ["cmake", "-S", EXAMPLE, "-B", folder / "build", f"-DBUNDLE={bundle}", *options], check=True
    )
    subprocess.run(["cmake", "--build", folder / "build"], check=True)
    IMAGE.tofile(folder / "image")
    program = [*runner, folder / "build/classify"]
    printed = np.loadtxt(
        subprocess.check_output([*program, bundle, folder / "image"], text=True).splitlines()
    )
    scores = np.exp(IMAGE.astype(float) @ WEIGHTS)[0]
    best = np.argsort(-scores)[:5]
    np.testing.assert_allclose(printed, np.column_stack([best, scores[best] / scores.sum()]), rtol=1e-4)

    done = subprocess.run([*program, folder, folder / "image"], capture_output=True, text=True)
    assert done.returncode == 1 and "is not a bundle: it has no manifest.json" in done.stderr
    for library in bundle.glob("*.so"):
        assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", library.read_bytes())), default=0) <= 28, library


def test_on_this_machine(tmp_path):
    check_example(slicewright.compile(CLASSIFIER, "cpu", tmp_path / "a bundle"), tmp_path)


@pytest.mark.skipif(
    platform.machine() == "aarch64" or not (emulated.AVAILABLE and shutil.which("aarch64-linux-gnu-g++")),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)
def test_cross_compiled_under_qemu(tmp_path):
    (tmp_path / "board.toml").write_text('[processors.cpu]\nisa = "neon"\ncores = "0-1"')
    bundle = slicewright.compile(CLASSIFIER, "cpu", tmp_path / "out", platform=tmp_path / "board.toml")
    check_example(bundle, tmp_path, ["-DCMAKE_TOOLCHAIN_FILE=aarch64.cmake"], emulated.emulator())
