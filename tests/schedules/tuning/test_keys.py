"""Records that were stored by a release apply to the same layers today."""

import json
import shutil
from dataclasses import fields, make_dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.tunable_layers import tunable_layers
from support.tuning import problem

from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.tuning.tunable import TunableModel
from slicewright.schedules.cpu.problem_key import problem_key
from slicewright.schedules.tuning.keys_v1 import version_1_key
from slicewright.schedules.tuning.records import VERSION, Record
from slicewright.schedules.tuning.store import Store
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec

HERE = Path(__file__).parent
MACHINES = {"avx512": 32 << 20, "avx2": 32 << 20, "sse4": 64 << 10, "neon": 2 << 20}  # the last cache


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path))


def problems(isa):
    """The records for NEON were made with --no-winograd."""
    graph = load_graph(tunable_layers(), {})
    spec = CpuSpec(INSTRUCTION_SETS[isa], threads=2, l1=32 << 10, l2=512 << 10, l3=MACHINES[isa])
    return list(TunableModel(graph, [SimpleNamespace(cpu=spec)], isa != "neon").units_of)


@pytest.mark.parametrize(("version", "isa"), [*((1, isa) for isa in MACHINES), (2, "avx512")])
def test_stored_winners_apply_to_every_kind_of_layer(version, isa):
    file = HERE / f"layers_v{version}.jsonl"
    stored = [json.loads(line) for line in file.read_text().splitlines()]
    stored = {line["workload"]: line["config"] for line in stored if line["processor"].startswith(isa)}
    store, used = Store(file, winograd=isa != "neon"), set()
    for posed in problems(isa):
        name = store.winner(posed).workload
        assert store.tuned(problem_key(posed)).items() >= stored[name].items()
        used.add(name)
    assert used == stored.keys()


def test_old_records_in_the_cache_apply_until_there_are_newer(tmp_path):
    (tmp_path / "tuning").mkdir()
    for line in (HERE / "layers_v1.jsonl").read_bytes().splitlines():
        record = Record.parse(line)
        trial = record.model_copy(update={"kind": "trial"}).line()
        (tmp_path / "tuning" / f"{record.workload}.jsonl").write_bytes(trial + b"\n" + line)
    store, posed = Store(), problems("avx2")[0]
    assert store.tuned(problem_key(posed)) and len(store.trials(posed)) == 1
    store.add([store.record(posed, None, kind="winner", ratio=1.0, time=store.winner(posed).time + 1)])
    assert Store().tuned(problem_key(posed)) is None


def test_exporting_brings_a_models_records_up_to_date_and_keeps_the_others(tmp_path):
    file, posed = Path(shutil.copy(HERE / "layers_v1.jsonl", tmp_path)), problems("avx2")
    before = [Store(file).tuned(problem_key(each)) for each in posed], len(file.read_bytes().splitlines())
    exported = Store(file, create=True).export(posed)
    records = [Record.parse(line) for line in file.read_bytes().splitlines()]
    assert ([Store(file).tuned(problem_key(each)) for each in posed], len(records)) == before
    assert sum(record.version == VERSION for record in records) == exported > 0


def test_a_new_field_changes_no_key():
    def grown(value, **changes):
        kind = make_dataclass("Grown", [("added", int, 1)], bases=(type(value),), frozen=True)
        return kind(**{field.name: getattr(value, field.name) for field in fields(value)} | changes)

    posed = problem()
    conv = grown(posed.conv, source=grown(posed.conv.source), window=grown(posed.conv.window))
    spec = grown(posed.spec, isa=grown(posed.spec.isa, name="renamed"))
    assert problem_key(grown(posed, conv=conv, spec=spec)) == problem_key(posed)


def test_a_key_with_a_new_entry_takes_no_old_record():
    assert version_1_key(json.dumps(json.loads(problem_key(problem())) | {"filters": "int8"})) is None


def test_a_config_may_lack_fields_that_have_defaults():
    record = Store().record(problem(), None, kind="winner", ratio=0.9)
    config = record.model_copy(update={"config": {"rows": 4, "q": 16}}).kernel_config()
    assert (config.rows, config.q, config.unroll) == (4, 16, 1)
