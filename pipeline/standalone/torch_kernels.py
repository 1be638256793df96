"""Runs stand-alone CPU kernels on PyTorch's tensors and on PyTorch's own threads.

Those threads spin for milliseconds after every operator, so threads of ours would have to share their cores.
"""

import ctypes
import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from slicewright.pipeline.runtime import pages
from slicewright.pipeline.standalone.cpu_call import load_library
from slicewright.pipeline.standalone.search import KernelSearch
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.targets.cpu import host_spec
from slicewright.targets.devices import allowed_cores
from slicewright.targets.processor import Processor

_local = threading.local()  # one workspace serves all the kernels that a thread calls


def run_pass(layer: KernelLayer, *inputs: torch.Tensor) -> list[torch.Tensor]:
    """The outputs of `layer`, whose kernel is built at its first use. The inputs' shapes must be its own."""
    threads = torch.get_num_threads()
    library, arguments = _library(layer, threads), layer.arguments
    image = torch.channels_last if layer.layout == "nhwc" else torch.contiguous_format
    tensors = [
        tensor.resolve_neg().contiguous(
            memory_format=image
            if tensor.dim() == 4 and argument.name != "filters"
            else torch.contiguous_format
        )
        for tensor, argument in zip(inputs, arguments, strict=False)
    ]
    outputs = [
        torch.empty_strided(argument.view.shape, argument.view.strides, dtype=torch.float32, device="cpu")
        for argument in arguments[len(inputs) :]
    ]
    nbytes = library.slicewright_kernel_workspace(threads)
    if len(getattr(_local, "workspace", ())) < nbytes:
        _local.workspace = pages.allocate(nbytes)
    workspace = ctypes.c_void_p(_local.workspace.ctypes.data)
    pointers = (ctypes.c_void_p * len(arguments))(*(tensor.data_ptr() for tensor in (*tensors, *outputs)))
    library.slicewright_kernel_begin(workspace, pointers)
    _on_threads()(library.slicewright_kernel_join, workspace, threads, 0)
    return outputs


@lru_cache(maxsize=1024)
def _library(layer: KernelLayer, threads: int) -> ctypes.CDLL:
    cores = (min(allowed_cores()),) * threads
    search = KernelSearch(layer, Processor("cpu", "cpu", cpu=host_spec(cores)))
    return load_library(search.build(search.winner))


@cache
def _on_threads() -> Any:
    """OpenMP's call of a function on a team of threads, from the runtime that PyTorch is linked with."""
    return ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so")).GOMP_parallel
