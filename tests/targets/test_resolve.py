import json
import platform
from dataclasses import replace
from pathlib import Path

import pytest
from support.command import slicewright_command
from support.machine import gpu_fixture, tree_fixture  # noqa: F401

from slicewright.targets import devices
from slicewright.targets.cpu import INSTRUCTION_SETS, common_spec, host_spec
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.names import split_targets
from slicewright.targets.rates import FITTED, Rates
from slicewright.targets.resolve import discover_processors, resolve_targets

EXAMPLES = Path(__file__).parents[2] / "examples/platforms"
FOREIGN_ISA = "avx2" if platform.machine() == "aarch64" else "neon"


@pytest.fixture(autouse=True)
def eight_cores_and_no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "allowed_cores", lambda: tuple(range(8)))
    monkeypatch.setattr(devices, "cuda_devices", lambda: ())


@pytest.fixture
def described(tmp_path):
    def resolve(text, targets="cpu"):
        path = tmp_path / "my platform é.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return resolve_targets(targets, path)

    return resolve


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        (" CPU , Gpu,", ["cpu", "gpu"]),
        (["cpu@BIG", "gpu@0, gpu@01"], ["cpu@big", "gpu", "gpu@1"]),
        ("cpu@3,1, 4-5,cpu @ 0 - 1", ["cpu@1+3-5", "cpu@0-1"]),
        ("cpu,cpu,ort:cpu,ORT:cuda", ["cpu", "ort", "ort:CUDAExecutionProvider"]),
    ],
)
def test_names_as_typed(typed, names):
    assert split_targets(typed) == names
    assert split_targets(names) == names


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("npu", "Unknown target 'npu'"),
        ("cpu gpu", "with commas"),
        ("gpu@big", "Unknown target"),
        ("cpu@", "Unknown target"),
        (" , ", "No target"),
        ("cpu@3-1", "not a list of cores"),
        ("cpu@0-999999999", "below 4096"),
        ("cpu@6-9", "needs core 8-9, but this process may only use 0-7"),
        ("cpu@big", "cores are all alike"),
        ("ort:warp", "no provider 'warp'.*cuda"),
    ],
)
def test_bad_targets(tree, typed, message):
    with pytest.raises(SlicewrightError, match=message):
        resolve_targets(typed)


def test_absent_devices_can_still_be_built_for():
    gpu, provider, opencl = resolve_targets("gpu,ort:qnn,opencl@99")
    assert (gpu.present, gpu.arch) == (False, "sm_80")
    assert not provider.present and not opencl.present


def test_a_gpu_is_present_unless_another_is_described(gpu, described):
    assert [(one.present, one.arch) for one in resolve_targets("gpu")] == [(True, "sm_86")]
    (other,) = described('[processors.gpu]\narch = "SM_90"', "gpu")
    assert (other.present, other.arch) == (False, "sm_90")


def test_processors_that_share_cores_share_resources():
    whole, first, second, ort = resolve_targets("cpu,cpu@0,cpu@1,ort")
    assert whole.resources == ort.resources > first.resources
    assert not first.resources & second.resources


def test_clusters_by_capacity(tree):
    for core, capacity in enumerate([300, 300, 300, 750, 750, 750, 1000, 1024]):
        tree.core(core, cpu_capacity=capacity)
    found = {one.name: one.cores for one in discover_processors() if one.name.startswith("cpu@")}
    assert found == {"cpu@big": (6, 7), "cpu@medium": (3, 4, 5), "cpu@little": (0, 1, 2)}


def test_clusters_by_frequency_where_capacities_are_equal(tree):
    for cores, top in (([0, 1], 5_200_000), ([2, 3], 5_000_000), ([4, 5, 6, 7], 3_900_000)):
        tree.policy(cores, [800_000, top])
    for core in range(8):
        tree.core(core, cpu_capacity=1024)
    assert [one.cores for one in resolve_targets("cpu@big,cpu@little")] == [(0, 1, 2, 3), (4, 5, 6, 7)]


def test_another_machines_cpu(described):
    text = f"""
        [processors."cpu@big"]
        cores = "12-15"
        isa = "{FOREIGN_ISA}"
        l2_kib = 256
        watts = 4
    """
    big, same, part, whole = described(text, "cpu@big,cpu@12-15,cpu@13,cpu")
    for one in (big, same, part, whole):
        assert (one.present, one.cpu.isa.name, one.cpu.l2) == (False, FOREIGN_ISA, 256 << 10)
    assert (big.cpu.threads, part.cpu.threads, whole.cores) == (4, 1, (12, 13, 14, 15))
    assert (same.declared.watts, part.declared.watts) == ((4,), ())


def test_the_examples():
    big, little = resolve_targets("cpu@big,cpu@little", EXAMPLES / "big_little.toml")
    assert (big.cores, little.cores) == ((4, 5, 6, 7), (0, 1, 2, 3))
    assert little.declared.watts == pytest.approx((0.15, 0.4, 0.95))
    assert big.declared.machine_idle_watts == pytest.approx(1.45)
    cpu, gpu, ort = resolve_targets("cpu,gpu,ort", EXAMPLES / "cpu_gpu.toml")
    assert cpu.present and ort.declared == cpu.declared
    assert (gpu.declared.memory_limit, gpu.declared.machine_idle_watts) == (512 << 20, 33)


