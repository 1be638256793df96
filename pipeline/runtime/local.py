"""The processors that a bundle was compiled for, as they are on the machine that loads it."""

from dataclasses import replace

from slicewright.pipeline.runtime.errors import DeviceError
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.targets.cpu import runs_here
from slicewright.targets.devices import allowed_cores, cpu_model
from slicewright.targets.names import format_cores
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import provider_processor, resolve_targets


def local_processor(compiled: Processor) -> Processor:
    """With this machine's cores and `present`. What it was compiled for and what was declared stay."""
    if compiled.cpu:
        return _local_cpu(compiled)
    if compiled.provider and compiled.name != "ort":
        found = provider_processor(compiled.provider, dict(compiled.options), compiled.plugin)
    else:
        (found,) = resolve_targets([compiled.name])
    cores = found.cores
    if not KINDS[compiled.kind].is_device:
        cores = tuple(core for core in compiled.cores if core in allowed_cores()) or cores
    return replace(compiled, present=found.present, cores=cores, description=found.description)


def started(variant: LoadedVariant, processor: Processor) -> Processor:
    """`processor`, marked absent if it is a device that fails to take the variant's code and weights."""
    if processor.present and KINDS[processor.kind].is_device:
        try:
            variant.new_executor(processor).close()
        except DeviceError as error:
            return replace(
                processor, present=False, description=f"it did not start ({str(error).rstrip('.')})"
            )
    return processor


def _local_cpu(compiled: Processor) -> Processor:
    assert compiled.cpu is not None
    if not runs_here(compiled.cpu.isa):
        return replace(compiled, present=False, description=f"this machine has no {compiled.cpu.isa.name}")
    allowed = allowed_cores()
    cores = allowed if compiled.name == "cpu" else tuple(core for core in compiled.cores if core in allowed)
    if not cores:
        reason = f"this process may not use core {format_cores(compiled.cores)}"
        return replace(compiled, present=False, description=reason)
    return replace(compiled, present=True, cores=cores, description=cpu_model())
