"""Fits the machine model's rates to this CPU, and judges f's picks on layers that the fit has not seen.

`all` does everything. The other commands are its steps, of which only `time` needs a quiet machine.
"""

from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import numpy as np
import typer
from rich.table import Table

from rates import timing
from slicewright.pipeline.cli.console import output
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor
from slicewright.targets.rates import Rates
from slicewright.targets.resolve import resolve_targets

app = typer.Typer(help=__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.command("all")
def everything(folder: Path, target: str = "cpu", rounds: int = 30) -> None:
    """Write FOLDER/rates.toml, a platform file, and show whether it picks better than the default rates."""
    fitted, held_out, platform = folder / "fitted", folder / "held_out", folder / "rates.toml"
    build(fitted, target)
    time(fitted, rounds)
    fit(fitted, platform, target)
    build(held_out, target, platform)
    time(held_out, rounds)
    judge(held_out)


@app.command()
def build(
    folder: Path,
    target: str = "cpu",
    held_out: Annotated[
        Path | None, typer.Option(help="The platform file whose rates are to be judged.")
    ] = None,
) -> None:
    """Build the kernels to fit on or, with --held-out, to judge on."""
    from rates import kernels

    processor = _local_cpu(target, held_out)
    assert processor.cpu
    folder.mkdir(parents=True, exist_ok=True)
    if held_out:
        timing.save(folder, kernels.held_out_trials(processor, [Rates(), processor.cpu.rates], folder))
    else:
        timing.save(folder, kernels.fitted_trials(processor, folder))


@app.command()
def time(folder: Path, rounds: Annotated[int, typer.Option(min=1)] = 30) -> None:
    """Time the kernels that `build` left in FOLDER."""
    timing.time_trials(folder, rounds)


@app.command()
def fit(folder: Path, platform: Path, target: str = "cpu") -> None:
    """Fit rates to the times in FOLDER, and write them as the platform file PLATFORM."""
    from rates import fit as fitting

    trials = _timed(folder)
    rates = fitting.fit(trials, Rates())
    lines = [
        f'[processors."{_local_cpu(target).name}".rates]',
        *(f"{k} = {v}" for k, v in asdict(rates).items()),
    ]
    platform.write_text("\n".join(lines) + "\n", encoding="utf-8")
    table = Table("rates", "kernels", "rms error within layers", "between layers", box=None)
    for name, one in (("default", Rates()), ("fitted", rates)):
        errors = fitting.errors(trials, one)
        table.add_row(name, str(len(errors[0])), *(f"{np.sqrt(np.mean(error**2)):.1%}" for error in errors))
    output().print(table)


@app.command()
def judge(folder: Path) -> None:
    """Geometric means of the time of f's pick, over the fastest kernel's and over the default pick's."""
    groups: dict[tuple[int, str], list[tuple[float, ...]]] = {}
    for trial in _timed(folder):
        (default, fitted), best = (trial.seconds[pick] for pick in trial.picks), min(trial.seconds)
        for group in (trial.group, "all"):
            groups.setdefault((len(trial.cores), group), []).append(
                (default / best, fitted / best, fitted / default)
            )
    table = Table(
        "cores", "layers", "number", "default / best", "fitted / best", "fitted / default", box=None
    )
    for (cores, group), ratios in sorted(groups.items()):
        means = (f"{geometric_mean(column):.3f}" for column in zip(*ratios, strict=True))
        table.add_row(str(cores), group, str(len(ratios)), *means)
    output().print(table)


def _local_cpu(target: str, platform: Path | None = None) -> Processor:
    try:
        processor, *others = resolve_targets(target, platform)
    except SlicewrightError as error:
        raise typer.BadParameter(str(error)) from None
    if others or not (processor.cpu and processor.present):
        raise typer.BadParameter(f"Rates are fitted for one CPU target of this machine, not for {target!r}.")
    return processor


def _timed(folder: Path) -> list[timing.Trial]:
    trials = timing.load(folder)
    if not all(trial.seconds for trial in trials):
        raise typer.BadParameter(f"The kernels in {folder} have no times yet. Run `time` first.")
    return trials
