import numpy as np

from slicewright.pipeline.ir.program import LoweredUnit, Program, Step, Weight
from slicewright.pipeline.ir.weights import pack_weights


def test_weights_are_aligned_and_equal_ones_are_stored_once(tmp_path):
    arrays = {"a": np.arange(5.0), "b": np.arange(6, dtype=np.int8).reshape(2, 3).T, "twin": np.arange(5.0)}
    a, b, twin = (Weight(name, array.view) for name, array in arrays.items())
    units = [LoweredUnit((), (), [Step("layer", None, operands)]) for operands in ((a, b), (twin, a))]
    packed = pack_weights(Program((), (), {}, units), tmp_path, "weights", alignment=64, margin=7)
    content = (tmp_path / packed.file).read_bytes()
    for name, place in packed.ranges.items():
        assert place.start % 64 == 0 and content[place.start : place.stop] == arrays[name].tobytes()
    assert (len(content), packed.unit_bytes) == (2 * 64 + 7, [46, 40])
