"""How Slicewright and ONNX Runtime are loaded and called.

Each loader imports its engine itself, so that a worker's memory and load time are that engine's alone.
A run goes from NumPy arrays to new NumPy arrays, in the order of the model's outputs.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

Run = Callable[[dict[str, Any]], list[Any]]
Load = Callable[[Path, int, list[str]], Run]  # from what it opens, its threads and the outputs' names

OURS, PEER = "slicewright", "onnxruntime"  # an engine is known by the name of its package


def load_slicewright(bundle: Path, threads: int, outputs: list[str]) -> Run:
    from slicewright.pipeline.runtime.model import load

    model = load(bundle, threads=threads)

    def run(inputs: dict[str, Any]) -> list[Any]:
        results = model.run(inputs)
        return [results[name] for name in outputs]

    return run


def load_onnxruntime(model: Path, threads: int, outputs: list[str]) -> Run:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, onnxruntime_options(threads), ["CPUExecutionProvider"])
    return lambda inputs: session.run(outputs, inputs)


def onnxruntime_options(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    return options
