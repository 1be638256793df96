"""Open sizes on a GPU: one compile, and requests of random sizes against ONNX Runtime."""

import numpy as np
import pytest
from support import open_models
from support.cuda import compile_for_stand_in, needs_toolkit, stand_in_driver
from support.gpu import needs_opencl
from support.models import assert_matches, reference
from support.open_models import Net

import slicewright

QUICK = (open_models.unet, open_models.decoder)


def check_random_sizes(net, loaded, count):
    rng, checked = np.random.default_rng(0), 0
    while checked < count:
        inputs = net.inputs(net.draw(rng))
        try:
            reference(net.model, inputs)
            outputs = loaded.run(inputs)
        except slicewright.SlicewrightError as error:
            assert "GPU" not in str(error)  # the sizes break one of the model's requirements
            continue
        except Exception:  # ONNX Runtime's errors have no common base
            continue
        assert_matches(outputs, net.model, inputs)
        checked += 1


@needs_toolkit
@pytest.mark.parametrize(
    "make", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in open_models.NETS]
)
def test_any_size_with_cuda(make, tmp_path):
    net = make()
    supported = compile_for_stand_in(net.model, tmp_path).record("gpu").supported
    assert all(supported) or make is open_models.detector_tail
    with stand_in_driver():
        check_random_sizes(net, slicewright.load(tmp_path), 8)


def product():
    net = Net(x=["n", "rows", 8])
    return net.returning(net.MatMul("x", net.weight(8, 4)))


@needs_opencl
def test_any_size_with_opencl(tmp_path):
    net = product()
    check_random_sizes(net, slicewright.load(slicewright.compile(net.model, "opencl", tmp_path, True)), 12)


@needs_toolkit
def test_memory_follows_the_largest_request_and_only_repeated_sizes_get_a_graph(tmp_path):
    net = product()
    compile_for_stand_in(net.model, tmp_path)
    with stand_in_driver() as gpu:
        loaded = slicewright.load(tmp_path)
        before = gpu.count("cuGraphInstantiateWithFlags"), gpu.count("cuMemAlloc_v2")
        for rows in (3000, 5, 3000, 7, 3000, 2999):
            inputs = net.inputs({"n": 2, "rows": rows})
            assert_matches(loaded.run(inputs), net.model, inputs)
        assert (gpu.count("cuGraphInstantiateWithFlags"), gpu.count("cuMemAlloc_v2")) == (
            before[0] + 1,
            before[1] + 1,
        )
        # The pages of this array are never touched.
        with pytest.raises(slicewright.SlicewrightError, match="too large"):
            loaded.run({"x": np.zeros((1, (1 << 27) + 1, 8), np.float32)})
        assert_matches(loaded.run(inputs), net.model, inputs)
