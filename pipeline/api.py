"""`slicewright.compile`: checks its arguments, and only then loads the compiler."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from slicewright.pipeline.planning.request import make_request
from slicewright.pipeline.precision import check_precision
from slicewright.pipeline.profiling.power import check_request
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.installation import naming_what_to_install
from slicewright.targets.resolve import resolve_targets

if TYPE_CHECKING:
    import onnx

Shapes = Mapping[str, Sequence[int | tuple[int, int]]]
Arrays = Mapping[str, np.ndarray]
BUILT_IN = "resnet18"


@naming_what_to_install()
def compile(
    model: "str | os.PathLike[str] | onnx.ModelProto | None" = None,
    targets: str | Sequence[str] = "cpu",
    output: str | os.PathLike[str] = "out",
    strict: bool = False,
    *,
    input_shapes: Shapes | Sequence[Shapes] = (),
    sample_inputs: Arrays | Sequence[Arrays] = (),
    objective: str | None = None,
    deadline_ms: float | None = None,
    pins: str | Sequence[str] = (),
    platform: str | os.PathLike[str] | None = None,
    winograd: bool = True,
    set_clocks: bool = False,
    records: str | os.PathLike[str] | None = None,
    dump_ir: str | os.PathLike[str] | None = None,
    precision: str | None = None,
    max_error: float | None = None,
) -> Path:
    """Compile an ONNX model into the bundle `output`, and return that path.

    The arguments are those of `slicewright compile`, as docs/compiling.md lists them. Progress goes to the
    logger `slicewright`. Raises `SlicewrightError`, and then leaves a bundle that was at `output` as it was.
    """
    from slicewright.pipeline.job import Job, make_cases

    check_precision(precision, max_error)
    platform = None if platform is None else Path(platform)
    processors = resolve_targets(targets, platform)
    request = make_request(objective, deadline_ms, pins, any_frequency=set_clocks)
    check_request(request, processors)
    samples = _listed(sample_inputs)
    cases = make_cases(_listed(input_shapes), [] if precision == "int8" else samples)
    name, source = model_source(model)
    records = None if records is None else Path(records)
    dump_ir = None if dump_ir is None else Path(dump_ir)
    if dump_ir and dump_ir.resolve().is_relative_to(Path(output).resolve()):
        raise SlicewrightError(
            f"--dump-ir {dump_ir} is inside the bundle {output}. Name a folder outside it."
        )
    job = Job(
        name, source, cases, processors, platform, request, strict, winograd, set_clocks, records, dump_ir
    )
    job = replace(job, precision=precision, max_error=max_error)
    if precision == "int8":
        from slicewright.pipeline.quantising.compile import compile_quantised

        compile_quantised(job, samples, Path(output))
    else:
        from slicewright.pipeline.compiler import compile_bundle

        compile_bundle(job, Path(output))
    return Path(output)


def _listed(given: Mapping | Sequence[Mapping] | None) -> list[Mapping]:
    return [] if not given else [given] if isinstance(given, Mapping) else list(given)


def model_source(
    model: "str | os.PathLike[str] | onnx.ModelProto | None",
) -> "tuple[str, Path | onnx.ModelProto]":
    import onnx

    from slicewright.pipeline.job import log

    if model is None:
        from slicewright.pipeline.frontend.zoo import NETWORKS

        log.warning(
            "No model was given, so this is the built-in ResNet-18. Its weights are seeded, not trained."
        )
        return BUILT_IN, NETWORKS[BUILT_IN]()
    if isinstance(model, onnx.ModelProto):
        return model.graph.name or "model", model
    return os.fsencode(Path(model).stem).decode(errors="replace"), Path(model)
