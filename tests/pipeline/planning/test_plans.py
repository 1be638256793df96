"""Cases small enough to work out by hand."""

import pytest
from support.profiles import chain, chain_profile, level, processor

from slicewright.pipeline.planning.alternatives import comparison_plans
from slicewright.pipeline.planning.planner import make_plan
from slicewright.pipeline.planning.profile import LayerSummary, ProcessorProfile, Profile, Transfer
from slicewright.pipeline.planning.request import make_request, pinned_units
from slicewright.targets.errors import SlicewrightError

MIB = 1 << 20
COPY = Transfer(seconds_per_byte=1e-6)  # 1 ms for each tensor of the chain


def placed(profile, *arguments, **options):
    plan = make_plan(profile, make_request(*arguments, **options))
    return [part.processor for part in plan.slices for _ in range(part.start, part.end)]


def cpu_and_gpu(**gpu_fields):
    cpu = processor("cpu", level([3, 1, 9, 9], watts=2))
    gpu = processor("gpu", level([2, None, 1, 2], watts=20), upload=COPY, download=COPY, **gpu_fields)
    return chain_profile(cpu, gpu)


def test_a_gain_smaller_than_its_transfers_is_not_taken():
    profile = cpu_and_gpu()
    plan = make_plan(profile, make_request())
    assert placed(profile) == ["cpu", "cpu", "gpu", "gpu"]
    assert (plan.seconds, plan.slices[1].transfer_seconds) == pytest.approx((9e-3, 2e-3))
    others = {label: other.seconds for label, other in comparison_plans(profile, plan).items()}
    assert others == pytest.approx({"cpu alone": 22e-3, "gpu where it can": 10e-3, "greedy by unit": 10e-3})


def test_a_deadline_asks_for_the_least_energy_within_it():
    assert placed(cpu_and_gpu(), "energy") == ["cpu"] * 4
    assert placed(cpu_and_gpu(), deadline_ms=16) == ["cpu", "cpu", "gpu", "cpu"]
    with pytest.raises(SlicewrightError, match=r"deadline of 8 ms.*nearest possible is --deadline-ms 9"):
        placed(cpu_and_gpu(), deadline_ms=8)


def test_a_refused_deadline_mentions_higher_clocks():
    profile = chain_profile(processor("cpu", level([4], 1, mhz=500), level([2], 3, mhz=1000)))
    with pytest.raises(SlicewrightError, match="--deadline-ms 4, or 2 at other frequencies"):
        placed(profile, deadline_ms=1)


def test_a_memory_limit_covers_all_slices_together():
    fields = {"weight_bytes": [MIB] * 4, "working_bytes": MIB, "memory_limit": 2 * MIB}
    assert placed(cpu_and_gpu(**fields)) == ["cpu", "cpu", "gpu", "cpu"]
    with pytest.raises(SlicewrightError, match="memory_mib = 3 for gpu, in place of 2"):
        placed(cpu_and_gpu(**fields), pins=["layer0=gpu", "layer3=gpu"])


def test_processors_that_share_cores_do_not_pipeline():
    def on(name, milliseconds, *cores):
        return processor(name, level([milliseconds] * 4), resources=cores, slice_seconds=1e-6)

    whole, ort = on("cpu", 0.6, "0", "1"), on("ort", 0.7, "0", "1")
    assert placed(chain_profile(whole, ort), "throughput") == ["cpu"] * 4
    pipeline = placed(chain_profile(whole, on("cpu@0", 1, "0"), on("cpu@1", 1, "1")), "throughput")
    assert pipeline in (["cpu@0"] * 2 + ["cpu@1"] * 2, ["cpu@1"] * 2 + ["cpu@0"] * 2)


def test_later_pins_win():
    assert placed(cpu_and_gpu(), pins=["* = GPU@0", "layer[12]=cpu"]) == ["gpu", "cpu", "cpu", "gpu"]


def test_pins_find_odd_names_and_fused_nodes():
    model = chain(3)
    model.units[1].layers.append(LayerSummary(name="x[0]=y", nodes=["/block/Relu"]))
    for pin in ("x[0]=y=cpu", "*/Relu=cpu"):
        assert pinned_units(model, make_request(pins=[pin]).pins, ["cpu"]) == {1: "cpu"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "speed"}, "Unknown objective 'speed'"),
        ({"deadline_ms": 0}, "above 0"),
        ({"deadline_ms": float("nan")}, "above 0"),
        ({"pins": ["layer0"]}, "PATTERN=TARGET"),
        ({"pins": ["layr0=cpu"]}, "matches no layer.*'layer0'"),
        ({"pins": ["layer0=npu"]}, "no processor.*cpu, gpu"),
        ({"pins": ["layer*=gpu"]}, "'layer1' is pinned to gpu, which cannot run it.*cpu"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(SlicewrightError, match=message):
        placed(cpu_and_gpu(), **options)


def test_an_unmeasured_processor_is_left_out_and_said_to_be():
    absent = ProcessorProfile(name="gpu", note="this machine has no CUDA device")
    (note,) = make_plan(chain_profile(processor("cpu", level([1])), absent), make_request()).notes
    assert "gpu is left out" in note and "no CUDA device" in note
    with pytest.raises(SlicewrightError, match="on a machine that has gpu"):
        placed(Profile(model=chain(1), processors=[absent]))


def test_energy_without_power_says_what_to_supply():
    with pytest.raises(SlicewrightError, match=r"power of cpu.*--platform.*watts"):
        placed(chain_profile(processor("cpu", level([1]))), "edp")
