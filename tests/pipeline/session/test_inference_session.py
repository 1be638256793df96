import multiprocessing
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from support.models import assert_matches, make_model, node, normal

import slicewright
from slicewright import InferenceSession, SlicewrightError, TensorInfo
from slicewright.pipeline import api, compiler, model_cache
from slicewright.pipeline.frontend.load import load_graph

INPUTS = {"x": normal(2, 24)}
METADATA = {"character": "a\n字\n😀", "zero\0": "\0"}


def network(seed=0, rows=2):
    nodes = [node("MatMul", "x w", "y"), node("ArgMax", "y", "best", axis=1, keepdims=0)]
    model = make_model(nodes, INPUTS, {"w": normal(24, 5, seed=seed)}, "y best", shapes={"x": [rows, 24]})
    onnx.helper.set_model_props(model, METADATA)
    model.producer_name, model.doc_string, model.model_version = "tests", "Two outputs.", 7
    return onnx.shape_inference.infer_shapes(model)


def check(session, model, inputs=INPUTS):
    names = [output.name for output in session.get_outputs()]
    assert_matches(dict(zip(names, session.run(None, inputs), strict=True)), model, inputs)


def described(session):
    meta = session.get_modelmeta()
    fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
    sides = [
        [(x.name, x.type, x.shape) for x in side] for side in (session.get_inputs(), session.get_outputs())
    ]
    return sides, {name: getattr(meta, name) for name in fields}


@pytest.fixture
def compiles(monkeypatch):
    """The arguments of each compile."""
    calls, real = [], api.compile

    def counted(*arguments, **options):
        calls.append(options)
        return real(*arguments, **options)

    monkeypatch.setattr(api, "compile", counted)
    return calls


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("session") / "model.onnx"
    onnx.save(network(), path)
    InferenceSession(path)
    return path


def entry(path):
    return model_cache.CachedModel(path, {"cpu": {}}).path("first")


def test_a_path_bytes_and_a_bundle_answer_as_onnx_runtime_does_without_compiling_again(path, compiles):
    expected = described(onnxruntime.InferenceSession(path))
    for source in (path, str(path), path.read_bytes(), entry(path)):
        session = InferenceSession(source, providers=onnxruntime.get_available_providers())
        assert described(session) == expected
        check(session, network())
    assert not compiles


def test_a_later_start_imports_no_compiler(path):
    script = "import sys, slicewright; slicewright.InferenceSession(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"tvm", "onnx", "onnxruntime"} & set(modules)


def test_it_compiles_while_it_stands_under_onnx_runtimes_own_name(monkeypatch):
    model = make_model([node("Tanh", "x")], INPUTS)
    with monkeypatch.context() as patch:
        patch.setattr(onnxruntime, "InferenceSession", InferenceSession)
        session = onnxruntime.InferenceSession(model.SerializeToString())
    check(session, model)


def test_run_takes_what_onnx_runtimes_does(path):
    session = InferenceSession(path)
    y, best = session.run([], INPUTS, onnxruntime.RunOptions())
    for x in (INPUTS["x"].tolist(), onnxruntime.OrtValue.ortvalue_from_numpy(INPUTS["x"])):
        found = session.run(output_names=["best", "y"], input_feed={"x": x})
        assert np.array_equal(found[0], best) and np.array_equal(found[1], y)
    with pytest.raises(SlicewrightError, match=r"Unknown output 'z'.*'y', 'best'"):
        session.run(["z"], INPUTS)


