"""Runs the tests in a child process, which is started again after a crash. Results are kept as they come."""

import json
import logging
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from node_tests.cases import judge, load_cases
from node_tests.table import FAULTS, markdown, meets_requirement

app = typer.Typer(add_completion=False)


@app.command()
def main(
    results: Annotated[Path, typer.Option(help="Tests already in this file are not run again.")] = Path(
        "build/node_tests.jsonl"
    ),
    only: Annotated[str, typer.Option(help="A regular expression for test names.")] = "",
    targets: Annotated[str, typer.Option(help="As for `slicewright compile`.")] = "cpu",
    child: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run ONNX's node tests through slicewright.backend. Fails on a wrong result, a crash, or under 98%."""
    results.parent.mkdir(parents=True, exist_ok=True)
    results.touch()
    if child:
        return _run_missing(results, only, targets)
    command = [sys.executable, *sys.argv, "--child"]
    while code := subprocess.run(command, check=False).returncode:
        last = [*_read(results).values()][-1:]
        if not last or last[0]["outcome"] != "started":
            raise typer.Exit(code)
        _append(results, last[0] | {"outcome": "crash", "detail": f"exit status {code}"})
    found = [result for name, result in _read(results).items() if re.search(only, name)]
    print(markdown(found))
    for result in found:
        if result["outcome"] in FAULTS or (result["outcome"] == "refused" and result["ort_passes"]):
            print(f"{result['name']}: {result['outcome']}: {result['detail']}", file=sys.stderr)
    raise typer.Exit(0 if meets_requirement(found) else 1)


def _run_missing(results: Path, only: str, targets: str) -> None:
    logging.getLogger("slicewright").setLevel(logging.ERROR)
    done = {name for name, result in _read(results).items() if result["outcome"] != "started"}
    cases = [case for case in load_cases() if case.name not in done and re.search(only, case.name)]
    for number, case in enumerate(cases, 1):
        started = {"name": case.name, "operator": case.operator, "tensor_typed": case.tensor_typed}
        _append(results, started | {"ort_passes": True, "outcome": "started"})
        result = judge(case, targets)
        _append(results, result)
        print(f"{number}/{len(cases)} {case.name}: {result['outcome']}", file=sys.stderr)


def _read(results: Path) -> dict[str, dict[str, Any]]:
    """The last line about each test, in the order of those lines."""
    latest: dict[str, dict[str, Any]] = {}
    for result in map(json.loads, results.read_text(encoding="utf-8").splitlines()):
        latest.pop(result["name"], None)
        latest[result["name"]] = result
    return latest


def _append(results: Path, result: dict[str, Any]) -> None:
    with results.open("a", encoding="utf-8") as file:
        print(json.dumps(result), file=file)
