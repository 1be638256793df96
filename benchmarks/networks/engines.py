"""The engines in the race. OpenVINO and ncnn are loaded here, each at its best float32 setting."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slicewright.pipeline.benchmark.engines import OURS, Load, Run, load_onnxruntime, load_slicewright


def load_openvino(model: Path, threads: int, outputs: list[str]) -> Run:
    # Importing the converter sends telemetry. OpenVINO does without it when the import fails.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bf16 on a CPU that has it
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # the cores given may be siblings, and the others use them all
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True).to_tuple())


def load_ncnn(folder: Path, threads: int, outputs: list[str]) -> Run:
    os.environ.setdefault("OMP_PROC_BIND", "true")
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_packed = net.opt.use_bf16_storage = False
    net.opt.use_winograd_convolution = net.opt.use_sgemm_convolution = net.opt.use_packing_layout = True
    if net.load_param(str(folder / "model.ncnn.param")) or net.load_model(str(folder / "model.ncnn.bin")):
        raise RuntimeError("the converted model has layers that ncnn cannot load")
    dtypes = json.loads((folder / "dtypes.json").read_bytes())
    pool = ncnn.UnlockedPoolAllocator()  # or each input's copy would fault in fresh pages

    def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        results = []
        with net.create_extractor() as extractor:
            for index, (name, array) in enumerate(inputs.items()):
                array = array.astype(dtypes[name], copy=False)
                # ncnn needs each channel aligned, which the clone sees to.
                extractor.input(f"in{index}", ncnn.Mat(array, batch_index=0).clone(pool))
            for index in range(len(outputs)):
                failed, result = extractor.extract(f"out{index}")
                if failed:
                    raise RuntimeError(f"ncnn failed with code {failed}")
                results.append(np.array(result.numpy(batch_index=0), copy=None))
        return results

    return run


@dataclass(frozen=True)
class Engine:
    title: str
    load: Load
    # The error over the peak beyond which a result is wrong. A peer is not put out of the race for rounding.
    tolerance: float = 1e-3


# By the name of their package.
ENGINES = {
    OURS: Engine("Slicewright", load_slicewright, tolerance=1e-4),
    "onnxruntime": Engine("ONNX Runtime", load_onnxruntime),
    "openvino": Engine("OpenVINO", load_openvino),
    "ncnn": Engine("ncnn", load_ncnn),
}
