"""The C runtime under the address, undefined-behaviour and thread sanitizers, and its parsers fuzzed."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support.bundles import force_plan
from support.from_c import c_environment
from support.models import make_model, node, normal

import slicewright
from slicewright.pipeline.runtime.native.build import FLAGS, SOURCES
from slicewright.targets.cpu import INSTRUCTION_SETS, runs_here

HERE = Path(__file__).parent
STORED = HERE.parents[1] / "bundle/version_1/bundle"
ADDRESSES, THREADS = "address,undefined", "thread"
lengths = pytest.mark.parametrize("length", [1, pytest.param(100, marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Builds a C file of this folder with the runtime's sources. Warnings are errors."""

    def cc(sanitizers, folder, *arguments):
        checks = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g1", "-Wall", "-Werror"]
        subprocess.run(["cc", *FLAGS, *checks, "-I", SOURCES, *arguments], cwd=folder, check=True)

    @cache
    def objects(sanitizers):
        cc(sanitizers, folder := tmp_path_factory.mktemp("objects"), "-c", *SOURCES.glob("*.c"))
        return folder

    @cache
    def program(name, sanitizers):
        folder = objects(sanitizers)
        cc(sanitizers, folder, HERE / f"{name}.c", *folder.glob("*.o"), "-pthread", "-ldl", "-o", name)
        return folder / name

    return program


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Three units, long enough for calls to take turns inside them."""
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "a z", "b"), node("MatMul", "b w", "y")]
    inputs = {"x": normal(1, 2, 256, 256), "z": normal(256, 256)}
    network = make_model(nodes, inputs, {"w": normal(256, 256) / 64, "fixed": normal(3)}, "y a fixed")
    return slicewright.compile(network, "cpu,ort", tmp_path_factory.mktemp("sanitized") / "out", pins="*=cpu")


def run(*command, folder=None):
    done = subprocess.run(
        list(map(str, command)), cwd=folder, env=c_environment(), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@lengths
@pytest.mark.parametrize(("sanitizers", "middle"), [(ADDRESSES, "ort"), (THREADS, "cpu")])
def test_many_threads_and_every_misuse(program, bundle, sanitizers, middle, length):
    force_plan(bundle, ["cpu", middle, "cpu"])
    assert run(program("client", sanitizers), bundle, 4 * length) == ""


@lengths
@pytest.mark.parametrize(
    ("parser", "pattern", "rounds"),
    [
        ("json", "manifest.json", 150),
        ("manifest", "manifest.json", 300),
        ("plan", "plan.json", 150),
        ("onnx", "ort-*.onnx", 2000),
        ("archive", "archive.zip", 2000),
        ("npy", "constant-*.npy", 5000),
        ("npy", "texts.npy", 5000),
    ],
)
def test_damaged_files_are_refused_or_read_safely(program, tmp_path, parser, pattern, rounds, length):
    folder = shutil.copytree(STORED, tmp_path / "bundle")
    library = next(HERE.parent.glob("gpu/opencl_v1/*.so")).read_bytes()
    (folder / "archive.zip").write_bytes(library[library.index(b"PK\3\4") : library.rindex(b"PK\5\6")])
    np.save(folder / "texts.npy", np.array([["a", "bé"], ["模型", ""]]).T)
    counts = run(
        program("fuzz", ADDRESSES), parser, next(folder.glob(pattern)), rounds * length, folder=folder
    )
    taken, refused = map(int, counts.split())
    assert refused > 0
    if parser not in ("manifest", "plan") or runs_here(INSTRUCTION_SETS["sse4"]):
        assert taken > 0
