"""Networks to try Slicewright with: the default of `compile` and `tune`, and the models of the examples.

Every builder takes `batch`, `size` (the image's side) and `seed`. The weights are seeded, not trained.
"""

from collections.abc import Callable

import onnx

from slicewright.pipeline.frontend.zoo.networks import mobilenetv2, resnet18, squeezenet

NETWORKS: dict[str, Callable[..., onnx.ModelProto]] = {
    "resnet18": resnet18,
    "mobilenetv2": mobilenetv2,
    "squeezenet": squeezenet,
}
