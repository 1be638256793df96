"""`slicewright kernel` for a device: exported, loaded and called."""

import ctypes
import json

import pytest
from support.command import slicewright_command
from support.cuda import needs_toolkit, no_driver, stand_in_driver
from support.gpu import needs_opencl
from support.kernel_layers import expected, random_inputs, relative_error

import slicewright
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.transforms import ERROR_LIMIT

SHAPES = (2, 5, 9, 8), (6, 5, 3, 3), (1, 1)


def kernel_command(target, *more):
    shapes = "--input", "2,5,9,8", "--filter", "6,5,3,3", "--pad", 1
    return slicewright_command("kernel", *shapes, "--target", target, *more)


@needs_opencl
def test_fixed_filters_last_from_call_to_call(tmp_path):
    assert kernel_command("opencl", "--fixed-filters", "--bias", "-o", tmp_path / "k.so").code == 0
    kernel, layer = slicewright.load_kernel(tmp_path / "k.so"), KernelLayer(*SHAPES, bias=True)
    (x, filters, bias), (later, *_) = random_inputs(layer), random_inputs(layer, seed=1)
    assert relative_error(kernel(x, filters, bias), *expected(layer, [x, filters, bias])) <= ERROR_LIMIT
    assert relative_error(kernel(later, None, bias), *expected(layer, [later, filters, bias])) <= ERROR_LIMIT


@needs_toolkit
def test_a_cuda_kernel_is_exported_without_a_gpu_and_runs_behind_the_stand_in(tmp_path):
    path, layer = tmp_path / "k.so", KernelLayer(*SHAPES, "backward-weights")
    with no_driver():
        assert kernel_command("gpu", "--pass", layer.direction, "-o", path).code == 0
        with pytest.raises(slicewright.SlicewrightError, match="NVIDIA driver is missing"):
            slicewright.load_kernel(path)
    describe = ctypes.CDLL(path).slicewright_kernel_description
    describe.restype = ctypes.c_char_p
    assert json.loads(describe())["architecture"] == "sm_80"
    with stand_in_driver() as gpu:
        loaded, inputs = gpu.count("cubins"), random_inputs(layer)
        assert relative_error(slicewright.load_kernel(path)(*inputs), *expected(layer, inputs)) <= ERROR_LIMIT
        assert gpu.count("cubins") == loaded + 1
    path.write_bytes(path.read_bytes().replace(b"__global__", b"__damage__"))
    with pytest.raises(slicewright.SlicewrightError, match="damaged"):
        slicewright.load_kernel(path)


def test_the_candidates_and_too_few_registers():
    with no_driver():
        report, refusal = (
            json.loads(kernel_command("gpu", "--json").stdout),
            kernel_command("gpu", "--registers", 20),
        )
    usable = [one for one in report["candidates"] if one["eligible"] and one["g"] <= one["capacity"]]
    assert {one["mapping"] for one in usable} == {"broadcast", "channel-local"}
    assert report["winner"] == min(usable, key=lambda one: one["f"])
    assert refusal.code == 1
    assert "No candidate fits the registers" in refusal.stderr
