"""What a bundle stores of its OpenCL code: the same as for CUDA, with source only."""

from slicewright.pipeline.bundle.gpu_record import GpuRecord

OpenclRecord = GpuRecord
