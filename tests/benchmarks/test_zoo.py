import math
from collections import Counter

import numpy as np
import onnx
import pytest
from support.models import normal, reference
from zoo import NETWORKS

from slicewright.targets.errors import SlicewrightError

# Millions of weights in the published networks, without the statistics of their normalisations.
PUBLISHED = {
    "resnet18": 11.69,
    "resnet50": 25.56,
    "resnext50": 25.03,
    "unet": 31.04,
    "mobilenetv2": 3.50,
    "mobilenetv3": 5.48,
    "efficientnet_b0": 5.29,
    "shufflenetv2": 2.28,
    "googlenet": 7.00,
    "squeezenet": 1.24,
    "densenet121": 7.98,
    "vgg16": 138.36 - (49 - 1) * 512 * 4096 / 1e6,  # a 32x32 image leaves 1 of the 49 positions
}


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "resnet50_deep"])
@pytest.mark.slow
def test_network_is_the_published_one_and_stays_well_scaled(name):
    model = NETWORKS[name](batch=2, size=32)
    trained = [
        tensor for tensor in model.graph.initializer if not tensor.name.startswith(("mean", "variance"))
    ]
    if name in PUBLISHED:
        assert sum(math.prod(tensor.dims) for tensor in trained) / 1e6 == pytest.approx(
            PUBLISHED[name], abs=0.01
        )

    declared = tuple(dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim)
    convolutions = [node.output[0] for node in model.graph.node[:-1] if node.op_type == "Conv"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in convolutions)
    shape = (dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)
    values = reference(model, {"input": normal(*shape)})
    assert values["output"].shape == declared
    for tensor, value in values.items():
        assert 0.1 < np.sqrt(np.mean(value**2)) < 10, tensor
    first, second = values["output"]
    assert np.abs(first - second).max() > 0.01 * np.abs(first).max(), "the image should matter"


def test_deep_resnet_repeats_every_stage():
    operators = Counter(node.op_type for node in NETWORKS["resnet50_deep"](size=32, times=2).graph.node)
    assert (operators["Add"], operators["Conv"]) == (32, 1 + 4 + 3 * 32)


def test_weights_depend_on_the_seed_alone():
    build = NETWORKS["odd_channels"]
    onnx.checker.check_model(build(), full_check=True)
    assert build(seed=1) == build(seed=1) != build(seed=2)
    assert build(batch=3).graph.initializer == build().graph.initializer


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("unet", {"size": 40}, "multiple of 16"),
        ("squeezenet", {"size": 2}, "too small"),
        ("vgg16", {"batch": 0}, "at least 1"),
    ],
)
def test_impossible_sizes_are_refused(name, arguments, cause):
    with pytest.raises(SlicewrightError, match=cause):
        NETWORKS[name](**arguments)
