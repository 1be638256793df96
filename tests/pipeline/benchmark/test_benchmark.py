import json
import os
import re

import numpy as np
import onnx
import pytest
from support.command import slicewright_command
from support.models import make_model, node, normal, one_node, reference

import slicewright
from slicewright.pipeline.benchmark.engines import load_onnxruntime, load_slicewright
from slicewright.pipeline.benchmark.layers import count_flops
from slicewright.pipeline.benchmark.race import LEAST_ROUNDS, Entrant, race
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.verification.samples import Sample

CORES = sorted(os.sched_getaffinity(0))[:1]
INPUTS = {"x": normal(1, 16, 12, 12)}


def network(scale=1):
    nodes = [
        node("Conv", "x w", "a", name="[bold]conv", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("MatMul", "b m", "c", name="product"),
        node("Det", "c", "y", name="foreign"),  # only ONNX Runtime has it
    ]
    weights = {"w": normal(16, 16, 3, 3) * scale / 12, "m": normal(12, 12) / 3}
    return make_model(nodes, INPUTS, weights, outputs="c y", shapes={"x": ["batch", 16, 12, 12]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    onnx.save(network(), folder / "model.onnx", save_as_external_data=True, size_threshold=0)
    onnx.save(network(scale=2), folder / "other.onnx")
    np.savez(folder / "real.npz", **INPUTS)
    np.savez(folder / "small.npz", x=normal(1, 16, 4, 4))
    slicewright.compile(folder / "model.onnx", output=folder / "bundle")
    return folder


@pytest.fixture
def benchmark(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda line: slicewright_command("benchmark", "--seconds=0", "--threads=1", *line.split())


def test_json_has_the_speedup_the_error_and_every_layer(benchmark):
    result = benchmark("model.onnx --bundle bundle --sample-inputs real.npz --json")
    assert result.code == 0, result.stderr
    found = json.loads(result.stdout)
    ours, theirs = (found["timings"][engine]["round_medians_ms"] for engine in ("slicewright", "onnxruntime"))
    assert found["speedup"] == pytest.approx(np.median(np.divide(theirs, ours)))
    assert 0 < found["error"] < 1e-4
    assert [(x["name"], x["kind"], x["processor"], x["flops"]) for x in found["layers"]] == [
        ("[bold]conv", "Conv", "cpu", 2 * 16 * 144 * 16 * 9),
        ("product", "MatMul", "cpu", 2 * 16 * 144 * 12),
        ("foreign", "Det", "ort", 0),
    ]
    assert all(layer["ms"] > 0 and layer["onnxruntime_ms"] > 0 for layer in found["layers"])


@pytest.mark.slow
def test_without_a_bundle_it_compiles_and_prints_tables(benchmark):
    result = benchmark("model.onnx --input-shape x=2,16,12,12")
    assert result.code == 0, result.stderr
    assert "x (2, 16, 12, 12), made up" in result.stdout
    assert re.search(r"Speed-up: \d+\.\d\dx", result.stdout)
    assert re.search(r"\[bold\]conv +Conv .* \d+%", result.stdout)
    assert re.search(r"all +3 +[\d.]+ +100.0%", result.stdout)
    assert "warning" not in result.stderr


def test_another_models_bundle_does_not_pass_in_silence(benchmark):
    result = benchmark("other.onnx --bundle bundle --layers 0 --json")
    assert json.loads(result.stdout)["error"] > 0.4
    assert "Check that the bundle is this model's" in result.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.onnx", "missing.onnx does not exist"),
        ("real.npz --bundle bundle", "not a valid ONNX model"),
        ("model.onnx --bundle missing", "not a bundle"),
        ("model.onnx --bundle bundle --sample-inputs small.npz", "16, 12, 12)"),
        ("model.onnx --input-shape x=1,16,12,12 --input-shape x=2,16,12,12", "one size"),
        ("model.onnx --threads 100000", "more than the cores"),
    ],
)
def test_mistakes_are_named(benchmark, line, cause):
    result = benchmark(line)
    assert result.code == 1
    assert cause in result.stderr


def test_the_others_go_on_when_an_engine_fails_or_is_wrong(folder):
    entrants = {
        "broken": Entrant(load_slicewright, folder),
        "wrong": Entrant(load_onnxruntime, folder / "other.onnx", tolerance=1e-3),
        "right": Entrant(load_onnxruntime, folder / "model.onnx", tolerance=1e-3),
    }
    timings, failures = race(entrants, Sample(INPUTS, reference(network(), INPUTS)), CORES, 0.01)
    assert "not a bundle" in failures["broken"]
    assert "wrong result" in failures["wrong"]
    assert list(timings) == ["right"]
    assert len(timings["right"].round_medians_ms) >= LEAST_ROUNDS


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
