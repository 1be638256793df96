"""`slicewright kernel`, and the libraries that it exports as Python and C++ call them."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.command import slicewright_command
from support.kernel_layers import backward_weights, forward, relative_error
from support.models import normal

import slicewright
from slicewright.pipeline.standalone.description import read_description

ROOT = Path(__file__).parents[3]
SHAPES = ("--input", "2,8,12,12", "--filter", "16,8,3,3", "--pad", "1")
X, FILTERS = normal(2, 8, 12, 12), normal(16, 8, 3, 3)
Y = forward(X, FILTERS, (1, 1))


def export(path, *options):
    result = slicewright_command("kernel", *SHAPES, *options, "-o", path)
    assert result.code == 0, result.stderr
    return path


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return export(tmp_path_factory.mktemp("kernel") / "new folder" / "kernel.so")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_the_json_names_the_usable_candidate_of_least_f():
    report = json.loads(slicewright_command("kernel", *SHAPES, "--registers", 12, "--json").stdout)
    candidates = report["candidates"]
    assert {one["capacity"] for one in candidates} == {12}
    assert {one["mapping"] for one in candidates} == {"broadcast", "channel-local"}
    assert any(one["g"] > 12 for one in candidates) and not all(one["eligible"] for one in candidates)
    best = min((one for one in candidates if one["eligible"] and one["g"] <= 12), key=lambda one: one["f"])
    assert (report["t"], report["q"], report["winner"]) == (best["t"], best["q"], best)


def test_the_table_shows_measured_times_beside_f():
    shapes = ("--input", "(1, 4, 4, 4)", "--filter", "4x4x3x3", "--layout", "nhwc")
    lines = slicewright_command("kernel", *shapes, "--measure").stdout.splitlines()
    (row,) = (line.split() for line in lines if line.rstrip().endswith("winner"))
    assert lines[1].split() == ["t", "q", "mapping", "f", "g", "capacity", "error", "measured", "ms"]
    assert float(row[-2]) > 0
    assert lines[-1] == f"Winner: t={row[0]}, q={row[1]}, {row[2]}."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--registers", 3], "fits the registers"),
        (["--input", "1,65536,12,12", "--filter", "1,65536,9,9"], "accuracy limit"),
        (["--input", "2,8,12"], "N,C,H,W"),
        (["--input", "0,8,12,12"], "positive"),
        (["--input", "2,9,12,12"], "9 channels"),
        (["--input", "2,8,99999,99999"], "at most"),
        (["--filter", "16,8,1,1"], "longer side"),
        (["--input", "2,8,2,2", "--pad", 0], "larger than the padded image"),
        (["--pad", -1], "negative"),
        (["--pass", "backward-data", "--normalise", "batch"], "Only the forward pass"),
        (["--normalise", "batch", "--epsilon", "nan"], "Epsilon"),
        (["--target", "ort"], "one cpu, gpu or opencl"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_old_file(tmp_path, options, message):
    (tmp_path / "kernel.so").write_text("old")
    result = slicewright_command("kernel", *SHAPES, *options, "-o", tmp_path / "kernel.so")
    assert result.code == 1 and message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_denormal_filters_count_as_zero_in_the_kernel_only(library):
    tiny = FILTERS * np.float32(1e-39)
    assert not slicewright.load_kernel(library)(X, tiny).any()
    assert (tiny + tiny).any()


def test_any_array_or_dlpack_tensor_gives_the_same_result(library):
    kernel = slicewright.load_kernel(library)
    assert [one["name"] for one in kernel.description["arguments"]] == ["input", "filters", "output"]
    result = kernel(X, FILTERS)
    assert relative_error(result, Y) < 1e-4
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (np.asfortranarray(X), unaligned, X.astype(">f4"), X[::-1].copy()[::-1], OnlyDLPack(X)):
        np.testing.assert_array_equal(kernel(x, OnlyDLPack(FILTERS)), result)
    for out in (np.empty_like(result), np.empty_like(result, order="F")):
        given = OnlyDLPack(out)
        assert kernel(X, FILTERS, out=given) is given
        np.testing.assert_array_equal(out, result)
    shared = np.zeros_like(result)
    shared[:, :8] = X
    np.testing.assert_array_equal(kernel(shared[:, :8], FILTERS, out=shared), result)
    with ThreadPoolExecutor(3) as pool:
        scaled = pool.map(lambda factor: kernel(X * factor, FILTERS) / factor, [1, 2, 4, 8] * 5)
        assert all(np.array_equal(one, result) for one in scaled)


@pytest.mark.parametrize(
    ("arguments", "out", "message"),
    [
        ((X,), None, "takes input, filters"),
        ((X[:1], FILTERS), None, r"input must be float32 \(2, 8, 12, 12\)"),
        ((X, FILTERS.astype(float)), None, "not float64"),
        ((X.tolist(), FILTERS), None, "DLPack"),
        ((X, None), None, "--fixed-filters"),
        ((X, FILTERS), np.broadcast_to(np.float32(0), Y.shape), "read-only"),
    ],
)
def test_bad_arguments_are_refused(library, arguments, out, message):
    with pytest.raises(slicewright.SlicewrightError, match=message):
        slicewright.load_kernel(library)(*arguments, out=out)


def test_fixed_filters_are_kept_until_new_ones_come(tmp_path):
    kernel = slicewright.load_kernel(export(tmp_path / "kernel.so", "--fixed-filters"))
    with pytest.raises(slicewright.SlicewrightError, match="once it has had them"):
        kernel(X, None)
    for sign in (1, -1):
        kernel(0 * X, sign * FILTERS)
        assert relative_error(kernel(X, None), sign * Y) < 1e-4


def test_a_replaced_file_runs_the_new_kernel_and_spares_the_old(library, tmp_path):
    path = shutil.copy(library, tmp_path)
    old = slicewright.load_kernel(path)
    new = slicewright.load_kernel(export(path, "--pass", "backward-weights"))
    gradient = normal(*Y.shape)
    assert relative_error(new(X, gradient), backward_weights(X, gradient, (3, 3), (1, 1))) < 1e-4
    assert relative_error(old(X, FILTERS), Y) < 1e-4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "is not a kernel"),
        (lambda content: content[:-2000], "cut short"),
        (lambda content: content.replace(b'"version":1', b'"version":9'), "format version 9"),
    ],
)
def test_a_bad_file_is_refused_before_it_is_loaded(library, tmp_path, damage, message):
    (tmp_path / "bad.so").write_bytes(damage(library.read_bytes()))
    with pytest.raises(slicewright.SlicewrightError, match=message):
        slicewright.load_kernel(tmp_path / "bad.so")


def test_a_version_1_description_is_read():
    sample = Path(__file__).with_name("description_v1.json")
    description = read_description(sample.read_bytes() + b"\0", sample)
    assert description.layer.arguments == description.arguments
    assert description.layer.output == (2, 16, 12, 12)


def test_calling_needs_no_compiler(library):
    script = (
        "import sys, numpy, slicewright; sys.modules['tvm'] = sys.modules['onnx'] = None\n"
        "ones = [numpy.ones(shape, 'f4') for shape in ((2, 8, 12, 12), (16, 8, 3, 3))]\n"
        "print(round(slicewright.load_kernel(sys.argv[1])(*ones)[0, 0, 5, 5]))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, library], text=True) == "72\n"


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_cpp_example(library, tmp_path):
    source, program = ROOT / "examples/kernel/convolve.cpp", tmp_path / "convolve"
    subprocess.run(["c++", "-I", ROOT / "pipeline/standalone", source, library, "-o", program], check=True)
    description, verdict = subprocess.check_output([program], text=True).splitlines()
    assert json.loads(description) == slicewright.load_kernel(library).description
    assert float(verdict.split()[-1]) < 1e-4
