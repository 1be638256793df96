import pytest
from support.models import assert_matches, normal
from support.modules import viewed
from support.native import Cases, Fed

from slicewright.pipeline.backends.cpu.lower import lower_cpu
from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.schedules.cpu.winograd.volume import VolumeWinograd
from slicewright.targets.cpu import host_spec


def test_a_level_of_a_3d_unet_copies_nothing_but_its_input(tmp_path):
    cases = Cases()
    x = cases.add("Relu", Fed(normal(2, 32, 4, 16, 16)), inner=True)
    skip = cases.add("Conv", x, normal(32, 32, 3, 3, 3) / 30, normal(32), pads=[1] * 6, inner=True)
    skip = cases.add("PRelu", skip, normal(32, 1, 1, 1), inner=True)
    x = cases.add("MaxPool", skip, kernel_shape=[2] * 3, strides=[2] * 3, inner=True)
    x = cases.add("ConvTranspose", x, normal(32, 16, 2, 2, 2), strides=[2] * 3, inner=True)
    cases.add("Conv", cases.add("Concat", skip, x, axis=1, inner=True), normal(3, 48, 1, 1, 1))
    assert_matches(cases.compile(tmp_path).run(cases.inputs), cases.model, cases.inputs)
    steps = list(lower_cpu(viewed(cases.model), host_spec([0]), KernelOptions()).steps())
    assert isinstance(steps[1].kernel, VolumeWinograd)
    assert len(steps) == 3 + 8 + 1


def test_strides_dilations_groups_and_uneven_pads(tmp_path):
    cases = Cases()
    x = cases.name(Fed(normal(2, 6, 7, 4, 3)))
    uneven = {"strides": [2, 1, 2], "dilations": [2, 1, 1], "pads": [3, 0, 1, 0, 1, 1]}
    cases.add("Conv", x, normal(4, 3, 3, 2, 3), normal(4), group=2, **uneven)
    # The second phase has no tap, and the phases of one volume do not lead on to the next volume's.
    wider = cases.add("ConvTranspose", x, normal(6, 5, 2, 1, 1), normal(5), strides=[2, 1, 1],
                      dilations=[2, 1, 1], pads=[2, 0, 0, 0, 0, 0], inner=True)  # fmt: skip
    cases.add("Add", wider, Fed(normal(2, 5, 13, 4, 3)))
    assert_matches(cases.compile(tmp_path).run(cases.inputs), cases.model, cases.inputs)


@pytest.mark.slow
def test_open_sizes(tmp_path):
    cases = Cases()
    x = cases.add("Relu", Fed(normal(1, 32, 4, 9, 9), ["n", 32, "d", "h", "w"]), inner=True)
    x = cases.add("Conv", x, normal(32, 32, 3, 3, 3) / 30, pads=[1, 2, 2] * 2, dilations=[1, 2, 2])
    x = cases.add("Conv", x, normal(4, 32, 3, 1, 1), pads=[1, 0, 0] * 2, strides=[2, 1, 1], inner=True)
    cases.add("ConvTranspose", x, normal(4, 2, 3, 1, 1), strides=[2, 1, 1])
    model = cases.compile(tmp_path)
    for shape in ((1, 32, 1, 1, 1), (2, 32, 5, 14, 19)):
        inputs = {name: normal(*shape) for name in cases.inputs}
        assert_matches(model.run(inputs), cases.model, inputs)
