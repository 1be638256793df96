"""What the runtime knows of each kind of processor. The C runtime has the code for each, in `sw_kinds`."""

from collections.abc import Hashable
from dataclasses import dataclass

from slicewright.pipeline.bundle.cpu_record import CpuRecord
from slicewright.pipeline.bundle.gpu_record import GpuRecord
from slicewright.pipeline.bundle.ort_record import OrtRecord
from slicewright.targets.processor import Kind, Processor

Record = CpuRecord | GpuRecord | OrtRecord


@dataclass(frozen=True)
class Traits:
    record: type[Record]
    has_our_kernels: bool = True  # or else sessions run whole slices, with their own layouts and memory
    is_device: bool = False  # each has a memory of its own, and may fail to start or to copy
    runs_on_driver: bool = False  # it can stop inside a unit, and offer its core between tasks
    may_refuse: bool = False  # only asking it tells whether it runs a unit that the bundle has code for


KINDS: dict[Kind, Traits] = {
    "cpu": Traits(CpuRecord, runs_on_driver=True),
    "gpu": Traits(GpuRecord, is_device=True),
    "opencl": Traits(GpuRecord, is_device=True),
    "ort": Traits(OrtRecord, has_our_kernels=False, may_refuse=True),
}


def memory_key(processor: Processor) -> Hashable:
    """Processors with equal keys share a memory, so a hand-over between them copies nothing."""
    return (processor.kind, processor.device) if KINDS[processor.kind].is_device else processor.kind
