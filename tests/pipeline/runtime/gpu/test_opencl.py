"""Whole bundles on the first OpenCL device, which in CI is PoCL on the CPU."""

import ctypes
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.bundles import force_plan, skipping_inputs, skipping_network
from support.gpu import needs_opencl
from support.models import assert_matches, make_model, node, normal
from zoo import NETWORKS

import slicewright
from slicewright.pipeline.bundle.device_library import archive_of, open_library
from slicewright.pipeline.bundle.gpu_record import GpuRecord
from slicewright.pipeline.cli.summary import print_summary
from slicewright.pipeline.runtime.backend import open_program
from slicewright.pipeline.runtime.errors import DeviceError
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.targets.resolve import resolve_targets

pytestmark = needs_opencl

SAMPLE = Path(__file__).parent / "opencl_v1"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return slicewright.compile(skipping_network(), "cpu,opencl", tmp_path_factory.mktemp("opencl") / "bundle")


@pytest.mark.parametrize(
    ("name", "options", "algorithms"),
    [
        pytest.param(
            "resnet18", {"size": 32}, {"direct", "pointwise", "pool", "view", "dense"}, marks=pytest.mark.slow
        ),
        ("mobilenetv2", {"size": 32}, {"depthwise", "pointwise"}),
        pytest.param(
            "unet", {"size": 64, "base": 16}, {"winograd", "transposed", "generic"}, marks=pytest.mark.slow
        ),
    ],
)
def test_whole_network(tmp_path, monkeypatch, name, options, algorithms):
    if name == "mobilenetv2":  # optimising its many small kernels takes PoCL far longer than running them
        monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    model, inputs = NETWORKS[name](**options), {"input": normal(1, 3, options["size"], options["size"])}
    folder = slicewright.compile(model, "opencl", tmp_path / "bundle", strict=True)
    variant = LoadedBundle(folder).variants[0].variant
    assert not variant.verification.repairs
    assert algorithms <= {choice.algorithm for choice in variant.programs["opencl"].choices.values()}
    assert_matches(slicewright.load(folder).run(inputs), model, inputs)


def test_instance_normalisation_is_fused_unless_something_else_needs_the_convolution(tmp_path):
    nodes = [
        node("Conv", "x w bias", "a", name="conv", pads=[1] * 4),
        node("InstanceNormalization", "a scale shift", "b", name="norm", epsilon=0.5),
        node("Conv", "b w", "c", name="shared", pads=[1] * 4),
        node("InstanceNormalization", "c shift scale", "y", name="apart"),
    ]
    inputs = {"x": normal(2, 32, 18, 17), "scale": normal(32, seed=1)}
    weights = {"w": normal(32, 32, 3, 3) / 10, "bias": normal(32, seed=2), "shift": normal(32, seed=3)}
    model = make_model(nodes, inputs, weights, "y c")
    folder = slicewright.compile(model, "opencl", tmp_path / "bundle", strict=True)
    variant = LoadedBundle(folder).variants[0].variant
    assert not variant.verification.repairs
    choices = variant.programs["opencl"].choices
    assert [choices[name].algorithm for name in ("conv", "norm", "apart")] == ["winograd", "fused", "generic"]
    assert_matches(slicewright.load(folder).run(inputs), model, inputs)


@pytest.mark.parametrize("route", ["ooooo", "coooo", "ccooo", "cccoo", "cccco", "ooocc", "ococo", "cococ"])
def test_plans_that_cross(bundle, route):
    force_plan(bundle, [{"c": "cpu", "o": "opencl"}[letter] for letter in route])
    model = slicewright.load(bundle)
    for seed in (1, 2):
        assert_matches(model.run(skipping_inputs(seed=seed)), skipping_network(), skipping_inputs(seed=seed))


def test_a_cpu_is_not_passed_off_as_a_gpu(bundle, capsys):
    print_summary(bundle)
    (device,) = resolve_targets("opencl")
    assert ("say nothing about a GPU" in capsys.readouterr().out) == bool(device.cores)
    assert ("not a GPU" in device.description) == bool(device.cores)


