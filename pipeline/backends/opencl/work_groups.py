"""Asks a driver how many threads it allows each kernel. One with many registers may get few."""

from collections.abc import Mapping
from typing import Any

from slicewright.pipeline.runtime.pocl import name_unknown_cpu
from slicewright.schedules.gpu.preambles import PREAMBLES


def allowed_threads(device: Any, texts: Mapping[str, str]) -> dict[str, int]:
    """By symbol. Empty if the driver refuses the source, which loading then reports."""
    import pyopencl as cl

    name_unknown_cpu(device)
    try:
        program = cl.Program(cl.Context([device]), PREAMBLES["opencl"] + "".join(texts.values())).build(
            ["-w"]
        )
        query: Any = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return {symbol: cl.Kernel(program, symbol).get_work_group_info(query, device) for symbol in texts}
    except cl.Error:
        return {}


def has_register_limits(device: Any) -> bool:
    """A CPU's driver allows every kernel the same, so asking it would only take time."""
    import pyopencl as cl

    return not device.type & cl.device_type.CPU
