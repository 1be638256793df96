"""Indices that come from a model's data, and so must be checked."""

from tvm import tirx

from slicewright.schedules.cpu.loops import Nest, Value, index


def refuse(nest: Nest, condition: Value) -> None:
    """End the task, and the run, with the error for an index out of range."""
    with nest.when(condition):
        # Returns -1, and calls nothing. TVM allows a plain return only of 0.
        nest.emit(tirx.Evaluate(tirx.tvm_throw_last_error()))


def checked_index(nest: Nest, given: Value, extent: int) -> Value:
    """A negative one counts from the end."""
    given = nest.let(given.astype("int64"))
    refuse(nest, tirx.any(given < -index(extent), given >= index(extent)))
    return nest.let(tirx.Select(given < 0, given + extent, given))
