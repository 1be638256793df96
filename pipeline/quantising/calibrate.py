"""Prepares a model for quantising, and measures its tensors' ranges with ONNX Runtime's calibrator."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, create_calibrator

from slicewright.pipeline.frontend.errors import brief
from slicewright.pipeline.frontend.protos import Names
from slicewright.pipeline.quantising.insert import LIGHT, PRODUCTS, Ranges
from slicewright.pipeline.quantising.samples import Request
from slicewright.targets.errors import SlicewrightError

_OLDEST_OPSET = 13  # that has a scale for each channel


def prepare(model: Path | onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """With constants and normalisations folded, so that each weight is quantised as it is used."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(folder / "prepared.onnx"), 4
    try:
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        prepared = onnx.load(folder / "prepared.onnx", load_external_data=False)
        if isinstance(model, Path):
            onnx.load_external_data_for_model(prepared, str(model.parent))
        if next(x.version for x in prepared.opset_import if x.domain in ("", "ai.onnx")) < _OLDEST_OPSET:
            prepared = onnx.version_converter.convert_version(prepared, _OLDEST_OPSET)
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise SlicewrightError(
            f"ONNX Runtime cannot prepare the model for quantising: {brief(error)}"
        ) from error
    names = Names()
    for node in prepared.graph.node:
        node.name = names.fresh(node.name or node.output[0])
    return prepared


def calibrate(model: Path, requests: Sequence[Request], folder: Path) -> Ranges:
    """The least and the greatest value of each float32 tensor around the operators that may be quantised."""

    class Reader(CalibrationDataReader):
        waiting = iter(requests)

        def get_next(self) -> Request | None:
            return next(self.waiting, None)

    try:
        calibrator = create_calibrator(model, [*PRODUCTS, *LIGHT], str(folder / "calibrating.onnx"))
        calibrator.collect_data(Reader())
        found = calibrator.compute_data()
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise SlicewrightError(f"ONNX Runtime fails on the --sample-inputs: {brief(error)}") from error
    ranges = {name: found[name].range_value for name in found}
    return {
        name: (min(low.item(), 0), max(high.item(), 0))
        for name, (low, high) in ranges.items()
        if low.dtype == np.float32 and np.isfinite([low, high]).all()
    }
