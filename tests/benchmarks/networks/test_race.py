import importlib.util
import json
import os

import onnx
import pytest
from networks.arrays import load_arrays, save_arrays
from networks.cases import Sizes, make_case
from networks.command import app
from networks.layers import count_flops
from networks.prepare import prepare
from networks.race import LEAST_ROUNDS, race
from support.models import make_model, node, normal, one_node
from typer.testing import CliRunner

from slicewright.pipeline.frontend.load import load_graph
from slicewright.targets.errors import SlicewrightError

CORES = sorted(os.sched_getaffinity(0))[:1]


@pytest.fixture
def model_file(tmp_path):
    model = make_model(
        [node("Conv", "x w", "z", pads=[1] * 4), node("Relu", "z")],
        {"x": normal(1, 3, 7, 7)},
        {"w": normal(5, 3, 3, 3)},
        shapes={"x": ["batch", 3, 7, 7]},
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "tiny.onnx")
    return str(tmp_path / "tiny.onnx")


@pytest.mark.parametrize("engine", ["openvino", "ncnn"])
def test_peer_computes_the_model_in_float32(model_file, engine):
    if not importlib.util.find_spec(engine):
        pytest.skip("needs the benchmark extra")
    case = make_case(model_file, Sizes(batch=2))
    comparison = race(case, CORES, {engine: prepare(engine, case, CORES)}, 0.01)
    assert comparison.failures == {}
    assert comparison.timings[engine].error < 1e-5


def test_a_wrong_result_gets_no_time(model_file):
    case = make_case(model_file, Sizes())
    save_arrays(case.expected, {"y": load_arrays(case.expected)["y"] * 1.01})
    comparison = race(case, CORES, {"onnxruntime": case.model}, 0.01)
    assert comparison.timings == {}
    assert "wrong result" in comparison.failures["onnxruntime"]


def test_the_others_go_on_when_an_engine_fails(model_file, tmp_path):
    case = make_case(model_file, Sizes())
    comparison = race(case, CORES, {"slicewright": tmp_path, "onnxruntime": case.model}, 0.01)
    assert "not a bundle" in comparison.failures["slicewright"]
    assert len(comparison.timings["onnxruntime"].round_medians_ms) >= LEAST_ROUNDS
    assert comparison.speedup is None


def test_command_compiles_times_and_reports(model_file, tmp_path):
    files = [f"--{flag}={tmp_path / flag}" for flag in ("json", "markdown", "chart")]
    options = ["--engines=slicewright,onnxruntime", "--batch=2", "--seconds=0.01", "--layers"]
    result = CliRunner().invoke(app, [model_file, *options, *files], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    (comparison,) = json.loads((tmp_path / "json").read_text())["comparisons"]
    assert comparison["timings"].keys() == {"slicewright", "onnxruntime"}
    assert sum(layer["flops"] for layer in comparison["layers"]) == 2 * (2 * 5 * 7 * 7) * (3 * 3 * 3)
    assert all("tiny, batch 2" in (tmp_path / name).read_text() for name in ("markdown", "chart"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["resnet19"], "neither an ONNX file nor"),
        (["--threads=0"], "positive numbers"),
        (["--threads=100000"], "more than"),
        (["--engines=tvm"], "no engine"),
        (["--json=missing/results.json"], "no folder"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(arguments, cause):
    with pytest.raises(SlicewrightError, match=cause):
        CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("op", "x", "w", "attributes", "products"),
    [
        ("Conv", (1, 4, 5, 5), (6, 2, 3, 3), {"group": 2}, 6 * 3 * 3 * 2 * 9),
        ("ConvTranspose", (1, 4, 5, 5), (4, 3, 2, 2), {"strides": [2, 2]}, 3 * 10 * 10 * 4),
        ("MatMul", (2, 3, 4), (4, 5), {}, 2 * 3 * 5 * 4),
        ("Gemm", (4, 3), (5, 4), {"transA": 1, "transB": 1}, 3 * 5 * 4),
    ],
)
def test_flops_are_two_for_each_product(op, x, w, attributes, products):
    graph = load_graph(one_node(op, normal(*x), normal(*w), **attributes)[0], {})
    assert sum(count_flops(graph, item) for item in graph.nodes) == 2 * products
