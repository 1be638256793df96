"""The results as Markdown, and whether they meet the requirement."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from node_tests.cases import CONSTANT

Result = dict[str, Any]
PASSES = ("native", "mixed", "ort")
FAULTS = ("wrong", "error", "crash")
REQUIRED_SHARE = 0.98
_ROWS = {
    "native": "Pass, on our kernels alone",
    "mixed": "Pass, partly through `ort`",
    "ort": "Pass, through `ort`",
    "close": "Within 1e-4 of the peak, but not the test's own tolerance",
    "random": "Random, so not the test's data",
    "as_ort": "Same result as ONNX Runtime, which fails the test",
    "refused": "Refused with a message",
    "wrong": "Silently wrong",
    "error": "Unexpected exception",
    "crash": "Crash",
}


def _counted(result: Result) -> bool:
    return result["tensor_typed"] and result["ort_passes"]


def _is_twin(result: Result) -> bool:
    return result["name"].endswith(CONSTANT)


def meets_requirement(results: Sequence[Result]) -> bool:
    passed = [result["outcome"] in PASSES for result in results if _counted(result) and not _is_twin(result)]
    faultless = not any(result["outcome"] in FAULTS for result in results)
    return faultless and sum(passed) >= REQUIRED_SHARE * len(passed)


def markdown(results: Sequence[Result]) -> str:
    columns = {
        "Tensor tests that ONNX Runtime passes": [r for r in results if _counted(r) and not _is_twin(r)],
        "Other tests": [r for r in results if not _counted(r) and not _is_twin(r)],
        "Twins with constant operands": [r for r in results if _is_twin(r)],
    }
    counts = [Counter(result["outcome"] for result in column) for column in columns.values()]
    rows = [["", *columns], ["---", *["---:"] * len(columns)]]
    rows += [[label, *(str(count[outcome]) for count in counts)] for outcome, label in _ROWS.items()]
    rows.append(
        [
            "Passes that needed a repair",
            *(str(sum(bool(r.get("repairs")) for r in c)) for c in columns.values()),
        ]
    )
    rows.append(["Total", *(str(len(column)) for column in columns.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + "\n\n" + _operators(results)


def _operators(results: Sequence[Result]) -> str:
    """A test counts as native if it or its twin is."""
    tests: dict[str, dict[str, bool]] = defaultdict(dict)
    for result in results:
        if result["outcome"] in PASSES and result["operator"] != "(several)":
            native, name = tests[result["operator"]], result["name"].removesuffix(CONSTANT)
            native[name] = native.get(name, False) or result["outcome"] == "native"
    groups: dict[str, list[str]] = {"Native": [], "Native in part": [], "Through `ort`": []}
    for operator, native in sorted(tests.items()):
        count = sum(native.values())
        if 0 < count < len(native):
            groups["Native in part"].append(f"{operator} {count}/{len(native)}")
        else:
            groups["Native" if count else "Through `ort`"].append(operator)
    lines = [f"| {label} | {', '.join(operators)} |" for label, operators in groups.items()]
    return "\n".join(["| Passing tests run | Operators |", "| --- | --- |", *lines])
