import re

import numpy as np
import onnx
import pytest
from support.bundles import skipping_inputs, skipping_network
from support.command import slicewright_command
from support.models import assert_matches, make_model, node, normal

import slicewright
from slicewright import SlicewrightError
from slicewright.pipeline.cli.compile import parse_shape_sets
from slicewright.pipeline.frontend import zoo


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(skipping_network(), "model.onnx")
    onnx.save(skipping_network("batch"), "open.onnx")
    (tmp_path / "broken.onnx").write_bytes((tmp_path / "model.onnx").read_bytes()[:700])
    np.savez("in.npz", **skipping_inputs())


def test_the_main_job():
    compiled = slicewright_command("compile", "model.onnx", "--targets", "cpu,gpu@7", "-o", "out")
    assert compiled.code == 0, compiled.stderr
    assert "Compiling 5 units for cpu" in compiled.stderr and "Compiling" not in compiled.stdout
    assert re.search(r"0 +cpu.* 0-4 +conv0 +conv4", compiled.stdout)
    slowest = re.findall(r"conv\d +Conv +cpu +\w.* ([\d.]+)%", compiled.stdout)
    assert len(slowest) == 5 and sorted(slowest, key=float, reverse=True) == slowest
    assert "Where the time goes: Conv 100%" in compiled.stdout
    assert re.search(r"predicted [\d.]+ ms, measured [\d.]+ ms", compiled.stdout)
    assert float(re.search(r"against ONNX Runtime: (\S+)", compiled.stdout)[1]) < 1e-4
    assert re.search("gpu@7 .*built but not measured", compiled.stdout)
    assert slicewright_command("run", "out", "--inputs", "in.npz", "-o", "out.npz").code == 0
    assert_matches(dict(np.load("out.npz")), skipping_network(), skipping_inputs())


@pytest.mark.parametrize("flags", [[], ["--no-winograd"]])
def test_the_table_gives_each_convolutions_algorithm_and_names_stay_text(flags):
    convolution = node("Conv", "x w", name="[bold]:smile:[/x]", pads=[1] * 4)
    onnx.save(
        make_model([convolution], {"x": normal(1, 64, 24, 24)}, {"w": normal(64, 64, 3, 3)}), "conv.onnx"
    )
    printed = slicewright_command("compile", "conv.onnx", *flags).stdout
    algorithm = "direct" if flags else r"winograd \(\d+, \d+\)"
    assert re.search(rf"\[bold\]:smile:\[/x\] +cpu +{algorithm} +\d+\.\d+", printed)


def test_without_a_model_it_says_that_it_takes_the_built_in_one(monkeypatch):
    monkeypatch.setitem(zoo.NETWORKS, "resnet18", skipping_network)
    result = slicewright_command("compile", "--targets", "ort")
    assert result.code == 0 and "built-in ResNet-18" in result.stderr
    assert_matches(slicewright.load("out").run(skipping_inputs()), skipping_network(), skipping_inputs())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["broken.onnx"], "broken.onnx"),
        (["model.onnx", "--targets", "tpu"], "tpu"),
        (["open.onnx", "--input-shape", "x=4:2,3,6,5"], "lower size first"),
        (["open.onnx", "--input-shape", "image=1,3,6,5"], "'image', which is not an input"),
        (["open.onnx", "--input-shape", "1,3,6,5"], "NAME=1,3,224,224"),
        (["model.onnx", "--pin", "conv0=gpu"], "gpu"),
        (["model.onnx", "--sample-inputs", "model.onnx"], "not an .npz file"),
    ],
)
def test_a_mistake_gets_one_line_and_the_old_bundle_survives(arguments, message):
    slicewright.compile(skipping_network(seed=5), "ort", "out")
    result = slicewright_command("compile", *arguments)
    last = result.stderr.splitlines()[-1]
    assert (result.code, result.stdout) == (1, "")
    assert last.startswith("error: ") and message in last
    assert_matches(
        slicewright.load("out").run(skipping_inputs()), skipping_network(seed=5), skipping_inputs()
    )


def test_a_mistyped_pin_is_refused_before_any_kernel_is_compiled():
    result = slicewright_command("compile", "model.onnx", "--pin", "covn1=cpu")
    assert "matches no layer" in result.stderr and "'conv1'" in result.stderr
    assert "Compiling" not in result.stderr


def test_a_missing_c_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CC", raising=False)
    result = slicewright_command("compile", "model.onnx")
    assert result.code == 1 and "C compiler" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "sets"),
    [
        ([], []),
        (["a=b=1x3", " c = [2, 4] ", "d=(5,)", "e="], [{"a=b": (1, 3), "c": (2, 4), "d": (5,), "e": ()}]),
        (
            ["a=1", "b=7", "c=3", "a=2", "c=4"],
            [{"a": (1,), "b": (7,), "c": (3,)}, {"a": (2,), "b": (7,), "c": (4,)}],
        ),
    ],
)
def test_shape_sets(flags, sets):
    assert parse_shape_sets(flags) == sets


@pytest.mark.parametrize("flags", [["a=1,-1"], ["a=1,,2"], ["a=1.5"], ["a=1", "a=2", "a=3", "b=1", "b=2"]])
def test_malformed_shape_sets(flags):
    with pytest.raises(SlicewrightError, match="--input-shape"):
        parse_shape_sets(flags)
