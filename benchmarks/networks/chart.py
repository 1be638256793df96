"""The speed-up over the fastest peer as an SVG bar chart."""

import math
from pathlib import Path

import jinja2

from networks.engines import ENGINES
from networks.results import Results
from networks.tables import cores_text
from slicewright.targets.errors import SlicewrightError

_COLOURS = ("#8fb8de", "#1f5fa8", "#e8a33d", "#5b9a68", "#8a6bb1")
_LEFT, _PLOT_WIDTH, _TOP = 170, 440, 74
_BAR, _GAP = 14, 10


def draw_chart(results: Results) -> str:
    """One group of bars a model, and one bar for each number of cores."""
    rated = [comparison for comparison in results.comparisons if comparison.speedup]
    if not rated:
        raise SlicewrightError("There is nothing to chart: no model ran on both Slicewright and a peer.")
    counts = sorted({len(comparison.cores) for comparison in rated})
    colours = {count: _COLOURS[index % len(_COLOURS)] for index, count in enumerate(counts)}
    largest = max(comparison.speedup or 0 for comparison in rated)
    step = 0.5 * math.ceil(largest / 4)
    ticks = [step * index for index in range(math.ceil(max(largest, 1) / step) + 1)]
    scale = _PLOT_WIDTH / ticks[-1]

    groups, y = [], _TOP
    for label in dict.fromkeys(comparison.label for comparison in rated):
        bars = []
        for comparison in sorted((c for c in rated if c.label == label), key=lambda c: len(c.cores)):
            assert comparison.speedup and comparison.fastest_peer
            bars.append(
                {
                    "y": y,
                    "width": round(comparison.speedup * scale, 1),
                    "colour": colours[len(comparison.cores)],
                    "ratio": f"{comparison.speedup:.2f}x",
                    "peer": ENGINES[comparison.fastest_peer].title,
                }
            )
            y += _BAR
        groups.append({"label": label, "middle": y - _BAR * len(bars) / 2, "bars": bars})
        y += _GAP

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    template = environment.from_string(Path(__file__).with_name("chart.svg.j2").read_text("utf-8"))
    return template.render(
        cpu=results.cpu,
        legend=[(cores_text(count), colour) for count, colour in colours.items()],
        ticks=[(f"{tick:g}x", round(_LEFT + tick * scale, 1)) for tick in ticks],
        parity=round(_LEFT + scale, 1),
        groups=groups,
        left=_LEFT,
        top=_TOP,
        bottom=y,
        bar_height=_BAR - 1,
        width=_LEFT + _PLOT_WIDTH + 150,
    )
