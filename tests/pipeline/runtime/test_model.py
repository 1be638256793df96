import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.bundles import CORES, TWO_CORES, force_plan, needs_two_cores, skipping_inputs, skipping_network
from support.models import assert_matches, ints, make_model, node, normal

import slicewright
from slicewright import SlicewrightError

NETWORK = skipping_network()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return slicewright.compile(NETWORK, "cpu", tmp_path_factory.mktemp("native"), strict=True)


@pytest.fixture(scope="module", params=["cpu", "ort"])
def model(request, bundle, tmp_path_factory):
    if request.param == "ort":
        bundle = slicewright.compile(NETWORK, "ort", tmp_path_factory.mktemp("ort"))
    return slicewright.load(bundle)


def misaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    moved[...] = array
    return moved


FORMS = {
    "misaligned": misaligned,
    "strided": lambda array: np.repeat(array, 2, axis=3)[..., ::2],
    "reversed": lambda array: array[:, ::-1].copy()[:, ::-1],
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f4"),
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_in_any_layout(model, form):
    inputs = skipping_inputs()
    assert_matches(model.run({name: FORMS[form](array) for name, array in inputs.items()}), NETWORK, inputs)


def test_a_broadcast_input(model):
    inputs = skipping_inputs() | {"late": np.broadcast_to(np.float32(2), (1, 8, 6, 5))}
    assert_matches(model.run(inputs), NETWORK, inputs | {"late": inputs["late"].copy()})


def test_outputs_belong_to_the_caller_and_inputs_are_untouched(model):
    inputs = skipping_inputs(seed=1)
    first = model.run(inputs)
    model.run(skipping_inputs(seed=2))
    assert_matches(first, NETWORK, skipping_inputs(seed=1))
    assert all(array.flags.writeable and array.flags.c_contiguous for array in first.values())
    np.testing.assert_equal(inputs, skipping_inputs(seed=1))


def test_many_threads(model):
    requests = [skipping_inputs(seed=seed) for seed in range(8)]
    expected = [model.run(inputs) for inputs in requests]
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_equal(list(pool.map(model.run, requests * 40)), expected * 40)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda inputs: {"X": inputs["x"], "late": inputs["late"]}, "Unknown input 'X'. Missing input 'x'"),
        (lambda inputs: {"x": inputs["x"]}, "Missing input 'late'. The model takes 'x', 'late'"),
        (lambda inputs: inputs | {"x": inputs["x"][0]}, r"got 'x' \(3, 6, 5\).*for 'x' \(1, 3, 6, 5\)"),
        (lambda inputs: inputs | {"x": inputs["x"].astype(float)}, "'x' has dtype float64.*takes float32"),
        (lambda inputs: inputs | {"x": None}, "'x' has dtype object"),
        (lambda inputs: inputs | {"x": [[1], [1, 2]]}, "'x' is not an array"),
        (lambda inputs: inputs["x"], "dict of NumPy arrays"),
    ],
)
def test_wrong_inputs_are_named(bundle, change, message):
    with pytest.raises(SlicewrightError, match=message):
        slicewright.load(bundle).run(change(skipping_inputs()))


@pytest.mark.parametrize("target", ["cpu", "ort"])
def test_an_index_out_of_range_fails_only_its_own_run(target, tmp_path):
    inputs = {"index": ints(0, 4, -5)}
    network = make_model([node("Gather", "table index")], inputs, {"table": normal(5, 3)})
    model = slicewright.load(slicewright.compile(network, target, tmp_path / "bundle", strict=True))
    for index in (5, -6, 1 << 40):
        with pytest.raises(IndexError) as raised:
            model.run({"index": ints(0, index, 1)})
        assert isinstance(raised.value, SlicewrightError)
    assert_matches(model.run(inputs), network, inputs)


@pytest.mark.parametrize("outputs", ["y x anchors", "x anchors"])
def test_outputs_that_are_inputs_or_constants(outputs, tmp_path):
    inputs = {"unused": normal(2), "x": normal(2, 3)}
    network = make_model([node("Relu", "x")], inputs, {"anchors": normal(4)}, outputs)
    model = slicewright.load(slicewright.compile(network, "cpu", tmp_path / "bundle", strict=True))
    assert (model.input_names, model.output_names) == (("unused", "x"), tuple(outputs.split()))
    for array in model.run(inputs).values():
        array[...] = 7
    expected = {"y": np.maximum(normal(2, 3), 0), "x": normal(2, 3), "anchors": normal(4)}
    np.testing.assert_equal(model.run(inputs), {name: expected[name] for name in outputs.split()})


def test_constant_outputs_of_any_type_and_order(tmp_path):
    constants = {
        "table": normal(2, 3),
        "flag": np.array(True),
        "words": np.array(["é", "模型😀", ""], object),
    }
    network = make_model(
        [node("Transpose", "table", "turned")], {"x": normal(1)}, constants, "turned flag words"
    )
    outputs = slicewright.load(slicewright.compile(network, "cpu", tmp_path / "bundle")).run({"x": normal(1)})
    for found, wanted in zip(
        outputs.values(), (normal(2, 3).T, constants["flag"], constants["words"]), strict=True
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_running_leaves_the_callers_cores_alone(tmp_path):
    bundle = slicewright.compile(NETWORK, f"cpu@{CORES[-1]}", tmp_path / "bundle")
    slicewright.load(bundle).run(skipping_inputs())
    assert sorted(os.sched_getaffinity(0)) == CORES


def run_elsewhere(bundle, before="", after=""):
    """Runs the bundle in a new process, checks its result, and returns what the process printed."""
    folder = bundle.parent
    np.savez(folder / "in.npz", **skipping_inputs())
    script = (
        f"import os, sys, numpy\n{before}\nimport slicewright\n"
        "numpy.savez('out.npz', **slicewright.load(sys.argv[1]).run(dict(numpy.load('in.npz'))))\n"
        f"{after}"
    )
    done = subprocess.run([sys.executable, "-c", script, bundle], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_matches(dict(np.load(folder / "out.npz")), NETWORK, skipping_inputs())
    return done.stdout + done.stderr


def test_a_moved_bundle_runs_without_the_compiler_beside_a_users_pipeline_module(bundle, tmp_path):
    moved = shutil.copytree(bundle, tmp_path / "модель 模型")
    for name in ("pipeline", "targets", "schedules"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    modules = run_elsewhere(moved, after="print(*sys.modules)").split()
    assert not {"tvm", "tvm_ffi", "onnx", "onnxruntime", "xgboost", "rich", "typer", "jinja2"} & set(modules)


@needs_two_cores
def test_a_slice_whose_core_is_missing_runs_on_another_with_a_warning(tmp_path):
    bundle = slicewright.compile(NETWORK, TWO_CORES, tmp_path / "bundle")
    force_plan(bundle, [TWO_CORES[0]] * 2 + [TWO_CORES[1]] * 3)
    printed = run_elsewhere(bundle, before=f"os.sched_setaffinity(0, [{CORES[0]}])")
    assert f"may not use core {CORES[1]}. Using {TWO_CORES[0]} instead" in printed


@needs_two_cores
def test_cpu_means_the_cores_of_the_process_that_loads(bundle, tmp_path):
    masks = "print({frozenset(os.sched_getaffinity(int(task))) for task in os.listdir('/proc/self/task')})"
    before = f"[os.sched_setaffinity(int(task), [{CORES[1]}]) for task in os.listdir('/proc/self/task')]"
    printed = run_elsewhere(shutil.copytree(bundle, tmp_path / "bundle"), before, masks)
    assert printed.strip() == f"{{frozenset({{{CORES[1]}}})}}"
