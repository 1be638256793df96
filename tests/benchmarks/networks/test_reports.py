from pathlib import Path
from xml.etree import ElementTree

import pytest
from networks.chart import draw_chart
from networks.results import read_results
from networks.tables import all_tables

from slicewright.targets.errors import SlicewrightError

SAMPLE = Path(__file__).with_name("results_v1.json")


def test_tables_rate_us_against_the_fastest_peer_and_the_roofs():
    text = "".join(table.as_markdown() for table in all_tables(read_results([SAMPLE])))
    assert r"| a\|\<b\> | 2 | 4.00 ±5% | 10.0 ±10% | 6.00 ±17% | - | 1.50x (1.25-1.75) |" in text
    assert "| conv_1 | Conv | 1x8x4x4 | direct | 4.000 | 100.0% | - | 100 | 50% | 4.0 | 10% |" in text
    assert "| ncnn | pnnx cannot convert it |" in text
    assert "| 30.0 | 5.0 |" in text


def test_chart_is_to_scale_and_names_stay_text():
    chart = ElementTree.fromstring(draw_chart(read_results([SAMPLE])))
    bar, parity = chart.find("*[@class='bar']"), chart.find("*[@stroke-dasharray]")
    unit = float(parity.get("x1")) - float(bar.get("x"))
    assert float(bar.get("width")) / unit == pytest.approx(1.5, abs=0.01)
    assert "a|<b>" in chart.itertext()


def test_a_later_measurement_replaces_an_earlier_one(tmp_path):
    later = tmp_path / "later.json"
    later.write_text(SAMPLE.read_text().replace('"median_ms": 4', '"median_ms": 12'))
    (comparison,) = read_results([SAMPLE, later]).comparisons
    assert comparison.timings["slicewright"].median_ms == 12


def test_the_speedup_is_the_median_of_the_rounds_that_its_quartiles_describe():
    results = read_results([SAMPLE])
    ours, peer = (results.comparisons[0].timings[engine] for engine in ("slicewright", "openvino"))
    # The machine slowed down between the two turns of the middle round, so the medians' ratio is 4.
    ours.median_ms, ours.round_medians_ms = 1, [1, 1, 1, 2, 2]
    peer.median_ms, peer.round_medians_ms = 4, [2, 2, 4, 4, 4]
    assert "| 2.00x (2.00-2.00) |" in "".join(table.as_markdown() for table in all_tables(results))


@pytest.mark.parametrize(
    ("content", "cause"), [('{"version": 2}', "newer"), ("[1", "not a file"), ("{}", "not a file")]
)
def test_other_files_are_refused(tmp_path, content, cause):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(SlicewrightError, match=cause):
        read_results([tmp_path / "results.json"])
