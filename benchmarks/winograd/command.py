"""Checks the Winograd generator on this machine's CPU. docs/performance.md explains each table."""

import typer

from slicewright.pipeline.cli.console import output

app = typer.Typer(help=__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.command("f")
def _f(target: str = "cpu", training: bool = False, rounds: int = 11, build: bool = True) -> None:
    """f's pick against the fastest candidate. --rounds 0 only builds them, and --no-build only times them."""
    from winograd import choice

    if build:
        choice.prepare(target, training)
    if rounds:
        output().print(choice.measure(target, training, rounds))


@app.command("g")
def _g() -> None:
    """Spills in the product loops of the winners, and of candidates that are over capacity."""
    from winograd import spills

    output().print(spills.measure())


@app.command("error")
def _error() -> None:
    """The error of each t in each pass."""
    from winograd import errors

    output().print(errors.measure())


@app.command("training")
def _training(batch: int = 16, rounds: int = 15) -> None:
    """All three passes on ResNet-18's 3x3 layers of stride 1, against PyTorch."""
    from winograd import training

    output().print(training.measure(batch, rounds))
