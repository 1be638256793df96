"""Code for a processor that the compiling machine lacked has never run, so it is checked first."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from slicewright.pipeline.profiling.summary import supported_units
from slicewright.pipeline.profiling.timer import ModelTimer
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.runner import Runner
from slicewright.pipeline.verification.compare import HALF_TOLERANCE, TOLERANCE, compare
from slicewright.targets.processor import Processor


def check_unverified(
    variant: LoadedVariant, processors: Sequence[Processor], inputs: Tensors
) -> tuple[list[Processor], list[str]]:
    """Returns `processors` and notes. One whose results differ from a verified one's is marked absent."""
    verified = {(p.kind, p.provider) for p in variant.processors if p.present} | {
        ("ort", "CPUExecutionProvider")
    }
    able = supported_units(variant, processors)
    usable = [p for p in processors if p.present and any(able[p.name])]
    trusted = [p for p in usable if (p.kind, p.provider) in verified]
    unverified = [p for p in usable if p not in trusted]
    if not unverified:
        return list(processors), []
    if not all(any(able[p.name][unit] for p in trusted) for unit in range(len(variant.units))):
        names = " and ".join(processor.name for processor in unverified)
        note = f"The results of {names} are unverified. With ort among the --targets, `profile` checks them."
        return list(processors), [note]

    def outputs_on(processor: Processor) -> Tensors:
        with closing(Runner(variant, ModelTimer(variant, trusted, able, inputs).route(processor))) as runner:
            return runner.run(inputs)

    halves = any(tensor.dtype == "float16" for tensor in variant.types.values())
    limit = variant.variant.verification.limit or (HALF_TOLERANCE if halves else TOLERANCE)
    tolerance = 2 * limit  # each side may differ from the truth by the limit
    expected, refused = outputs_on(trusted[0]), {}
    for processor in unverified:
        difference = compare(outputs_on(processor), expected, tolerance)
        if not difference.passed:
            reason = f"its results are not those of {trusted[0].name}: {difference}"
            refused[processor.name] = replace(processor, present=False, description=reason)
    return [refused.get(processor.name, processor) for processor in processors], []
