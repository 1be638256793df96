"""Uploads in pieces, and tensors that stay on the device. The stand-in's device memory is the host's."""

import ctypes

import numpy as np
import pytest
from support.bundles import force_plan
from support.cuda import compile_for_stand_in, needs_toolkit, stand_in_driver
from support.models import assert_matches, make_model, node, normal

import slicewright
from slicewright.pipeline.runtime.cuda.dlpack import Borrowed, GpuArray

pytestmark = needs_toolkit

INPUTS = {"x": normal(3, 4, 100, 100), "z": normal(3, 8, 10, 10)}
NODES = [node("Conv", "x w0", "a", strides=[10, 10]), node("Conv", "a w1", "b"), node("Add", "b z")]
MODEL = make_model(NODES, INPUTS, {"w0": normal(8, 4, 1, 1), "w1": normal(8, 8, 1, 1)}, "y a")


class Foreign:
    """Another library's tensor, of which only the protocol is known."""

    def __init__(self, array):
        own = GpuArray(array.shape, array.dtype, 0)
        ctypes.memmove(own.address, array.ctypes.data, array.nbytes)
        self.__dlpack__, self.__dlpack_device__ = own.__dlpack__, own.__dlpack_device__


def on_host(tensors):
    def copied(tensor):
        array = np.empty(tensor.shape, tensor.dtype)
        ctypes.memmove(array.ctypes.data, tensor.address, array.nbytes)
        return array

    return {name: copied(Borrowed(name, tensor)) for name, tensor in tensors.items()}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return compile_for_stand_in(MODEL, tmp_path_factory.mktemp("tensors"), "cpu,gpu").folder


@pytest.fixture
def gpu(bundle):
    force_plan(bundle, ["gpu", "gpu"])
    with stand_in_driver() as stand_in:
        yield stand_in


def test_a_large_input_goes_up_in_pieces_that_nothing_waits_for(bundle, gpu):
    model = slicewright.load(bundle)
    model.run(INPUTS)
    copies, waits = gpu.count("cuMemcpyHtoDAsync_v2"), gpu.count("cuStreamSynchronize")
    other = {name: -array for name, array in INPUTS.items()}
    assert_matches(model.run(other), MODEL, other)
    assert gpu.count("cuMemcpyHtoDAsync_v2") - copies == 3
    assert gpu.count("cuStreamSynchronize") - waits == 2  # one for each output


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_share_the_copies_of_large_tensors(gpu, tmp_path, threads):
    inputs = {"x": normal(23, 25_000)}
    compile_for_stand_in(make_model([node("Neg", "x")], inputs, {}), tmp_path)
    model = slicewright.load(tmp_path, threads=threads)
    for x in (inputs["x"], inputs["x"][::-1]):
        np.testing.assert_array_equal(model.run({"x": x})["y"], -x)


def test_a_stream_keeps_each_requests_data_apart(bundle, gpu):
    requests = [{name: array * i for name, array in INPUTS.items()} for i in range(1, 5)]
    for inputs, outputs in zip(requests, slicewright.load(bundle).stream(requests), strict=True):
        assert_matches(outputs, MODEL, inputs)


def test_device_tensors_never_touch_the_host_and_are_freed(bundle, gpu):
    model, inputs = slicewright.load(bundle), {name: Foreign(array) for name, array in INPUTS.items()}
    names = "pinned copies", "pageable copies", "device bytes", "device copies"
    before = [gpu.count(name) for name in names]
    assert_matches(on_host(model.run(inputs)), MODEL, INPUTS)
    assert [gpu.count(name) - was for name, was in zip(names, before, strict=True)] == [0, 0, 0, 4]


@pytest.mark.parametrize("plan", [["cpu", "gpu"], ["gpu", "cpu"], ["cpu", "cpu"]])
def test_other_processors_and_host_arrays_may_take_part(bundle, gpu, plan):
    force_plan(bundle, plan)
    out = {"y": np.empty_like(INPUTS["z"]), "a": Foreign(np.zeros_like(INPUTS["z"]))}
    slicewright.load(bundle).run(INPUTS | {"x": Foreign(INPUTS["x"])}, out=out)
    assert_matches(out | on_host({"a": out["a"]}), MODEL, INPUTS)


def test_wrong_device_tensors_are_refused(bundle, gpu):
    model, good = slicewright.load(bundle), INPUTS | {"x": Foreign(INPUTS["x"])}
    for inputs, out in [
        (INPUTS | {"x": Foreign(INPUTS["x"].astype(np.float16))}, None),
        (INPUTS | {"x": Foreign(INPUTS["x"][:1])}, None),
        (good, {"y": Foreign(np.zeros(3, np.float32))}),
    ]:
        with pytest.raises(slicewright.SlicewrightError, match=r"'[xy]'"):
            model.run(inputs, out=out)
    with pytest.raises(slicewright.SlicewrightError, match="is on a GPU"):
        next(model.stream([good]))