CLEAN = '[processors."cpu@big"]\ncores = "0,2-3"\nfrequencies_mhz = [600, 1200]\nwatts = [1, 3]\n'


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("cpu@big", "CPU@Big").replace("processors", "Processors").replace("mhz", "MHz"),
        CLEAN.replace('"0,2-3"', '" 0, 2 - 3"'),
        CLEAN.replace('"0,2-3"', "[3, 2, 0]"),
        CLEAN.replace("[600, 1200]", "[1200, 600]").replace("[1, 3]", "[3.0, 1.0]"),
        "version = 1\n" + CLEAN,
    ],
)
def test_files_as_people_save_them(described, text):
    (big,) = described(text, "cpu@big")
    assert (big.cores, big.declared.frequencies_mhz, big.declared.watts) == ((0, 2, 3), (600, 1200), (1, 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[processors.cpu]\nwats = 3", "processors.cpu: unknown key 'wats'. Did you mean 'watts'"),
        ("[cpu]\nwatts = 3", "unknown key 'cpu'"),
        ("[processors.tpu]", "Unknown target 'tpu'"),
        ("[processors.cpu@big]", "not valid TOML.*line 1.*quotes"),
        ("[[processors]]\nname = 'cpu'", "a table under its target name"),
        ("[processors.cpu]\n[processors.CPU]", "described twice"),
        ("[processors.cpu]\ncores = 4", "a count or a core"),
        ("[processors.cpu]\nisa = 'mips'", "not one of avx512"),
        ("[processors.cpu]\narch = 'sm_80'", "takes no 'arch'"),
        ("[processors.gpu]\narch = 'sm_80; ls'", "not a CUDA architecture"),
        ("[processors.'cpu@1']\ncores = '2'", "disagree"),
        ("[processors.cpu]\nwatts = nan", "watts"),
        ("[processors.cpu]\nwatts = -1", "greater than 0"),
        ("[processors.cpu]\nwatts = 1\nidle_watts = 2", "below idle_watts"),
        ("[processors.cpu]\nfrequencies_mhz = [100, 200]\nwatts = 3", "1 values for 2"),
        ("[processors.cpu]\nfrequencies_mhz = [1800000]", "kHz"),
        ("[processors.cpu]\nfrequencies_mhz = [1.2, 1.8]", "GHz"),
        ("version = 2\nnew_key = 1", "format version 2.*Upgrade"),
        pytest.param(CLEAN.encode("utf-16"), "not UTF-8", id="utf-16"),
        pytest.param("#" * (2 << 20), "over the limit", id="large"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_bad_files_name_the_cause(described, text, message):
    with pytest.raises(SlicewrightError, match=message):
        described(text)


def test_the_targets_command(tree, gpu):
    tree.policy(range(8), [600_000, 1_800_000])
    tree.chip(0, "1-0040", name="ina226", power1_input=2_000_000)
    listed = json.loads(slicewright_command("targets", "--json").stdout)
    found = {one["name"]: one for one in listed["processors"]}
    assert (found["cpu"]["current_mhz"], found["cpu"]["clock"], found["cpu"]["power"]) == (
        1800,
        "cpufreq",
        None,
    )
    assert (found["gpu"]["frequencies_mhz"], found["gpu"]["power"]) == ([300, 900, 1410], "measured")
    assert listed["hwmon"] == ["ina226/power1"]
    table = slicewright_command("targets", "--platform", EXAMPLES / "cpu_gpu.toml").stdout
    assert "declared" in table and "measured (NVML" in table
    assert (
        "Cannot read the platform file" in slicewright_command("targets", "--platform", "absent.toml").stderr
    )


def test_rates_replace_the_defaults_for_a_cluster_and_its_parts(described):
    text = '[processors."cpu@2-7".rates]\nMemory = 18\nl2-share = 0.5'
    other, cluster, part = (one.cpu for one in described(text, "cpu@0,cpu@2-7,cpu@3"))
    assert cluster.rates == part.rates == replace(other.rates, memory=18, l2_share=0.5)
    assert common_spec([other, replace(cluster, threads=6)]).rates == cluster.rates


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[processors.cpu.rates]\nmemroy = 1", "Did you mean 'memory'"),
        ("[processors.cpu.rates]\nl2_share = 0", "rates.l2_share"),
        ("[processors.cpu.rates]\nl3 = nan", "rates.l3"),
        ("[processors.cpu]\nrates = 3", "cpu.rates"),
        ("[processors.gpu.rates]\nl3 = 2", "gpu takes no 'rates'"),
    ],
)
def test_bad_rates_are_named(described, text, message):
    with pytest.raises(SlicewrightError, match=message):
        described(text)


def test_fitted_rates_serve_only_their_kind_of_cpu_and_instruction_set(monkeypatch):
    def rates(model, isa):
        info = {"vendor_id": "GenuineIntel", "cpu family": "6", "model": model}
        monkeypatch.setattr("slicewright.targets.cpu._cpuinfo", lambda: info)
        return host_spec([0], INSTRUCTION_SETS[isa]).rates

    assert rates("85", "avx512") == FITTED["avx512", "GenuineIntel", "6", "85"] != Rates()
    assert rates("85", "avx2") == rates("106", "avx512") == Rates()


@pytest.mark.parametrize(("board", "threads"), [("raspberry_pi_5", 4), ("jetson_orin_nano", 6)])
def test_the_boards_files_describe_them(board, threads):
    (cpu,) = resolve_targets("cpu", EXAMPLES / f"{board}.toml")
    assert (cpu.cpu.isa.machine, len(cpu.cores), cpu.cpu.l1) == ("aarch64", threads, 64 << 10)
