"""Records as they are kept, shared, damaged and carried about."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from support.tuning import problem

from slicewright import SlicewrightError
from slicewright.schedules.cpu.choose import default_config
from slicewright.schedules.cpu.problem_key import problem_key
from slicewright.schedules.tuning import records, store
from slicewright.schedules.tuning.records import Record
from slicewright.schedules.tuning.store import Store

POSED, OTHER = problem(), problem(filters=48)
CONFIG = replace(default_config(POSED), unroll=4)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tuning"


def keep(config=CONFIG, posed=POSED, kind="winner", into=None):
    into = into or Store()
    into.add([into.record(posed, config, kind=kind, ratio=0.9)])
    return into


def test_only_a_winner_is_used_and_only_for_its_workload_and_processor():
    keep(kind="trial")
    assert Store().tuned(problem_key(POSED)) is None
    keep()
    assert Store().tuned(problem_key(POSED)) == vars(CONFIG)
    for unlike in (OTHER, problem(threads=2), replace(POSED, spec=replace(POSED.spec, l2=1 << 20))):
        assert Store().tuned(problem_key(unlike)) is None
    assert Store(winograd=False).tuned(problem_key(POSED)) is None
    keep(None)
    assert Store().tuned(problem_key(POSED)) is None


def test_writers_at_once_lose_nothing():
    def write(unroll):
        own = Store()
        for rows in range(1, 21):
            keep(replace(CONFIG, unroll=unroll, rows=rows), kind="trial", into=own)
            own.tidy([POSED])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, (1, 2, 4)))
    assert len({record.kernel_config() for record in Store().trials(POSED)}) == 60


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: line[:-30],
        lambda line: line.replace(b'"unroll": 4', b'"unroll": 0') + b"\n",
        lambda line: b"\xff\x00\x80\n",
        lambda line: b"[" * 100_000 + b"\n",
        lambda line: b'["format"]\n',
    ],
)
def test_a_damaged_record_is_skipped_with_a_warning(folder, spoil):
    keep()
    (path,) = folder.glob("*.jsonl")
    path.write_bytes(spoil(path.read_bytes().strip()))
    reader = Store()
    assert reader.tuned(problem_key(POSED)) is None
    with pytest.warns(UserWarning, match=r"Skipped 1 tuning record .*damaged"):
        reader.warn()

    keep().tidy([POSED])  # the next record does not join a torn line
    reader = Store()
    assert reader.tuned(problem_key(POSED)) == vars(CONFIG)
    with warnings.catch_warnings(action="error"):
        reader.warn()


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"schedule": records.SCHEDULE_VERSION + 1}, "stale"),
        ({"config": {**vars(CONFIG), "gone": 1}}, "stale"),
        ({"config": {**vars(CONFIG), "rows": "4"}}, "stale"),
        ({"version": records.VERSION + 1}, "newer format"),
    ],
)
def test_a_record_of_another_version_is_skipped_with_a_warning(change, fault):
    writer = Store()
    writer.add([writer.record(POSED, CONFIG, kind="winner", ratio=0.9).model_copy(update=change)])
    reader = Store()
    assert reader.tuned(problem_key(POSED)) is None
    with pytest.warns(UserWarning, match=fault):
        reader.warn()


def test_a_projects_file_goes_before_the_cache_and_keeps_other_models(tmp_path, monkeypatch):
    file = tmp_path / "project" / "tuning.jsonl"
    assert keep(posed=OTHER, into=Store(file, create=True)).export([OTHER]) == 1
    for config in (replace(CONFIG, unroll=1), CONFIG):
        assert keep(config, into=Store(file, create=True)).export([POSED]) == 1
    assert len(file.read_bytes().splitlines()) == 2

    keep(replace(CONFIG, unroll=1))
    assert Store(file).tuned(problem_key(POSED)) == vars(CONFIG)
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path / "elsewhere"))
    file.write_bytes(
        b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n\r\n")
    )  # as an editor saves it
    assert Store(file).tuned(problem_key(POSED)) == Store(file).tuned(problem_key(OTHER)) == vars(CONFIG)

    unrelated = Store(file)
    assert unrelated.tuned(problem_key(problem(threads=4))) is None
    with pytest.warns(UserWarning, match="No record .* made for: avx2 x1"):
        unrelated.warn(expect_use=True)


def test_a_file_of_something_else_is_refused_and_left_alone(tmp_path, monkeypatch):
    file = tmp_path / "notes.json"
    with pytest.raises(SlicewrightError, match="Cannot read the records"):
        Store(file)
    file.write_text('{"precious": 1}')
    with pytest.raises(SlicewrightError, match="holds no tuning records"):
        Store(file, create=True)
    assert json.loads(file.read_text()) == {"precious": 1}
    monkeypatch.setattr(store, "MAX_PROJECT_BYTES", 4)
    with pytest.raises(SlicewrightError, match="over the limit"):
        Store(file)


def test_version_1_opens(monkeypatch):
    """Its kernels may have gone since, so their fields are taken as they are."""
    monkeypatch.setattr(records, "SCHEDULE_VERSION", 1)
    monkeypatch.setattr(Record, "kernel_config", lambda self: None)
    lines = Path(__file__).with_name("records_v1.jsonl").read_bytes().splitlines()
    tuned, default = map(Record.parse, lines)
    assert (tuned.kind, tuned.layer, tuned.config["q"], default.config) == ("winner", "conv1", 48, None)
