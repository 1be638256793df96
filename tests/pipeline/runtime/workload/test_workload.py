"""`slicewright workload`, mostly simulated, against figures worked out by hand."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from support.bundles import TWO_CORES
from support.command import slicewright_command
from support.models import make_model, node, normal
from support.scheduling import even

import slicewright

SAMPLE = Path(__file__).with_name("workload_v1.toml").read_text()


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "мои files"
    folder.mkdir()
    even(10, mhz=2000).write(folder / "model.json")
    return folder


def simulate(folder, content, *options, name="load.toml"):
    if isinstance(content, dict):
        content, name = json.dumps(content), "load.json"
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return slicewright_command("workload", folder / name, "--simulate", *options)


def figures(folder, content, **options):
    result = simulate(folder, content, "--json", **options)
    assert result.code == 0, result.stderr
    return json.loads(result.stdout)


def streams(*entries, **settings):
    named = [{"name": f"s{number}", "profile": "model.json"} | entry for number, entry in enumerate(entries)]
    return {"targets": "cpu@0", "streams": named} | settings


def test_the_version_1_sample(folder):
    report = figures(folder, SAMPLE)
    camera, follow, heavy = report["streams"].values()
    assert report["figures"] == "simulated"
    # At half the clock the last five need 20 ms, and a dropped request is a miss.
    assert (camera["requests"], camera["dropped"], camera["deadlines_met"]) == (20, 5, 0.75)
    assert (camera["p99_ms"], camera["per_second"]) == approx((10, 15))
    assert (follow["completed"], follow["deadlines_met"]) == (5, None)
    assert (heavy["requests"], heavy["per_second"]) == (100, 99)
    assert [each["use"] for each in report["processors"].values()] == approx([0.2, 0.995])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("load.toml", b"\xef\xbb\xbf" + SAMPLE.replace("\n", "\r\n").encode()),
        ("load.toml", SAMPLE.replace("cpu@0,cpu@1", "CPU@0, Cpu@1").replace('"cpu@0"', '"CPU@0"')),
        (
            "load.toml",
            SAMPLE.replace('"cpu@0,cpu@1"', '["cpu@0", " cpu@1"]').replace('["camera"]', '"camera"'),
        ),
        ("load.toml", SAMPLE.replace("back-to-back", "Back to back").replace('"fixed"', '"FIXED"')),
        ("load.toml", SAMPLE.replace("period_ms = 50", "Rate-Hz = 20")),
        ("LOAD.JSON", "\ufeff" + json.dumps(tomllib.loads(SAMPLE), indent=1).replace("\n", "\r\n")),
    ],
    ids=["windows", "targets", "lists", "words", "keys", "json"],
)
def test_files_as_people_save_them(folder, name, content):
    assert figures(folder, content, name=name) == figures(folder, SAMPLE)


def test_arrivals_do_not_wait_for_an_overloaded_processor(folder):
    report = figures(
        folder,
        streams({"period_ms": 5, "count": 100, "deadline_ms": 57, "run_late": True, "policy": "latency"}),
    )
    (stream,) = report["streams"].values()
    # Request n arrives at 5n and ends at 10(n + 1).
    assert [stream[key] for key in ("p50_ms", "p95_ms", "p99_ms")] == approx([255, 480, 500])
    assert (stream["deadlines_met"], report["seconds"]) == approx((0.1, 1))


def test_poisson_arrivals_give_the_queueing_formula(folder):
    workload = streams(
        {"arrival": "poisson", "rate_hz": 50, "deadline_ms": 10.001, "run_late": True, "policy": "latency"}
    )
    (stream,) = figures(folder, workload | {"duration_s": 100})["streams"].values()
    assert stream["requests"] == approx(5000, rel=0.05)
    assert stream["deadlines_met"] == approx(0.5, abs=0.03)  # the chance of finding the processor idle


def test_refused_requests_are_misses(folder):
    workload = streams({"period_ms": 1, "count": 8, "deadline_ms": 1000}, max_pending=2)
    (stream,) = figures(folder, workload)["streams"].values()
    assert (stream["refused"], stream["deadlines_met"]) == (6, 0.25)


def test_a_request_waits_for_all_before_it_and_is_skipped_with_them(folder):
    workload = streams(
        {"period_ms": 100, "count": 3},
        {"period_ms": 100, "count": 3, "start_ms": 30},
        {"after": ["s0", "s1"]},
        {"period_ms": 100, "count": 3, "deadline_ms": 1},
        {"after": "s0, s3", "deadline_ms": 100},
        {"after": "s4"},
    )
    report = figures(folder, workload)
    assert report["seconds"] == approx(0.25)
    assert [stream["completed"] for stream in report["streams"].values()] == [3, 3, 3, 0, 0, 0]
    assert (report["streams"]["s4"]["deadlines_met"], report["streams"]["s5"]["skipped"]) == (0, 3)


def test_a_back_to_back_stream_that_always_fails_still_ends(folder):
    report = figures(folder, streams({"arrival": "back-to-back", "deadline_ms": 1}, duration_s=0.1))
    assert report["streams"]["s0"]["dropped"] == 100


def test_the_table_and_the_trace(folder):
    name = '[bold]"</script>'
    workload = streams(
        {"name": name, "count": 1, "period_ms": 1, "start_ms": 4},
        {"count": 1, "period_ms": 1, "policy": "background"},
    )
    result = simulate(folder, workload, "--trace", folder / "new" / "trace.json")
    assert name in result.stdout and "simulated" in result.stdout
    events = json.loads((folder / "new" / "trace.json").read_text())["traceEvents"]
    slices = [(event["name"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"]
    assert slices == [("s1", 0, 4100), (name, 4100, 10000), ("s1", 14100, 5900)]
    assert [event["ts"] for event in events if event["ph"] in "be"] == [0, 20000, 4000, 14100]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            SAMPLE.replace("deadline_ms", "deadline"),
            "streams, number 1: unknown key 'deadline'. Did you mean",
        ),
        (SAMPLE.replace("version = 1", "version = 2"), "Upgrade Slicewright"),
        (SAMPLE.replace("version = 1", "Version = 2"), "Upgrade Slicewright"),
        (streams({"period_ms": 1, "count": 1_500_000}, {"after": "s0"}), "over 2,000,000 requests"),
        (SAMPLE.replace('"camera"\n', "“camera”\n"), "straight quotes"),
        (SAMPLE.encode("utf-16"), "Save it as UTF-8"),
        (SAMPLE.replace("12.5", '"12,5"'), "'12,5'"),
        (SAMPLE.replace("12.5", "nan"), "deadline_ms"),
        (SAMPLE.replace("= 50", "= true"), "cannot be true or false"),
        (SAMPLE.replace("= 50", "= 1e-6"), "over 2,000,000 requests"),
        (SAMPLE.replace('"fixed"', '"fast"'), "stream 'follow': Unknown policy 'fast'"),
        (SAMPLE.replace("cpu@0,cpu@1", "cpu@0,gpu"), "no times for gpu"),
        (SAMPLE.replace("model.json", "other.json"), "Cannot read the profile"),
        (SAMPLE + "#" * (1 << 20), "limit of 1 MiB"),
        ("", "streams"),
        (streams({"after": "s1"}, {"after": "s0"}), "wait for one another"),
        (streams({"after": "nobody"}), "comes after 'nobody'"),
        (streams({"period_ms": 5, "then": [{"requests": 2}]}), "then, number 1: it needs a `bundle`"),
        (streams({"period_ms": 5, "sizes": {"n": "1-8"}}), "'1-8' is not a range"),
        (streams({"period_ms": 5, "sizes": {"n": "1:8"}}), "'n' must be both in `shapes` and in `sizes`"),
        (streams({}), "say when its requests arrive"),
        (streams({"period_ms": 5, "rate_hz": 5}), "exactly one of"),
        (streams({"period_ms": 5}, {"name": "s0", "period_ms": 5}), "2 streams are called 's0'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_mistakes_are_named(folder, content, message):
    result = simulate(folder, content)
    assert result.code == 1
    assert message in result.stderr


def test_a_chain_has_one_deadline(folder):
    then = [{"profile": "model.json", "function_ms": 3, "requests": 4}]
    entry = {"period_ms": 100, "count": 5, "then": then}
    for deadline, met in ((34, 1), (32, 0)):
        (report,) = figures(folder, streams(entry | {"deadline_ms": deadline}, targets="cpu@0,cpu@1"))[
            "streams"
        ].values()
        assert (report["deadlines_met"], report["p99_ms"]) == (met, approx(10 + 3 + 2 * 10) if met else None)


def test_a_chains_first_stage_leaves_time_for_the_later_ones(folder):
    """By itself it would have more slack than the two rivals, and go last."""
    chain = {"period_ms": 100, "deadline_ms": 45, "then": [{"profile": "model.json"}]}
    rivals = [{"period_ms": 100, "deadline_ms": 44}] * 2
    report = figures(folder, streams(chain, *rivals, duration_s=1))["streams"]
    assert [each["deadlines_met"] for each in report.values()] == [1, 1, 1]
    assert [each["p50_ms"] for each in report.values()] == approx([40, 20, 30])


def test_a_chain_that_cannot_finish_is_dropped_before_it_starts(folder):
    chain = {
        "period_ms": 50,
        "deadline_ms": 25,
        "then": [{"profile": "model.json", "function_ms": 10, "requests": 3}],
    }
    report = figures(folder, streams(chain, duration_s=10))
    assert report["streams"]["s0"]["dropped"] == 200
    assert (
        0 < report["processors"]["cpu@0"]["use"] < 0.05
    )  # not 20%; a few run, in case the times have changed


def test_chains_and_sizes_are_played_and_simulated(folder):
    model = make_model([node("Neg", "x")], {"x": normal(2, 3)}, shapes={"x": ["n", 3]})
    slicewright.compile(model, output=folder / "neg", input_shapes={"x": [(1, 1 << 20), 3]})
    sized = {"bundle": "neg", "shapes": {"x": ["n", 3]}, "sizes": {"n": "2:4:2"}}
    entry = sized | {"period_ms": 1, "count": 10, "deadline_ms": 3e5, "then": [sized | {"requests": 3}]}
    assert figures(folder, {"streams": [entry]})["streams"]["neg"]["deadlines_met"] == 1
    played = slicewright_command("workload", folder / "load.json", "--json", "--trace", folder / "trace.json")
    assert json.loads(played.stdout)["streams"]["neg"]["deadlines_met"] == 1
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" and event["args"]["end"] == 1 for event in events) == 10 * (1 + 3)

    lone = [
        sized | {"name": str(n), "period_ms": 1e3, "start_ms": n / 1e3, "sizes": {"n": n}}
        for n in (1, 500_000)
    ]
    small, large = (each["p50_ms"] for each in figures(folder, {"streams": lone})["streams"].values())
    assert large > 10 * small

    result = simulate(folder, {"streams": [entry | {"sizes": {"n": [1 << 21]}}]})
    assert "Its `shapes` do not suit the stream 'neg'" in result.stderr


def test_a_real_bundle_is_played_and_simulated(folder):
    model = make_model([node("Gather", "table i")], {"i": np.zeros(4, np.int64)}, {"table": normal(6, 3)})
    slicewright.compile(model, output=folder / "lookup")
    np.savez(folder / "bad.npz", i=np.full(4, 99))
    entries = [
        {"bundle": "lookup", "period_ms": 1, "count": 20, "deadline_ms": 3e5},
        {"name": "next", "bundle": "lookup", "after": "lookup"},
        {"name": "loop", "bundle": "lookup", "arrival": "back-to-back", "count": 7, "policy": "background"},
    ]
    workload = {"targets": TWO_CORES, "streams": entries}
    simulated = figures(folder, workload)
    played = slicewright_command("workload", folder / "load.json", "--json", "--trace", folder / "trace.json")
    measured = json.loads(played.stdout)
    assert measured["figures"] == "measured"
    for report in (simulated, measured):
        assert [stream["completed"] for stream in report["streams"].values()] == [20, 20, 7]
        assert report["streams"]["lookup"]["deadlines_met"] == 1
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["ph"] == "X"} == {"lookup", "next", "loop"}

    entries[0]["inputs"] = "bad.npz"
    (folder / "load.json").write_text(json.dumps(workload))
    result = slicewright_command("workload", folder / "load.json")
    assert result.code == 1
    assert "20 requests of 'lookup' failed" in result.stderr
