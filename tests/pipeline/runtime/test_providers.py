"""Providers of ONNX Runtime. The tests of OpenVINO's plugin need `pip install onnxruntime-ep-openvino`."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.bundles import skipping_inputs, skipping_network
from support.models import assert_matches, make_model, node, normal

import slicewright
from slicewright.pipeline.runtime.hooks import find_library
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.targets import providers
from slicewright.targets.providers import OPENVINO, QNN, PluginDevice
from slicewright.targets.resolve import discover_processors, resolve_targets

needs_openvino = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime_ep_openvino"), reason="needs onnxruntime-ep-openvino"
)


@pytest.fixture
def platform(tmp_path):
    def write(text):
        (tmp_path / "platform.toml").write_text(text)
        return tmp_path / "platform.toml"

    return write


@pytest.mark.parametrize(
    ("provider", "options", "present", "shares_cores"),
    [
        (OPENVINO, "", True, True),
        (OPENVINO, 'device_type = "npu"', True, False),
        (OPENVINO, 'device_type = "GPU.1"', True, False),
        (OPENVINO, 'device_type = "GPU.2"', False, False),
        (QNN, "", True, False),
        (QNN, 'backend_path = "/opt/cpu/libQnnHtp.so"', True, False),
        (QNN, 'backend_type = "cpu"', True, True),
        ("NovelExecutionProvider", "", True, False),
        ("NovelExecutionProvider", 'device_type = "CPU"', True, True),
    ],
)
def test_a_provider_shares_the_cores_only_if_it_runs_on_them(
    platform, monkeypatch, provider, options, present, shares_cores
):
    devices = [PluginDevice(OPENVINO, name[:3], name) for name in ("CPU", "GPU.0", "GPU.1", "NPU")]
    devices += [PluginDevice("NovelExecutionProvider", name, name) for name in ("NPU", "CPU")]
    monkeypatch.setattr(
        providers, "_plugin_devices", lambda _: ([*devices, PluginDevice(QNN, "CPU", "CPU")], "")
    )
    file = platform(f'[processors."ort:{provider}"]\nplugin = "/plugin.so"\noptions = {{{options}}}')
    cpu, found = resolve_targets(f"cpu,ort:{provider}", file)
    assert (found.present, found.resources == cpu.resources) == (present, shares_cores)
    assert present or "finds no GPU.2, only CPU, GPU.0, GPU.1, NPU" in found.description


def test_options_become_the_text_that_providers_take(platform):
    file = platform(
        '[processors."ort:cuda".options]\nuse_tf32 = true\ndevice_id = 1\nconfig = {GPU = {a = "b"}}'
    )
    (found,) = resolve_targets("ort:cuda", file)
    assert dict(found.options) == {"use_tf32": "1", "device_id": "1", "config": '{"GPU": {"a": "b"}}'}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[processors.ort]\noptions = {a = 1}", "which is for ort:PROVIDER"),
        ('[processors."ort:qnn"]\nplugin = "qnn.so"', "whole path"),
        ('[processors."ort:qnn"]\noptions = "fast"', "options"),
    ],
)
def test_mistakes_in_the_platform_file_are_named(platform, text, cause):
    with pytest.raises(slicewright.SlicewrightError, match=cause):
        resolve_targets("ort", platform(text))


def test_a_plugin_that_does_not_load_is_a_missing_processor(platform):
    (found,) = resolve_targets("ort:qnn", platform('[processors."ort:qnn"]\nplugin = "/missing/qnn.so"'))
    assert not found.present and "/missing/qnn.so does not load" in found.description


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", ["use_tf32=0"]), ("use_tf32 = 1, device_id = 2", ["device_id=2", "use_tf32=1"])],
)
def test_cuda_gets_its_options_and_no_tf32_unless_asked(tmp_path, platform, options, expected):
    """The library is a stand-in that claims CUDA's provider, prints its options, and runs on the CPU."""
    inputs = {"x": normal(3)}
    file = platform(f'[processors."ort:cuda"]\noptions = {{{options}}}')
    model = make_model([node("Tanh", "x")], inputs)
    bundle = slicewright.compile(model, "ort:cuda", tmp_path / "bundle", platform=file)
    source, real = Path(__file__).parents[2] / "support/ort_with_cuda.c", find_library("ort")
    subprocess.run(
        ["cc", "-shared", "-fPIC", f'-DREAL="{real}"', source, "-o", tmp_path / "ort.so"], check=True
    )
    script = """if True:
        import sys
        from dataclasses import replace
        from slicewright.pipeline.runtime.loaded import LoadedBundle
        bundle = LoadedBundle(sys.argv[1])
        assert bundle.variants[0].supports(replace(bundle.processors[0], present=True), 0)
    """
    environment = os.environ | {"SLICEWRIGHT_ONNXRUNTIME": str(tmp_path / "ort.so")}
    printed = subprocess.check_output([sys.executable, "-c", script, bundle], env=environment, text=True)
    assert printed.split() == [*expected, "appended"]


@needs_openvino
def test_openvino_is_found_and_shares_a_plan_with_our_kernels(tmp_path):
    found = {processor.name: processor for processor in discover_processors()}
    assert found[f"ort:{OPENVINO}"].resources == found["cpu"].resources
    model = skipping_network()
    pins = ["conv*=cpu", "conv2=ort:openvino"]
    bundle = slicewright.compile(model, "cpu,ort:openvino", tmp_path / "bundle", pins=pins)
    plan = LoadedBundle(bundle).variants[0].plan
    assert [part.processor for part in plan.slices] == ["cpu", f"ort:{OPENVINO}", "cpu"]
    assert_matches(slicewright.load(bundle).run(skipping_inputs()), model, skipping_inputs())


@needs_openvino
def test_a_provider_that_rounds_is_named_and_our_layers_are_not_blamed(tmp_path, platform, caplog):
    file = platform('[processors."ort:openvino".options.load_config.CPU]\nINFERENCE_PRECISION_HINT = "bf16"')
    pins = ["conv*=cpu", "conv2=ort:openvino"]
    if not {"avx512bw", "avx512vl"} <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip("OpenVINO has bfloat16 only with AVX-512")
    with pytest.raises(slicewright.SlicewrightError, match=f"ort:{OPENVINO}.*options"):
        slicewright.compile(skipping_network(), "cpu,ort:openvino", tmp_path / "b", pins=pins, platform=file)
    assert "Repaired" not in caplog.text


@needs_openvino
def test_a_session_passes_its_providers_options_on():
    inputs = {"x": normal(4, 8)}
    model = make_model([node("MatMul", "x w")], inputs, {"w": normal(8, 8)})
    options = {"device_type": "CPU", "load_config": json.dumps({"CPU": {"INFERENCE_PRECISION_HINT": "f32"}})}
    session = slicewright.InferenceSession(model.SerializeToString(), providers=[(OPENVINO, options)])
    assert session.get_provider_options() == {OPENVINO: options, "CPUExecutionProvider": {}}
    assert_matches({"y": np.asarray(session.run(None, inputs)[0])}, model, inputs)
