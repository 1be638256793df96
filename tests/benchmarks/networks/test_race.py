import importlib.util
import json
import os

import onnx
import pytest
from networks.cases import Sizes, make_case
from networks.command import app
from networks.engines import ENGINES
from networks.prepare import prepare
from support.models import make_model, node, normal
from typer.testing import CliRunner

from slicewright.pipeline.benchmark.race import Entrant, race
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
    entrant = Entrant(ENGINES[engine].load, prepare(engine, case, CORES))
    timings, failures = race({engine: entrant}, case.sample(), CORES, 0.01)
    assert failures == {}
    assert timings[engine].error < 1e-5


@pytest.mark.slow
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
