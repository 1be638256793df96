"""The `slicewright` command. Each subcommand is a function in a file of its own that imports lazily."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from slicewright.pipeline.cli.console import reporting
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import NO_ROOM
from slicewright.targets.installation import naming_what_to_install

# `slicewright NAME` is the function `command` of the module NAME in this package.
COMMANDS: list[str] = [
    "compile",
    "run",
    "benchmark",
    "targets",
    "profile",
    "plan",
    "tune",
    "workload",
    "serve",
    "kernel",
]


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Compile ONNX models for every processor of a machine, slice them, and run them.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in COMMANDS:
        app.command(name)(import_module(f"{__package__}.{name}").command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("slicewright", version("slicewright"))
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Those that come before a subcommand."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Always ends in `SystemExit`. What the user can fix is one short message, with no traceback."""
    try:
        with reporting(), naming_what_to_install():
            build_app()(args=arguments, prog_name="slicewright")
    except SlicewrightError as error:
        _fail(str(error))
    except OSError as error:
        _fail(_explained(error))
    except MemoryError as error:
        _fail(f"Out of memory. Free some, or use smaller input shapes. {error}".strip())


def _explained(error: OSError) -> str:
    if error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    if error.errno in NO_ROOM:
        return (
            f"{error.strerror}. Free some space for the output, in the temporary folder ($TMPDIR) and in the "
            "cache folder ($SLICEWRIGHT_CACHE)."
        )
    return str(error)


def _fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(1)
