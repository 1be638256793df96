"""Applies a kernel's epilogue to vectors of results, and stores them."""

from collections.abc import Sequence
from functools import partial

from tvm import tirx

from slicewright.schedules.cpu.generic.memory import bind
from slicewright.schedules.cpu.loops import Index, Nest, Value, line_elements, splat
from slicewright.schedules.elementwise import apply_epilogue
from slicewright.schedules.workloads import Epilogue, View


def result_types(epilogue: Epilogue, results: Sequence[View]) -> list[str]:
    """Of the buffers that `Output` takes. `results` are the epilogue's "full" operands, then the output."""
    full = (view.dtype for view in results)
    kinds = [*(operand for operand in epilogue.operands if isinstance(operand, str)), "full"]
    return [next(full) if kind == "full" else "float32" for kind in kinds]


class Output:
    """`buffers` are the epilogue's tensor operands, then the output. Channels lie next to each other in all.

    A position is given as `offsets`: that of channel 0 in each "full" operand, then in the output.
    """

    def __init__(self, nest: Nest, epilogue: Epilogue, buffers: Sequence[tirx.Buffer], lanes: int) -> None:
        self._nest, self._epilogue, self._buffers, self._lanes = nest, epilogue, buffers, lanes

    def finish(self, result: Value, offsets: Sequence[Index], channel: Index) -> Value:
        buffers, positions, operands = iter(self._buffers), iter(offsets), []
        for operand in self._epilogue.operands:
            if isinstance(operand, str):
                start = next(positions) + channel if operand == "full" else channel
                operands.append(self._nest.let(self._nest.load(next(buffers), start, self._lanes)))
            else:
                operands.append(splat(operand, self._lanes))
        return apply_epilogue(self._epilogue, result, operands, partial(bind, self._nest))

    def store(self, result: Value, offsets: Sequence[Index], channel: Index, width: int) -> None:
        """Finish and store the first `width` lanes."""
        value = self.finish(result, offsets, channel)
        self._nest.store(self._buffers[-1], offsets[-1] + channel, value, width)

    def store_within(self, value: Value, offset: Index, channel: Index, channels: int) -> None:
        """Store a finished vector that may be the partial last one of `channels`."""
        nest, value = self._nest, self._nest.let(value)
        if channels % self._lanes == 0:
            nest.store(self._buffers[-1], offset + channel, value)
            return
        with nest.when(channel + self._lanes <= channels):
            nest.store(self._buffers[-1], offset + channel, value)
        with nest.when(channel + self._lanes > channels):
            nest.store(self._buffers[-1], offset + channel, value, channels % self._lanes)

    def prefetch(self, offsets: Sequence[Index], channel: Index, width: int, level: int = 1) -> None:
        kinds = [*(operand for operand in self._epilogue.operands if isinstance(operand, str)), "full"]
        full = [buffer for buffer, kind in zip(self._buffers, kinds, strict=True) if kind == "full"]
        for buffer, offset in zip(full, offsets, strict=True):
            for line in range(0, width, line_elements(buffer)):
                self._nest.prefetch(buffer, offset + channel + line, level, write=buffer is full[-1])
