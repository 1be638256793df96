import pytest
from support.models import make_model, node, normal

import slicewright

NODES = [node("Conv", "x w", "a", name='con"v\n'), node("Relu", "a", "y")]
MODEL = make_model(NODES, {"x": normal(1, 4, 3, 3)}, {"w": normal(4, 4, 1, 1)}, "y")


def test_the_module_is_written_after_each_pass(tmp_path):
    slicewright.compile(MODEL, "cpu,opencl", tmp_path / "out", dump_ir=tmp_path / "ir")
    texts = {path.name.split("-")[-1]: path.read_text() for path in sorted((tmp_path / "ir").iterdir())}
    assert list(texts)[:2] == ["import_graph.txt", "fuse_attention.txt"]
    assert "Conv+Relu" not in texts["import_graph.txt"] and "Conv+Relu" in texts["fuse_epilogues.txt"]
    assert "def unit_0" not in texts["fuse_chains.txt"] and "def unit_0" in texts["cut_units.txt"]
    assert "cpu: pointwise" in texts["lower.txt"] and "opencl: pointwise" in texts["lower.txt"]
    assert "def slice_0" not in texts["profile.txt"] and "def slice_0" in texts["partition.txt"]
    assert "prim_func" in texts["cpu.tir"] and "__kernel" in texts["opencl.cl"]


def test_a_folder_that_cannot_take_the_dump_is_refused(tmp_path):
    with pytest.raises(slicewright.SlicewrightError, match="inside the bundle"):
        slicewright.compile(MODEL, output=tmp_path / "out", dump_ir=tmp_path / "out" / "ir")
    (tmp_path / "file").touch()
    with pytest.raises(slicewright.SlicewrightError, match="Choose another --dump-ir"):
        slicewright.compile(MODEL, output=tmp_path / "out", dump_ir=tmp_path / "file")
    assert not (tmp_path / "out").exists()