def test_several_models_from_several_threads(bundle, tmp_path):
    force_plan(bundle, ["opencl"] * 5)
    other = slicewright.compile(skipping_network(seed=9), "opencl", tmp_path / "other")
    models = {0: slicewright.load(bundle), 9: slicewright.load(other)}
    requests = [(weights, seed) for seed in range(6) for weights in models]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda request: models[request[0]].run(skipping_inputs(seed=request[1])), requests)
        for (weights, seed), outputs in zip(requests, results, strict=True):
            assert_matches(outputs, skipping_network(seed=weights), skipping_inputs(seed=seed))


def test_the_engine_runs_requests_across_both(bundle):
    force_plan(bundle, ["cpu", "opencl", "opencl", "cpu", "opencl"])
    for targets in ("cpu,opencl", "opencl"):
        with slicewright.Engine(targets=targets) as engine:
            model = engine.register(bundle)
            futures = [model.submit(skipping_inputs(seed=seed), policy="background") for seed in range(6)]
            for seed, future in enumerate(futures):
                assert_matches(future.result(timeout=600), skipping_network(), skipping_inputs(seed=seed))


def test_a_run_stops_between_units_and_times_them(bundle):
    (variant,), (device,) = LoadedBundle(bundle).variants, resolve_targets("opencl")
    workspace, executor, seconds = variant.new_workspace(), variant.new_executor(device), np.zeros(5)
    workspace.begin(skipping_inputs())
    assert workspace.run(device, executor, 0, 2, ctypes.c_int32(0), seconds) == 2
    assert workspace.run(device, executor, 2, 5, ctypes.c_int32(1), seconds) == 2
    assert list(seconds > 0) == [True, True, False, False, False]
    assert workspace.run(device, executor, 2, 5, ctypes.c_int32(0)) == 5
    assert_matches(workspace.outputs(), skipping_network(), skipping_inputs())


def test_an_index_out_of_range_fails_only_its_own_request(tmp_path):
    good = {"x": np.int64([3, -1])}
    model = make_model([node("Gather", "table x")], good, {"table": normal(5, 4)})
    loaded = slicewright.load(slicewright.compile(model, "opencl", tmp_path / "bundle", strict=True))
    with pytest.raises(IndexError, match="out of range"):
        loaded.run({"x": np.int64([3, 5])})
    assert_matches(loaded.run(good), model, good)


def test_an_arena_that_the_device_cannot_hold(bundle, tmp_path):
    record = LoadedBundle(bundle).variants[0].record("opencl")
    code = open_library(bundle, record)
    archive = archive_of(
        code.table.model_copy(update={"arena_bytes": 1 << 50}), code.preamble, code.sources, {}
    )
    (tmp_path / record.library).write_bytes(archive)
    (tmp_path / record.weights).symlink_to(bundle / record.weights)
    program = open_program("opencl", tmp_path, record.model_copy(update={"archive": (0, len(archive))}))
    with pytest.raises(DeviceError, match=r"out of memory.*smaller batch"):
        program.new_executor(*resolve_targets("opencl"))


def test_running_needs_no_compiler(bundle):
    force_plan(bundle, ["opencl"] * 5)
    script = """if True:
        import sys, numpy as np, slicewright
        inputs = {"x": np.ones((1, 3, 6, 5), "f"), "late": np.ones((1, 8, 6, 5), "f")}
        slicewright.load(sys.argv[1]).run(inputs)
        print(*{"tvm", "onnx", "onnxruntime", "pyopencl"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script, bundle], text=True).split() == ["pyopencl"]


def test_a_version_1_library_runs_and_a_newer_one_is_refused():
    """The sample computes max(x + [1, 2, 3], 0)."""
    record = GpuRecord.model_validate(json.loads((SAMPLE / "record.json").read_bytes()))
    program, (device,) = open_program("opencl", SAMPLE, record), resolve_targets("opencl")
    memory = program.new_memory(device)
    memory.write("x", np.float32([[-5, 0.5, 4]]))
    program.new_executor(device).run(memory, 0, 1)
    assert memory.read("y").tolist() == [[0, 2.5, 7]]
    with pytest.raises(slicewright.SlicewrightError, match="version 2, newer"):
        open_program("opencl", SAMPLE, record.model_copy(update={"version": 2}))