def test_what_cannot_be_honoured_is_named(path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    providers = [("CUDAExecutionProvider", {"device_id": 7}), "WarpExecutionProvider", "CPUExecutionProvider"]
    with pytest.warns(UserWarning) as caught:
        session = InferenceSession(path, options, providers, enable_fallback=False, mystery=1)
    names = ["enable_profiling", "CUDAExecutionProvider", "WarpExecutionProvider", "mystery"]
    assert all(name in str(warning.message) for name, warning in zip(names, caught, strict=True))
    assert {warning.filename for warning in caught} == {__file__}
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert not hasattr(session, "io_binding")
    with pytest.raises(SlicewrightError, match=r"no 'io_binding'. Pass NumPy arrays"):
        session.io_binding()


@pytest.mark.parametrize(
    ("source", "cause"),
    [("missing.onnx", "does not exist"), (b"\xff\xff", "not a valid ONNX"), (network(), "not a ModelProto")],
    ids=["missing", "broken", "proto"],
)
def test_what_is_no_model_is_refused(source, cause):
    with pytest.raises(SlicewrightError, match=cause):
        InferenceSession(source)


def test_the_key_follows_the_code_the_machine_and_the_threads(path, monkeypatch):
    def key(threads=None):
        return model_cache.CachedModel(path, {"cpu": {}}, threads).path("first")

    keys = [key()]
    for name, value in (("source_digest", "newer"), ("host_features", {"sse2"}), ("_tuning_records", [1])):
        monkeypatch.setattr(model_cache, name, lambda value=value: value)
        keys.append(key())
    if len(model_cache.allowed_cores()) > 1:
        keys.append(key(threads=1))
    assert len(set(keys)) == len(keys)


def test_new_external_data_is_compiled_again(tmp_path, compiles):
    files = set()
    for seed in (1, 2):
        (tmp_path / "weights").unlink(missing_ok=True)
        options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        onnx.save(network(seed), tmp_path / "model.onnx", **options)
        files.add((tmp_path / "model.onnx").read_bytes())
        check(InferenceSession(tmp_path / "model.onnx"), network(seed))
    assert (len(files), len(compiles)) == (1, 2)


@pytest.fixture
def copying(path, tmp_path, monkeypatch):
    """In place of compiling, it slowly copies the bundle that is cached now, and adds a line to a file."""
    good, calls = shutil.copytree(entry(path), tmp_path / "good"), tmp_path / "calls"

    def copy(model, targets, output, **options):
        with calls.open("a") as file:
            print(file=file)
        time.sleep(0.05)
        shutil.copytree(good, output)

    monkeypatch.setattr(api, "compile", copy)
    return lambda: len(calls.read_text())


@pytest.mark.parametrize("pattern", ["manifest.json", "plan.json", "cpu-*.so", "*weights*", "../*.declared"])
@pytest.mark.parametrize("damage", ["cut", "flip", "delete"])
def test_a_damaged_entry_is_made_again(path, copying, pattern, damage):
    for file in entry(path).glob(pattern):
        content = file.read_bytes()
        file.unlink()  # it may still be mapped
        if damage != "delete":
            file.write_bytes(content[:20] if damage == "cut" else bytes([content[0] ^ 1]) + content[1:])
    check(InferenceSession(path), network())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_of_processes_that_start_at_once_one_compiles(path, copying):
    shutil.rmtree(entry(path))
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=lambda: InferenceSession(path).run(None, INPUTS)) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0] * 4
    assert copying() == 1


def test_open_sizes_are_compiled_once_for_the_first_request(tmp_path, compiles):
    model, path = network(seed=3, rows="rows"), tmp_path / "open.onnx"
    onnx.save(model, path)
    session = InferenceSession(path)
    assert described(session) == described(onnxruntime.InferenceSession(path))
    for wrong, cause in (
        ({"x": normal(2, 23)}, r"takes \('rows', 24\)"),
        ({"z": normal(2, 24)}, "Unknown input"),
    ):
        with pytest.raises(SlicewrightError, match=cause):
            session.run(None, wrong)
    assert not compiles
    session.run(None, {"x": np.zeros((9, 24), np.float32)})
    for each in (session, InferenceSession(path)):
        for rows in (1, 9, 40):
            check(each, model, {"x": normal(rows, 24)})
    (call,) = compiles
    assert call["sample_inputs"]["x"].shape == (9, 24) and call["sample_inputs"]["x"].std() > 0.1
    loaded = slicewright.load(entry(path))
    assert loaded.inputs == {"x": TensorInfo(("rows", 24), np.dtype("float32"))}
    assert loaded.outputs["best"] == TensorInfo(("rows",), np.dtype("int64"))


def test_sizes_that_the_first_bundle_refuses_get_one_of_their_own_if_they_are_valid(compiles):
    inputs = {"a": normal(3, 4), "b": normal(3, 4)}
    model = make_model([node("Add", "a b")], inputs, shapes={"a": ["n", 4], "b": ["n", 4]})
    session = InferenceSession(model.SerializeToString())
    check(session, model, inputs)
    for _ in range(2):
        check(session, model, inputs | {"b": normal(1, 4)})
    assert len(compiles) == 2
    with pytest.raises(ValueError, match="'b'"):
        session.run(None, inputs | {"b": normal(2, 4)})


def test_after_a_bundle_of_fixed_sizes_one_open_bundle_takes_the_rest(compiles, monkeypatch):
    monkeypatch.setattr(compiler, "load_for_sample", lambda model, sampled, *_: load_graph(model, sampled))
    model = make_model([node("Tanh", "x")], INPUTS, shapes={"x": ["rows", 24]})
    session = InferenceSession(model.SerializeToString())
    for rows in (2, 5, 9, 2):
        check(session, model, {"x": normal(rows, 24)})
    assert len(compiles) == 2


def test_a_model_that_changes_before_it_is_compiled_is_not_cached_under_its_old_content(tmp_path):
    path = tmp_path / "open.onnx"
    onnx.save(network(seed=4, rows="rows"), path)
    session = InferenceSession(path)
    onnx.save(network(seed=5, rows="rows"), path)
    with pytest.raises(SlicewrightError, match="changed since it was opened"):
        session.run(None, INPUTS)
