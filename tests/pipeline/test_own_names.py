"""Messages name the user's nodes, and never those that the frontend adds for them."""

import re

import numpy as np
import onnx
import pytest
from support.command import slicewright_command
from support.models import make_model, node, normal

from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.ir.graph import Origin

ADDED = re.compile(r"to_[12]d|to_float|/bias|/trans")


def network():
    nodes = [
        node("Conv", "x w", "a", name="/c/Conv"),  # 1-D, so it gets a reshape on each side
        node("Det", "a", "b", name="/d/Det"),
        node("Unsqueeze", "b axes", "c"),
        node("Gemm", "c m bias", name="/g/Gemm", transA=1),
    ]
    weights = {"w": normal(4, 3, 3), "m": normal(2, 5), "bias": normal(5)}
    return make_model(nodes, {"x": normal(2, 3, 6)}, weights | {"axes": np.array([1])})


@pytest.fixture(autouse=True)
def model_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "model.onnx")


def test_every_node_knows_which_of_the_users_it_stands_for():
    nodes = [node("Conv", "x w", "a", name="/c/Conv"), node("Softmax", "a", "y")]
    model = make_model(
        nodes, {"x": normal(2, 3, 6, dtype="f2")}, {"w": normal(4, 3, 3, dtype="f2")}, opset=11
    )
    graph = load_graph(model)
    assert sum(bool(ADDED.search(each.name)) for each in graph.nodes) >= 3
    assert {each.origin for each in graph.nodes} == {Origin("/c/Conv", "Conv"), Origin("y", "Softmax")}


def test_tables_reports_and_refusals_use_them(tmp_path):
    compiled = slicewright_command("compile", "model.onnx")
    refused = slicewright_command("plan", "out", "--pin", "*=cpu")
    misspelt = slicewright_command("plan", "out", "--pin", "/c/Conv/to=cpu")
    assert re.search(r"0 +cpu +0-\d+ +/c/Conv +/c/Conv", compiled.stdout)
    assert "Det ('/d/Det')" in compiled.stderr
    assert "Add --pin /d/Det=ort after the other pins" in refused.stderr
    assert "include '/c/Conv'" in misspelt.stderr
    printed = [text for result in (compiled, refused, misspelt) for text in (result.stdout, result.stderr)]
    for text in (
        *printed,
        slicewright_command("plan", "out").stdout,
        (tmp_path / "out/report.html").read_text(),
    ):
        assert not ADDED.search(text)
