import json
import os
import resource
import subprocess
import sys

import onnx
import pytest
from support.bundles import skipping_inputs, skipping_network
from support.models import assert_matches, ints, make_model, node, normal

import slicewright
from slicewright import SlicewrightError
from slicewright.pipeline.bundle.manifest import UNLISTED, read_manifest


def test_compiling_again_to_one_path_loads_the_new_model_and_leaves_the_old_running(tmp_path):
    networks = [skipping_network(seed=0), skipping_network(seed=9)]
    networks[1].graph.node[1].op_type = "Sigmoid"
    models = [slicewright.load(slicewright.compile(network, "cpu", tmp_path / "out")) for network in networks]
    for model, network in zip(models, networks, strict=True):
        assert_matches(model.run(skipping_inputs()), network, skipping_inputs())
    listed = read_manifest(tmp_path / "out").files
    assert all(path.name in listed or UNLISTED.fullmatch(path.name) for path in (tmp_path / "out").iterdir())


def test_several_shapes_share_a_bundle_and_its_weights(tmp_path):
    network = make_model(
        [node("MatMul", "x w")], {"x": normal(1, 64)}, {"w": normal(64, 64)}, shapes={"x": ["n", 64]}
    )
    shapes = [{"x": (rows, 64)} for rows in (40, 48, 96, 40)]
    bundle = slicewright.compile(network, "cpu,ort", tmp_path / "out", input_shapes=shapes)
    variants = read_manifest(bundle).variants
    assert len(variants) == 3
    assert len(list(bundle.glob("cpu-weights*"))) == 1
    assert len(list(bundle.glob("ort-weights*"))) == 1
    model = slicewright.load(bundle)
    for rows in (48, 40, 96, 48):
        assert_matches(model.run({"x": normal(rows, 64)}), network, {"x": normal(rows, 64)})
    with pytest.raises(SlicewrightError, match=r"got 'x' \(2, 64\).*'x' \(40, 64\) or 'x' \(48, 64\)"):
        model.run({"x": normal(2, 64)})


def test_samples_give_the_shapes_and_must_fit_those_given(tmp_path):
    network, samples = skipping_network("batch"), [skipping_inputs(2), skipping_inputs(1)]
    bundle = slicewright.compile(network, "ort", tmp_path / "out", sample_inputs=samples)
    assert [variant.types["x"].shape[0] for variant in read_manifest(bundle).variants] == [2, 1]
    shapes = [{"x": (batch, 3, 6, 5)} for batch in (1, 3)]
    with pytest.raises(SlicewrightError, match="fit no set"):
        slicewright.compile(network, "ort", tmp_path / "out", input_shapes=shapes, sample_inputs=samples)


def test_a_bundle_for_an_absent_processor_is_built_and_labelled_unverified(tmp_path, caplog):
    bundle = slicewright.compile(skipping_network(), "gpu@7", tmp_path / "out")
    assert read_manifest(bundle).variants[0].verification.error is None
    assert "unverified: this machine cannot run it" in caplog.text
    with pytest.raises(SlicewrightError, match="planned for gpu@7, but it did not start"):
        slicewright.load(bundle)


def test_a_full_disk_leaves_the_old_bundle_whole(tmp_path):
    bundle = slicewright.compile(skipping_network(), "ort", tmp_path / "out")
    large = make_model([node("MatMul", "x w")], {"x": normal(1, 1024)}, {"w": normal(1024, 1024)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, limits[1]))
    try:
        for target in ("cpu", "ort"):
            with pytest.raises(SlicewrightError, match="is unchanged"):
                slicewright.compile(large, target, bundle)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_matches(slicewright.load(bundle).run(skipping_inputs()), skipping_network(), skipping_inputs())
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_two_compiles_at_once_share_a_cold_cache_under_paths_in_other_scripts(tmp_path):
    folder = tmp_path / ("мои модели 'и' $HOME 模型 " + os.fsdecode(b"caf\xe9"))  # the last is not UTF-8
    folder.mkdir()
    onnx.save(skipping_network(), folder / "сеть 1.onnx")
    environment = os.environ | {"SLICEWRIGHT_CACHE": str(folder / "кэш [1]"), "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "slicewright", "compile", folder / "сеть 1.onnx", "-o"]
    runs = [
        subprocess.Popen([*command, folder / name], env=environment, stderr=subprocess.PIPE, text=True)
        for name in ("выход a", "выход b")
    ]
    for run in runs:
        printed = run.communicate()[1]
        assert run.returncode == 0, printed
        assert_matches(
            slicewright.load(run.args[-1]).run(skipping_inputs()), skipping_network(), skipping_inputs()
        )
    assert json.loads((folder / "выход a" / "manifest.json").read_bytes())["name"] == "сеть 1"


def test_a_cache_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path / "file"))
    with pytest.raises(SlicewrightError, match=r"cache folder .*file.*\$SLICEWRIGHT_CACHE"):
        slicewright.compile(skipping_network(), "cpu", tmp_path / "out")


def test_the_public_names():
    assert {"compile", "load", "Model", "SlicewrightError"} <= set(slicewright.__all__)
    assert all(callable(getattr(slicewright, name)) for name in slicewright.__all__)


def test_sets_of_shapes_store_each_packing_of_a_weight_once(tmp_path):
    nodes = [node("Conv", "x filters", "a", pads=[1] * 4), node("Gather", "table index", "b")]
    weights = {"filters": normal(32, 32, 3, 3) / 17, "table": normal(1000, 500)}
    sets = [{"x": normal(1, 32, side, side), "index": ints(7, 999)} for side in (2, 30, 29)]
    model = make_model(nodes, sets[0], weights, "a b", shapes={"x": [1, 32, "h", "w"]})
    shapes = [{"x": inputs["x"].shape} for inputs in sets]
    bundle = slicewright.compile(model, "cpu", tmp_path / "out", strict=True, input_shapes=shapes)
    (file,) = bundle.glob("*weights*")
    assert file.stat().st_size < 1.5 * weights["table"].nbytes
    for inputs in sets:
        assert_matches(slicewright.load(bundle).run(inputs), model, inputs)
