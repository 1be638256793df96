"""The zoo's networks as ONNX Runtime's quantiser writes them: QDQ, with a scale for each channel."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from slicewright.pipeline.quantising.calibrate import prepare

_SAMPLES = 2


def quantise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Activations are unsigned, on which ONNX Runtime is fastest on x86."""
    (image,) = model.graph.input
    shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]

    class Noise(CalibrationDataReader):
        seeds = iter(range(1, _SAMPLES + 1))

        def get_next(self) -> dict[str, np.ndarray] | None:
            seed = next(self.seeds, None)
            return (
                {image.name: np.random.default_rng(seed).standard_normal(shape, np.float32)} if seed else None
            )

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        folded = prepare(model, Path(folder))
        quantize_static(folded, path, Noise(), per_channel=True, activation_type=QuantType.QUInt8)
        return onnx.load(path)
