"""What a C program gets from a bundle: the plan on every kind of processor, and the checks of `load`."""

import ctypes
import json
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bundles import force_plan
from support.from_c import run_from_c, run_program
from support.gpu import needs_opencl
from support.models import assert_matches, make_model, node, normal

import slicewright
from slicewright.pipeline.runtime.binding import CTensor, CView, runtime
from slicewright.pipeline.runtime.hooks import find_library
from slicewright.pipeline.runtime.tensors import DTYPES, CTensors, from_view
from slicewright.targets.devices import opencl_devices

ODD = 'a"\\/\n\t\x01\x7f é模😀'  # every way in which JSON spells a character
INPUTS = {ODD: normal(2, 3, 3)}
NETWORK = make_model([node("Tanh", "x", "a"), node("Det", "a", "y")], {"x": INPUTS[ODD]})
NETWORK.graph.input[0].name = NETWORK.graph.node[0].input[0] = ODD


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the bundle `out`, for `cpu` and then `ort`, and the program `run_bundle`."""
    folder = tmp_path_factory.mktemp("from_c")
    bundle = slicewright.compile(NETWORK, "cpu", folder / "out")
    assert_matches(run_from_c(bundle, INPUTS, folder), NETWORK, INPUTS)
    return folder


@pytest.fixture
def bundle(built, tmp_path):
    return shutil.copytree(built / "out", tmp_path / "out")


def rewrite(path, change=lambda content: None, **options):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content, **options), encoding="utf-8-sig", newline="\r\n")


def test_a_manifest_and_a_plan_that_an_editor_has_saved(built, bundle):
    for name in ("manifest.json", "plan.json"):
        rewrite(bundle / name, sort_keys=True, indent=3)
    assert_matches(run_program([built / "run_bundle"], bundle, INPUTS, built), NETWORK, INPUTS)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("manifest.json", lambda content: content.update(name="other"), "changed since it was written"),
        ("manifest.json", lambda content: content.update(version=99), "version 99, newer"),
        ("manifest.json", lambda content: content.update(format="other"), "another program's"),
        ("plan.json", lambda content: content.update(version=99), "version 99"),
        ("plan.json", lambda content: content["slices"][1].update(processor="cpu"), "plan of another model"),
        ("plan.json", lambda content: None, "ONNX Runtime is missing"),
    ],
)
def test_a_refusal_names_its_cause(built, bundle, name, change, message):
    rewrite(bundle / name, change)
    environment = {"SLICEWRIGHT_ONNXRUNTIME": bundle / "absent.so"}
    done = subprocess.run([built / "run_bundle", bundle], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (3, "") and message in done.stdout


@needs_opencl
def test_an_opencl_slice(built, tmp_path, monkeypatch):
    if opencl_devices()[0].version.endswith("-generic"):
        pytest.skip("this PoCL does not know the CPU, and only Python tells it")
    bundle = slicewright.compile(NETWORK, "opencl", tmp_path / "out")
    force_plan(bundle, ["opencl", "ort"])
    if loader := find_library("opencl"):
        monkeypatch.setenv("SLICEWRIGHT_OPENCL", str(loader))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(loader.parent), prepend=":")  # where PoCL is
    assert_matches(run_program([built / "run_bundle"], bundle, INPUTS, built), NETWORK, INPUTS)


def test_sizes_that_differ_between_sets_are_described_as_open(tmp_path):
    network = make_model([node("Relu", "x")], {"x": normal(2, 3)}, shapes={"x": ["n", 3]})
    bundle = slicewright.compile(
        network, "ort", tmp_path / "out", input_shapes=[{"x": (2, 3)}, {"x": (5, 3)}]
    )
    model = slicewright.load(bundle)
    for describe in (runtime()["slicewright_input_info"], runtime()["slicewright_output_info"]):
        describe.restype = ctypes.POINTER(CTensor)
        tensor = describe(ctypes.c_void_p(model._handle.address), ctypes.c_size_t(0)).contents
        assert (tensor.type, tensor.shape[: tensor.rank], tensor.data) == (1, [-1, 3], None)


@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 33, 70]), max_size=3), st.sampled_from([1, 2, 7, 10, 15]), st.data()
)
def test_any_layout_is_copied_as_numpy_does(shape, number, data):
    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, 1, 2])) for _ in shape]
    stored = [shape[axis] * steps[axis] for axis in order]
    array = (
        (np.arange(np.prod(stored)) % 251).astype(DTYPES[number]).reshape(stored).transpose(np.argsort(order))
    )
    array = array[(*(slice(None, None, step) for step in steps), ...)]
    strides, described = np.array(array.strides, np.int64) // array.itemsize, CTensors({"x": array})
    view = CView(described.array[0], strides.ctypes.data)
    view.tensor.data = array.ctypes.data
    np.testing.assert_array_equal(from_view(view), array, strict=True)
