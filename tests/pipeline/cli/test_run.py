from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from support.command import slicewright_command
from support.models import make_model, node, normal

import slicewright

INPUT, OUTPUTS = "serving/in:0", ["file", "/head/y.npy"]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    nodes = [node("Neg", [INPUT], OUTPUTS[:1]), node("Abs", [INPUT], OUTPUTS[1:])]
    network = make_model(nodes, {INPUT: normal(3)}, outputs=OUTPUTS)
    return slicewright.compile(network, "ort", tmp_path_factory.mktemp("bundle"))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", **{INPUT: normal(3, seed=0)})
    np.savez_compressed("b.npz", **{INPUT: normal(3, seed=1)})
    np.savez("unnamed.npz", normal(3))
    np.savez("pickled.npz", **{INPUT: np.array([{}], object)})
    np.save("single.npy", normal(3))


def test_several_inputs_with_any_names(bundle):
    result = slicewright_command(
        "run", bundle, "--inputs", "a.npz", "-o", "new/0", "--inputs", "b.npz", "-o", "new/1"
    )
    assert result.code == 0 and "file float32 (3,)" in result.stdout
    for seed in (0, 1):
        x = normal(3, seed=seed)
        np.testing.assert_equal(dict(np.load(f"new/{seed}")), dict(zip(OUTPUTS, (-x, abs(x)), strict=True)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--inputs absent.npz -o out.npz", "Cannot read absent.npz"),
        ("--inputs single.npy -o out.npz", "not an .npz file"),
        ("--inputs pickled.npz -o out.npz", "not an .npz file of plain arrays"),
        ("--inputs unnamed.npz -o out.npz", f"Unknown input 'arr_0'. Missing input '{INPUT}'"),
        ("--inputs a.npz --inputs b.npz -o out.npz", "one -o for each"),
        ("--inputs a.npz -o a.npz", "would be overwritten"),
        ("--inputs a.npz -o .", "Cannot write"),
    ],
)
def test_mistakes(bundle, arguments, message):
    result = slicewright_command("run", bundle, *arguments.split())
    assert result.code == 1 and message in result.stderr
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    ("path", "cause"),
    [(".", "it has no manifest"), ("a.npz", "it is a file"), ("b", "there is no such folder")],
)
def test_what_is_no_bundle(path, cause):
    result = slicewright_command("run", path, "--inputs", "a.npz", "-o", "out.npz")
    assert result.code == 1 and f"is not a bundle: {cause}" in result.stderr


def test_the_version():
    result = slicewright_command("--version")
    assert (result.code, result.stdout) == (0, f"slicewright {version('slicewright')}\n")
