"""`slicewright tune` with real kernels. Which are faster depends on the machine, so races are rigged."""

import numpy as np
import onnx
import pytest
from support.command import slicewright_command
from support.models import assert_matches, floats, make_model, node, normal
from support.quantised import quantise
from support.tuning import CORE, INPUTS, small_model, spoil_candidates, stored

import slicewright
from slicewright.pipeline.tuning import finals
from slicewright.pipeline.tuning.racer import ModelRacer, Race
from slicewright.schedules.tuning.study import Study

TARGET = ("--targets", f"cpu@{CORE}")


@pytest.fixture
def cache(cache, tmp_path, monkeypatch):
    """Records of its own, and the session's compiled kernels."""
    (cache / "kernels").mkdir(exist_ok=True)
    (tmp_path / "kernels").symlink_to(cache / "kernels")
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path))
    monkeypatch.setattr(finals, "MOST_ROUNDS", 0)
    monkeypatch.setattr(finals, "_LONGEST_FINAL", 0)
    monkeypatch.setattr("slicewright.pipeline.tuning.session._RACE_SECONDS", (0.01, 0.01))
    return tmp_path


def test_tuned_kernels_are_recorded_exported_and_compiled(cache, tmp_path, monkeypatch):
    real = ModelRacer.race

    def won(self, choices, until):
        race = real(self, choices, until)
        assert race.tuned.shape == race.default.shape and (race.tuned > 0).all()
        return Race(race.default, race.default / 2)

    monkeypatch.setattr(ModelRacer, "race", won)
    monkeypatch.setattr(Study, "finalists", lambda self: list(self.ratios))
    monkeypatch.setattr(Study, "priority", property(lambda self: -len(self.asked)))
    model, file = small_model(tmp_path), tmp_path / "tuning.jsonl"
    result = slicewright_command("tune", model, *TARGET, "--trials", 8)
    assert result.code == 0, result.stderr
    assert "best so far" in result.stderr
    assert "Tuned layers: 2 of 2. New trials: 8, of which 0 failed." in result.stdout
    assert [line.split()[0] for line in result.stdout.splitlines() if "-50.0% " in line] == [
        "wide",
        "[bold]point",
    ]

    def tuned_layers(*flags):
        result = slicewright_command("compile", model, *TARGET, "-o", tmp_path / "out", *flags)
        assert_matches(slicewright.load(tmp_path / "out").run(INPUTS), model, INPUTS)
        return result.stdout.partition("Tuned layers: ")[2].split()[0]

    assert tuned_layers() == "2"
    assert slicewright_command("tune", model, *TARGET, "--minutes", 0, "--records", file).code == 0
    for path in cache.glob("tuning/*.jsonl"):
        path.unlink()
    assert (tuned_layers(), tuned_layers("--records", file)) == ("0", "2")
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.warns(UserWarning, match="Skipped 1 tuning record"):
        slicewright.compile(model, TARGET[1], tmp_path / "out", records=file)


def test_a_candidate_that_fails_costs_one_trial(cache, tmp_path, monkeypatch):
    spoil_candidates(monkeypatch, tmp_path, "crashes", "hangs", "idles", "raises", "crashes_later")
    model = tmp_path / "one.onnx"
    onnx.save(make_model([node("Conv", "x w")], INPUTS, {"w": normal(16, 16, 1, 1)}), model)
    result = slicewright_command("tune", model, *TARGET, "--trials", 6)
    assert "New trials: 6, of which 5 failed" in result.stdout, result.stderr
    failures = sorted(record.failure.split(" (")[0].split(":")[0] for record in stored(cache, "trial"))
    assert failures == ["", "crashed", "crashed", "did not compile", "hung", "was wrong"]


def test_layers_between_rounding_and_onnx_runtime_are_tuned(cache, tmp_path):
    nodes = [
        node("Det", "m", "d"),
        node("Mul", "x d", "a"),
        node("MatMul", "a w", "b", name="dense"),
        node("Softmax", "b", "c"),
        node("Greater", "c tenth", "y"),
    ]
    inputs, weights = {"x": normal(5, 12), "m": normal(2, 2)}, {"w": normal(12, 9), "tenth": floats(0.1)}
    onnx.save(make_model(nodes, inputs, weights, shapes={"x": ["rows", 12]}), tmp_path / "mixed.onnx")
    shapes = ("--input-shape", "x=5,12", "--input-shape", "x=3,12")
    result = slicewright_command("tune", tmp_path / "mixed.onnx", *TARGET, *shapes, "--trials", 1)
    assert result.stdout.count("New trials: 1, of which 0 failed") == 2, result.stderr
    assert len({record.workload for record in stored(cache, "trial")}) == 2


def test_a_model_with_nothing_to_tune_says_so(tmp_path):
    onnx.save(make_model([node("Relu", "x")], {"x": np.ones(3, np.float32)}), tmp_path / "relu.onnx")
    result = slicewright_command("tune", tmp_path / "relu.onnx")
    assert (result.code, "no layer to tune" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--minutes", "-1"], "--minutes must be"),
        (["--minutes", "nan"], "--minutes must be"),
        (["--minutes", "0"], "--records"),
        (["--targets", "ort"], "are not tuned"),
        (["--records", "small.onnx"], "holds no tuning records"),
        (["--records", "small.onnx/below"], "records small.onnx/below"),
        (["--platform", "board.toml"], "[rpc]"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "board.toml").write_text('[processors.cpu]\nisa = "neon"\ncores = "4000"')
    result = slicewright_command("tune", small_model(tmp_path), *flags)
    assert result.code == 1
    assert message in result.stderr
    assert "Reading" not in result.stderr


def test_integer_kernels_are_tuned(cache, tmp_path, monkeypatch):
    real = ModelRacer.race

    def won(self, choices, until):
        times = real(self, choices, until).default
        return Race(times, times / 2)

    monkeypatch.setattr(ModelRacer, "race", won)
    monkeypatch.setattr(Study, "finalists", lambda self: list(self.ratios))
    inputs = {"x": normal(1, 16, 12, 12)}
    model = make_model([node("Conv", "x w", pads=[1] * 4)], inputs, {"w": normal(32, 16, 3, 3)})
    quantise(model, inputs, tmp_path)
    result = slicewright_command("tune", tmp_path / "int8.onnx", *TARGET, "--trials", 3)
    assert "Tuned layers: 1 of 1. New trials: 3, of which 0 failed." in result.stdout, result.stderr
    result = slicewright_command("compile", tmp_path / "int8.onnx", *TARGET, "-o", tmp_path / "out")
    assert "Quantised layers: 1 in integers" in result.stdout and "Tuned layers: 1" in result.stdout


@pytest.mark.slow
def test_attention_is_tuned(cache, tmp_path, monkeypatch):
    real = ModelRacer.race

    def won(self, choices, until):
        times = real(self, choices, until).default
        return Race(times, times / 2)

    monkeypatch.setattr(ModelRacer, "race", won)
    monkeypatch.setattr(Study, "finalists", lambda self: list(self.ratios))
    inputs, path = {"x": normal(1, 2, 20, 8)}, tmp_path / "model.onnx"
    onnx.save(make_model([node("Attention", "x x x")], inputs, opset=23), path)
    result = slicewright_command("tune", path, *TARGET, "--trials", 2)
    assert "Tuned layers: 1 of 1. New trials: 2, of which 0 failed." in result.stdout, result.stderr
    result = slicewright_command("compile", path, *TARGET, "-o", tmp_path / "out")
    assert "Tuned layers: 1" in result.stdout
    assert_matches(slicewright.load(tmp_path / "out").run(inputs), path, inputs)
