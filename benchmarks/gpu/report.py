"""Prints one network's errors and times."""

from typing import Any

from gpu.check import LIMIT

_COLUMNS = ("slicewright", "float32 graph", "float32 eager", "default graph", "default eager", "cuDNN alone")


def print_network(name: str, result: dict[str, Any]) -> None:
    """`speed-up` is over float32: cuDNN alone for a convolution, and otherwise PyTorch's graph."""
    times = result.get("times", {})
    rows = [["layer", "algorithm", "t", "q", "error", *((*_COLUMNS, "speed-up") if times else ())]]
    for layer in result["layers"]:
        choice = [str(layer[key] or "") for key in ("name", "algorithm", "t", "q")]
        rows.append([*choice, _error(layer["error"]), *(_times(layer["times"]) if times else ())])
    rows.append(
        ["whole network", "", "", "", _error(result["errors"]["gpu"]), *(_times(times) if times else ())]
    )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{name}")
    for first, *rest in rows:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    print(f"Split over cpu,gpu: error {_error(result['errors']['cpu,gpu'])}")
    if times:
        print(f"From and to NumPy arrays, with transfers: {times['with transfers'] * 1e6:.1f}")


def _error(error: float) -> str:
    return f"{error:.1e}" + ("" if error <= LIMIT else " WRONG")


def _times(times: dict[str, float]) -> list[str]:
    cells = [f"{times[column] * 1e6:.1f}" if column in times else "" for column in _COLUMNS]
    peer = times.get("cuDNN alone") or times.get("float32 graph")
    return [*cells, f"{peer / times['slicewright']:.2f}x" if peer else ""]
