"""Runs the command line in this process."""

import contextlib
import io
from dataclasses import dataclass

from slicewright.pipeline.cli.app import main


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str


def slicewright_command(*arguments):
    stdout, stderr, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code or 0
    return Result(code, stdout.getvalue(), stderr.getvalue())
