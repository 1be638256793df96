"""The command line of the engine's benchmarks. All use the first two cores, and every figure is measured."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import typer
from rich.table import Table

from scheduling import batched, deadlines, mixed, overhead, served, slowed, soak
from scheduling.models import CORES, EACH_CORE, bundle
from slicewright.pipeline.cli.console import output

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback(help=__doc__)
def _on_two_cores() -> None:
    if len(CORES) < 2:
        raise typer.BadParameter("these benchmarks need two cores")
    os.sched_setaffinity(0, CORES)


@app.command("prepare")
def _prepare() -> None:
    """Compile the networks again. The other commands compile only those that are missing."""
    for name in (*mixed.MODELS, deadlines.BACKGROUND):
        bundle(name, EACH_CORE, again=True)
    for name in ("resnet18", "mobilenetv2"):
        bundle(name, ["cpu"], again=True)


@app.command("mixed")
def _mixed(seconds: float = 3.0, rounds: int = 2, only_engine: bool = False) -> None:
    """Changing deadlines, bursts, overload and a slowed core, against the best fixed priorities."""
    _print(mixed.measure(seconds, rounds, only_engine))


@app.command("served")
def _served(model: str = "mobilenetv2", blocks: int = 60) -> None:
    """What `slicewright serve` adds to a request."""
    _print(served.measure(model, blocks))


@app.command("batched")
def _batched(
    encoder: Path, tokens: str = "8,16,64,8:24", clients: int = 32, seconds: float = 1.5, rounds: int = 3
) -> None:
    """What batching gains on the bundle of a BERT-like encoder with open sizes, such as MiniLM."""
    bounds = [[int(number) for number in each.split(":")] for each in tokens.split(",")]
    _print(
        batched.measure(encoder, [range(each[0], each[-1] + 1) for each in bounds], clients, seconds, rounds)
    )


@app.command("deadlines")
def _deadlines(seconds: float = 5.0, rounds: int = 3, peers: Literal["all", "best", "none"] = "all") -> None:
    """Deadlines met and background work done, against threads of ONNX Runtime and of our own kernels."""
    _print(deadlines.measure(seconds, rounds, peers))


@app.command("overhead")
def _overhead(requests: int = 150) -> None:
    """A lone request through the engine, against load().run()."""
    _print(overhead.lone_request(requests))


@app.command("decisions")
def _decisions(pending: int = 100, count: int = 400) -> None:
    """The time of one decision."""
    _print(overhead.decisions(pending, count))


@app.command("slowed")
def _slowed(trials: int = 5) -> None:
    """How soon work leaves a slowed core."""
    _print(slowed.measure(trials))


@app.command("soak")
def _soak(requests: int = 100_000) -> None:
    """Mixed requests with cancellations and injected faults."""
    with tempfile.TemporaryDirectory() as folder:
        result = soak.soak(requests, Path(folder))
    accepted = result.outcomes.total() - result.outcomes["QueueFull"]
    rows = [[outcome, str(count)] for outcome, count in result.outcomes.most_common()]
    rows.append(["callbacks, of accepted requests", f"{result.callbacks} of {accepted}"])
    rows.append(["faults injected, runs stopped", f"{result.faults}, {result.interrupted}"])
    rows.append(["resident MiB after each tenth", " ".join(f"{size:.1f}" for size in result.resident_mib)])
    rows.append(["Python's blocks after each tenth", " ".join(map(str, result.objects))])
    _print([["outcome", "requests"], *rows])
    if result.outcomes["wrong"] or result.callbacks != accepted:
        raise typer.Exit(1)


def _print(rows: Iterable[list[str]]) -> None:
    headings, *body = rows
    table = Table(*headings, box=None)
    for row in body:
        table.add_row(*row)
    output().print(table)
