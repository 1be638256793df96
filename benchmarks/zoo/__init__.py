"""Well-known networks as ONNX models with seeded weights, for tests and benchmarks.

Every builder takes `batch`, `size` (the image's side, or a sequence's length) and `seed`.
The weights are untrained.
"""

from collections.abc import Callable

import onnx

from slicewright.pipeline.frontend.zoo import networks

from . import branched, detector, mobile, plain, recurrent, residual, segmenting

NETWORKS: dict[str, Callable[..., onnx.ModelProto]] = {
    "resnet18": networks.resnet18,
    "resnet50": residual.resnet50,
    "resnet50_deep": residual.resnet50_deep,
    "resnext50": residual.resnext50,
    "vgg16": plain.vgg16,
    "unet": plain.unet,
    "unet_bilinear": plain.unet_bilinear,
    "unet_3d": segmenting.unet_3d,
    "dilated_head": segmenting.dilated_head,
    "lstm": recurrent.lstm,
    "mobilenetv2": networks.mobilenetv2,
    "mobilenetv3": mobile.mobilenetv3,
    "efficientnet_b0": mobile.efficientnet_b0,
    "shufflenetv2": mobile.shufflenetv2,
    "googlenet": branched.googlenet,
    "squeezenet": networks.squeezenet,
    "densenet121": branched.densenet121,
    "detector": detector.detector,
    "odd_channels": branched.odd_channels,
}
