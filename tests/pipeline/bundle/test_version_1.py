"""A stored bundle of format version 1 must run for ever, so never compile it again.

It is `support.bundles.skipping_network` with a constant output, for `cpu` (SSE4) and `ort`, with `conv2`
pinned to `ort`. The expected outputs are ONNX Runtime's.
"""

import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.bundles import claim_another_machine
from support.command import slicewright_command

import slicewright

SAMPLE = Path(__file__).parent / "version_1"
INPUTS, EXPECTED = (dict(np.load(SAMPLE / name)) for name in ("inputs.npz", "expected.npz"))
LIBC, RELEASE = platform.libc_ver()
needs_its_machine = pytest.mark.skipif(
    platform.machine() != "x86_64" or LIBC != "glibc" or tuple(map(int, RELEASE.split(".")[:2])) < (2, 34),
    reason="the library needs x86-64 and glibc 2.34",
)


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(SAMPLE / "bundle", tmp_path / "bundle")


def assert_expected(outputs):
    assert list(outputs) == list(EXPECTED)
    for name, wanted in EXPECTED.items():
        np.testing.assert_allclose(outputs[name], wanted, rtol=0, atol=1e-4 * abs(wanted).max(), strict=True)


@needs_its_machine
@pytest.mark.filterwarnings("error")  # no processor stands in for another
def test_it_runs_its_plan(bundle):
    assert_expected(slicewright.load(bundle).run(INPUTS))


@needs_its_machine
def test_it_is_profiled_and_planned_again(bundle):
    for command in (["profile", bundle], ["plan", bundle, "--pin", "*=cpu", "--save"]):
        result = slicewright_command(*command)
        assert result.code == 0, result.stderr
        assert_expected(slicewright.load(bundle).run(INPUTS))
    assert "conv4" in (bundle / "report.html").read_text()


@needs_its_machine
def test_the_engine_runs_it(bundle):
    with slicewright.Engine(targets="cpu") as engine:
        assert_expected(engine.register(bundle).submit(INPUTS).result())


def test_on_another_architecture_onnx_runtime_stands_in(bundle):
    name = claim_another_machine(bundle)
    with pytest.warns(UserWarning, match=f"has no {name}. Using ort instead"):
        model = slicewright.load(bundle)
    assert_expected(model.run(INPUTS))


@needs_its_machine
def test_it_describes_its_inputs_and_outputs(bundle):
    session = slicewright.InferenceSession(bundle)
    for described, arrays in ((session.get_inputs(), INPUTS), (session.get_outputs(), EXPECTED)):
        assert {x.name: tuple(x.shape) for x in described} == {name: x.shape for name, x in arrays.items()}
    assert session.get_inputs()[0].type == "tensor(float)"
