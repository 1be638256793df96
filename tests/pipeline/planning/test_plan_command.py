"""`slicewright plan` on a profile alone, and the report."""

import json
from html.parser import HTMLParser
from pathlib import Path

import pytest
from support.command import slicewright_command

from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.report.charts import bytes_at_cuts

SAMPLES = Path(__file__).parent / "version_1"
PROFILE = SAMPLES / "profile.json"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def edited(tmp_path, old, new):
    path = tmp_path / "profile.json"
    path.write_text(PROFILE.read_text().replace(old, new), encoding="utf-8")
    return path


def test_version_1_files_open_and_mean_the_same():
    stored = Plan.read(SAMPLES / "plan.json")
    fresh = Plan.model_validate_json(slicewright_command("plan", PROFILE, "--json").stdout)
    for plan in (stored, fresh):
        assert [part.processor for part in plan.slices] == ["cpu", "gpu", "cpu"]
        assert (plan.seconds, plan.joules) == pytest.approx((0.007, 0.058))


def test_a_version_2_profile_adds_the_cost_of_arriving():
    profile = SAMPLES.with_name("version_2") / "profile.json"
    plan = Plan.model_validate_json(slicewright_command("plan", profile, "--json").stdout)
    assert plan.seconds == pytest.approx(0.007 + 0.0002 + 2000 * 5e-8)


def test_an_old_profile_is_written_again_in_the_current_version():
    old = Profile.read(PROFILE)
    again = Profile.model_validate_json(old.to_json())
    assert (again.version, again.model, again.processors) == (3, old.model, old.processors)


def test_the_table_shows_the_plan_its_rivals_and_its_notes():
    text = slicewright_command("plan", PROFILE, "--objective", "Energy", "--any-frequency").stdout
    for expected in ("least energy", "600 MHz", "cpu alone", "greedy", "--set-clocks", "opencl is left out"):
        assert expected in text


def test_a_profile_saved_on_windows(tmp_path):
    path = tmp_path / "board é.json"
    path.write_text(PROFILE.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Profile.read(path) == Profile.read(PROFILE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99, "new": 0', "Upgrade Slicewright"),
        ('"idle_watts"', '"idle_wats"', "idle_wats"),
        ("0.003, 0.002, null", "0.003, 0.002", "gpu has 2 seconds for 3 units"),
        ("0.003, 0.002, null", "-1, 0.002, null", "processors.1.levels.0.seconds.0"),
        ("0.003, 0.002, null", "NaN, 0.002, null", "processors.1.levels.0.seconds.0"),
        ('"inputs": ["a"]', '"inputs": ["y"]', "'body' reads 'y', which no earlier unit makes"),
        ('"b": 2000, ', "", "tensor_bytes lacks 'b'"),
        ('"current": 1', '"current": 2', "`current` of cpu"),
        ("\n}", "", "is not a profile"),
    ],
)
def test_bad_profiles(tmp_path, old, new, message):
    result = slicewright_command("plan", edited(tmp_path, old, new))
    assert result.code == 1 and message in result.stderr


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    name = '<script>alert(1)</script><img src="x" onerror="y">{{ 7 * 7 }}'
    text = PROFILE.read_text()
    for old in ("tiny", "stem", "gpu", "an imaginary board", "Conv+Relu"):
        text = text.replace(f'"{old}"', json.dumps(name))
    (tmp_path / "profile.json").write_text(text)
    arguments = ("--deadline-ms", 10, "--html", tmp_path / "r.html")
    assert name in slicewright_command("plan", tmp_path / "profile.json", *arguments).stdout
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href", "onerror"}
    assert "polyline" in page.tags
    for expected in (name, "cpu alone (late)", "greedy by unit", "20.0 ms on cpu", "3.91 KiB before head"):
        assert expected in page.text


def test_bytes_at_cuts_count_skip_connections():
    assert bytes_at_cuts(Profile.read(PROFILE).model) == [1000, 2000, 4000, 100]


def test_the_report_does_not_replace_the_profile(tmp_path):
    path = edited(tmp_path, "", "")
    assert slicewright_command("plan", path, "--html", path).code == 1
    assert Profile.read(path) == Profile.read(PROFILE)
