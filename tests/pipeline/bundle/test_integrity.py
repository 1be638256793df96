"""A bundle that is damaged, too new or for another CPU is refused before any of its code is loaded."""

import json
import shutil
from pathlib import Path

import pytest
from support.bundles import claim_another_machine, force_plan, skipping_network

import slicewright
from slicewright import SlicewrightError


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return slicewright.compile(skipping_network(), "cpu", tmp_path_factory.mktemp("bundle"), strict=True)


@pytest.fixture
def bundle(original, tmp_path):
    yield shutil.copytree(original, tmp_path / "bundle")
    assert f"{tmp_path}/bundle/cpu" not in Path("/proc/self/maps").read_text()


def edit_manifest(bundle, change):
    content = json.loads((bundle / "manifest.json").read_text())
    change(content)
    (bundle / "manifest.json").write_text(json.dumps(content))


@pytest.mark.parametrize(
    "pattern", ["cpu-*.so", "libslicewright.so", "cpu-weights*", "manifest.json", "plan.json"]
)
@pytest.mark.parametrize("kept", [0, 0.5, None])
def test_a_truncated_or_missing_file(bundle, pattern, kept):
    path = min(bundle.glob(pattern))
    content = path.read_bytes()
    path.unlink()
    if kept is not None:
        path.write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(SlicewrightError, match=path.name):
        slicewright.load(bundle)


@pytest.mark.parametrize("pattern", ["cpu-*.so", "cpu-weights*"])
def test_one_flipped_bit(bundle, pattern):
    path = min(bundle.glob(pattern))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(SlicewrightError, match=f"{path.name} is damaged: its checksum"):
        slicewright.load(bundle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(version=3, variants="anything"), "version 3, newer.*Upgrade"),
        (lambda content: content.update(format="other"), "not a bundle"),
        (lambda content: content.pop("variants"), "damaged"),
        (lambda content: content["variants"][0]["types"]["x"].update(shape=[1, 3, 600, 5]), "damaged"),
    ],
)
def test_a_changed_manifest(bundle, change, message):
    edit_manifest(bundle, change)
    with pytest.raises(SlicewrightError, match=message):
        slicewright.load(bundle)


@pytest.mark.parametrize("placement", [["cpu"] * 4, ["cpu"] * 6, ["gpu"] * 5])
def test_the_plan_of_another_model(bundle, placement):
    force_plan(bundle, placement)
    with pytest.raises(SlicewrightError, match="plan of another model"):
        slicewright.load(bundle)


def test_instructions_that_this_cpu_lacks(bundle):
    name = claim_another_machine(bundle)
    with pytest.raises(SlicewrightError, match=f"this machine has no {name}.*compile it for this one"):
        slicewright.load(bundle)
