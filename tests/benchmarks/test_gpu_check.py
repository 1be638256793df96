"""`scripts/check_gpu.py` behind the stand-in driver. Its times there mean nothing; PyTorch is not run."""

import json
import lzma
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support.cuda import needs_toolkit, no_driver, stand_in_driver

from slicewright.pipeline.runtime.backend import Memory

CASE = "attention:2:float32"


@pytest.fixture(scope="module", autouse=True)
def benchmarks():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        patch.setitem(sys.modules, "gpu.pytorch", None)
        yield


def check_gpu(*arguments):
    return import_module("gpu.command").main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    from slicewright.targets.cpu import host_instruction_set

    folder = tmp_path_factory.mktemp("kit")
    with no_driver():
        isa = host_instruction_set().name
        assert check_gpu(CASE, "--pack", folder, "--size", 5, "--arch", "sm_80", "--isa", isa) == 0
    return folder


@needs_toolkit
@pytest.mark.slow
def test_a_kit_is_checked_and_timed(kit, tmp_path, capsys, monkeypatch):
    for name in ("ROUNDS", "LAYER_REPEATS", "NETWORK_REPEATS"):
        monkeypatch.setattr(import_module("gpu.timing"), name, 1)
    with stand_in_driver():
        assert check_gpu("--kit", kit, "--json", tmp_path / "results.json") == 0
    result = json.loads((tmp_path / "results.json").read_bytes())[CASE]
    assert set(result["errors"]) == {"gpu", "cpu,gpu", "one call", "engine"}
    assert {"generic", "dense", "attention"} <= {layer["algorithm"] for layer in result["layers"]}
    assert all(
        x["times"]["slicewright"] > 0 for x in result["layers"] if x["algorithm"] not in ("view", "fused")
    )
    assert "Every check passed" in capsys.readouterr().out


@needs_toolkit
def test_a_wrong_result_fails(kit, monkeypatch, capsys):
    read = Memory.read
    monkeypatch.setattr(Memory, "read", lambda memory, name: read(memory, name) * 1.001)
    with stand_in_driver():
        assert check_gpu("--kit", kit, "--no-timing") == 1
    assert "WRONG" in capsys.readouterr().out


def test_without_a_gpu_it_says_so(capsys):
    with no_driver():
        assert check_gpu() == 1
    assert "needs an NVIDIA GPU" in capsys.readouterr().err


def test_the_weights_compress():
    model = import_module("gpu.models").make_model("resnet18", 32, 1).SerializeToString()
    assert len(lzma.compress(model, preset=1)) < len(model) / 30
