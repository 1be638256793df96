"""Damaged caches are built again, and a full disk costs no earlier result."""

import shutil
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command import slicewright_command
from support.cuda import needs_toolkit
from support.damage import DAMAGES, damage, room_for
from support.gpu import needs_opencl
from support.models import assert_matches, normal, one_node

import slicewright
from slicewright.pipeline.runtime.cuda import compiler
from slicewright.schedules.tuning.records import Record
from slicewright.schedules.tuning.store import Store
from slicewright.targets.cache import read_entry, write_entry

RECORDS = Path(__file__).parents[1] / "schedules/tuning/records_v1.jsonl"
MODEL, INPUTS = one_node("Conv", normal(1, 8, 20, 20), normal(16, 8, 1, 1))


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("kind", DAMAGES)
def test_a_damaged_entry_is_a_miss(tmp_path, kind):
    write_entry(tmp_path / "entry", b"content" * 20)
    assert read_entry(tmp_path / "entry") == b"content" * 20
    assert read_entry(shutil.copy(tmp_path / "entry", tmp_path / "another")) is None
    damage(tmp_path / "entry", kind)
    assert read_entry(tmp_path / "entry") is None


def test_damaged_objects_are_compiled_again(own_cache, tmp_path):
    slicewright.compile(MODEL, "cpu", tmp_path / "out")
    objects = {path: path.read_bytes() for path in sorted(own_cache.glob("kernels/*.o"))}
    assert {path.name.split("_")[0] for path in objects} == {"kernel"}
    for path, kind in zip(objects, cycle(reversed(DAMAGES))):
        damage(path, kind)
    assert_matches(
        slicewright.load(slicewright.compile(MODEL, "cpu", tmp_path / "out")).run(INPUTS), MODEL, INPUTS
    )
    assert all(map(read_entry, objects))


@needs_toolkit
def test_another_cuda_compiler_gets_its_own_entries(own_cache, monkeypatch):
    made = iter([compiler.Compiled(b"old", b"", b""), compiler.Compiled(b"new", b"", b"")])
    monkeypatch.setattr(compiler.Nvcc, "compile", lambda *_: next(made))

    def cubin():
        return compiler.compile_kernels("", ["source"], "sm_80")[0].cubin

    assert b"release" in compiler.find_compiler().version()
    assert cubin() == cubin() == b"old"
    monkeypatch.setattr(compiler.Nvcc, "version", lambda _: b"release 99")
    assert cubin() == b"new"


@needs_opencl
def test_opencl_binaries_are_kept_and_checked_where_the_driver_keeps_none(own_cache, tmp_path, monkeypatch):
    bundle = slicewright.compile(MODEL, "opencl", tmp_path / "out", strict=True)

    def built():
        assert_matches(slicewright.load(bundle).run(INPUTS), MODEL, INPUTS)
        (entry,) = own_cache.glob("opencl/*")
        return entry, entry.stat().st_ino

    monkeypatch.setenv("POCL_KERNEL_CACHE", "0")
    entry, first = built()
    assert built() == (entry, first)
    damage(entry, "flipped")
    assert built() != (entry, first)


@pytest.mark.parametrize("room", [1000, 12_000])
def test_no_room_for_generated_code_is_explained(own_cache, tmp_path, room):
    with room_for(room), pytest.raises(slicewright.SlicewrightError, match=r"ulimit -f|free space|Free some"):
        slicewright.compile(MODEL, "cpu", tmp_path / "out")


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    slicewright.compile("model.onnx", "ort", "out")
    np.savez("in.npz", **INPUTS)
    for *command, name in [
        ("run", "out", "--inputs", "in.npz", "-o", "y.npz"),
        ("plan", "out", "--html", "r.html"),
    ]:
        (tmp_path / name).write_text("earlier")
        with room_for(1000):
            result = slicewright_command(*command, name)
        assert result.code == 1 and f"{name}: File too large" in result.stderr
        assert (tmp_path / name).read_text() == "earlier"


def test_no_room_for_tuning_records_names_the_cache(own_cache):
    store = Store()
    with room_for(10), pytest.raises(slicewright.SlicewrightError, match=r"cache folder .*tuning"):
        store.add([Record.model_validate_json(RECORDS.read_text().splitlines()[0])])
