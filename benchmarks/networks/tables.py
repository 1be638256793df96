"""Results as tables, for the terminal and for Markdown."""

import re
from dataclasses import dataclass

from rich import box
from rich.table import Table as RichTable

from networks.engines import ENGINES
from networks.results import Entry, Results
from slicewright.pipeline.benchmark.results import quartiles
from slicewright.pipeline.cli.benchmark_report import LAYER_FIGURES, layer_figures, roofs_text


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the leading ones, set flush left

    def for_terminal(self) -> RichTable:
        table = RichTable(
            title=self.title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(self.title)
        )
        for index, heading in enumerate(self.header):
            table.add_column(
                heading, justify="left" if index < self.text_columns else "right", overflow="fold"
            )
        for row in self.rows:
            table.add_row(*row)
        return table

    def as_markdown(self) -> str:
        rule = ["---" if index < self.text_columns else "---:" for index in range(len(self.header))]
        lines = [self.header, rule, *([_escape(cell) for cell in row] for row in self.rows)]
        return f"{_escape(self.title)}:\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def all_tables(results: Results) -> list[Table]:
    comparisons = results.comparisons
    engines = [name for name in ENGINES if any(name in c.timings or name in c.failures for c in comparisons)]
    tables = [
        *(_layers(comparison) for comparison in comparisons if comparison.layers),
        _speed(comparisons, engines),
        _resources(comparisons, engines),
        _compile_times(comparisons),
        _failures(comparisons),
    ]
    return [table for table in tables if table.rows]


def machine_line(results: Results) -> str:
    versions = ", ".join(f"{ENGINES[engine].title} {version}" for engine, version in results.versions.items())
    return f"Measured on {results.cpu}, with {versions}."


def cores_text(count: int) -> str:
    return "1 core" if count == 1 else f"{count} cores"


def _speed(comparisons: list[Entry], engines: list[str]) -> Table:
    rows = []
    for comparison in comparisons:
        cells = [
            f"{_number(timing.median_ms)} ±{timing.spread / 2:.0%}" if timing else "-"
            for timing in map(comparison.timings.get, engines)
        ]
        ratio = "-"
        if comparison.speedup:
            lower, upper = quartiles(comparison.round_ratios)
            ratio = f"{comparison.speedup:.2f}x ({lower:.2f}-{upper:.2f})"
        rows.append([*_subject(comparison), *cells, ratio])
    header = ["model", "cores", *(ENGINES[engine].title for engine in engines), "fastest peer / ours"]
    return Table(
        "Median ms a run, ± half the interquartile range; the median and quartiles of the rounds' ratios",
        header,
        rows,
    )


def _resources(comparisons: list[Entry], engines: list[str]) -> Table:
    rows = [
        [
            *_subject(comparison),
            *(
                f"{timing.peak_bytes / 2**20:.0f} / {timing.load_seconds:.2f} / {timing.error:.0e}"
                if timing
                else "-"
                for timing in map(comparison.timings.get, engines)
            ),
        ]
        for comparison in comparisons
    ]
    header = ["model", "cores", *(ENGINES[engine].title for engine in engines)]
    return Table(
        "Peak resident MiB while running / seconds to import and load / error over the peak", header, rows
    )


def _compile_times(comparisons: list[Entry]) -> Table:
    rows = [
        [*_subject(comparison), *(f"{seconds:.1f}" for seconds in comparison.compile_seconds)]
        for comparison in comparisons
        if comparison.compile_seconds
    ]
    return Table("Seconds to compile", ["model", "cores", "cold cache", "warm cache"], rows)


def _failures(comparisons: list[Entry]) -> Table:
    rows = [
        [*_subject(comparison), ENGINES[engine].title, cause]
        for comparison in comparisons
        for engine, cause in comparison.failures.items()
    ]
    return Table("Could not run", ["model", "cores", "engine", "cause"], rows, text_columns=4)


def _layers(comparison: Entry) -> Table:
    roofs, layers = comparison.roofs, comparison.layers
    assert roofs
    total = sum(layer.ms for layer in layers)
    rows = []
    for layer in layers:
        what = [layer.name, " ".join(layer.ops), "x".join(map(str, layer.output_shape)), layer.algorithm]
        rows.append(what + layer_figures([layer], total, roofs))
    rows.append(["all", "", "", "", *layer_figures(layers, total, roofs)])
    title = (
        f"Layers of {comparison.label} on {cores_text(len(comparison.cores))}, against {roofs_text(roofs)}"
    )
    return Table(title, ["layer", "operators", "output", "kernel", *LAYER_FIGURES], rows, text_columns=4)


def _subject(comparison: Entry) -> list[str]:
    return [comparison.label, str(len(comparison.cores))]


def _number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _escape(text: str) -> str:
    """Keep a model's own names from being read as Markdown. An underscore inside a word is never markup."""
    return re.sub(r"[\\`*\[\]<>|&~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
