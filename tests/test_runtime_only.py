"""The installation without the compiler, stood in for by a process that cannot import what that lacks."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support.models import assert_matches, make_model, node, normal

import slicewright

ROOT = Path(__file__).parent.parent
MODULES = {  # of the packages that only the full installation has
    "apache-tvm": "tvm",
    "apache-tvm-ffi": "tvm_ffi",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "xgboost-cpu": "xgboost",
}
INPUTS = {"x": normal(2, 3, 3)}
NATIVE = make_model([node("Tanh", "x", "y")], INPUTS)
MIXED = make_model([node("Tanh", "x", "a"), node("Det", "a", "y")], INPUTS)  # only ONNX Runtime has Det

SCRIPT = """if True:
    import contextlib, io, json, sys
    missing, steps = json.loads(sys.argv[1])
    sys.modules.update(dict.fromkeys(missing))
    import numpy as np
    from slicewright import *
    from slicewright.__main__ import main

    def through_engine(bundle):
        with Engine() as engine:
            np.savez("engine.npz", **engine.register(bundle).submit(dict(np.load("in.npz"))).result())

    errors = {}
    for step in steps:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as stderr:
            try:
                main(step.split()[1:]) if step.startswith("slicewright ") else exec(step)
            except SystemExit as stop:
                errors[step] = stderr.getvalue() if stop.code else None
            except SlicewrightError as error:
                errors[step] = str(error)
    print(json.dumps([errors.get(step) for step in steps]))
"""


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    slicewright.compile(NATIVE, "cpu,ort", folder / "native", pins="*=cpu")
    slicewright.compile(MIXED, "cpu", folder / "mixed")
    np.savez(folder / "in.npz", **INPUTS)
    return folder


@pytest.fixture
def errors_without(bundles, tmp_path):
    """Takes commands and statements, and gives each one's error message, or None."""
    shutil.copytree(bundles, tmp_path, dirs_exist_ok=True)

    def errors_without(missing, steps):
        command = [sys.executable, "-c", SCRIPT, json.dumps([list(missing), steps])]
        return json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)

    return errors_without


def running(bundle):
    return [
        f"slicewright profile {bundle} --seconds 0",
        f"slicewright plan {bundle} --objective throughput --html plan.html",
        f"slicewright run {bundle} --inputs in.npz -o run.npz",
        f"through_engine('{bundle}')",
        "slicewright targets",
    ]


def test_running_needs_neither_the_compiler_nor_onnx_runtime(errors_without, tmp_path):
    assert errors_without(MODULES.values(), running("native")) == [None] * 5
    for result in ("run.npz", "engine.npz"):
        assert_matches(dict(np.load(tmp_path / result)), NATIVE, INPUTS)


def test_ort_slices_need_only_onnx_runtime(errors_without, tmp_path):
    assert errors_without(set(MODULES.values()) - {"onnxruntime"}, running("mixed")) == [None] * 5
    for result in ("run.npz", "engine.npz"):
        assert_matches(dict(np.load(tmp_path / result)), MIXED, INPUTS)


def test_what_needs_more_says_what_to_install(errors_without):
    compiling = [
        "slicewright compile",
        "slicewright tune",
        "slicewright kernel --input 1,8,8,8 --filter 8,8,3,3",
        "compile('model.onnx')",
        "import slicewright.backend",
    ]
    on_ort = [*running("mixed")[:1], *running("mixed")[2:4], "Engine('ort')", "Engine('ort:cuda')"]
    errors = errors_without(MODULES.values(), compiling + on_ort)
    for step, error in zip(compiling + on_ort, errors, strict=True):
        assert ("`pip install .`" if step in compiling else "`pip install onnxruntime`") in error, step


def test_the_two_installations_differ_only_in_those_packages():
    full, runtime = (
        tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "scripts/runtime")
    )
    needs = [need for need in full["project"]["dependencies"] if re.split("[<>=]", need)[0] not in MODULES]
    assert runtime["project"]["dependencies"] == needs
    for key in ("name", "version", "requires-python", "scripts"):
        assert runtime["project"][key] == full["project"][key]
    assert (
        runtime["project"]["optional-dependencies"].items()
        <= full["project"]["optional-dependencies"].items()
    )
    assert runtime["tool"]["setuptools"]["package-data"] == full["tool"]["setuptools"]["package-data"]
