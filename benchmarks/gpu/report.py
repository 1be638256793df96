"""Prints one network's errors and times."""

from typing import Any

_COLUMNS = ("slicewright", "PyTorch graph", "PyTorch eager", "cuDNN alone")


def print_network(name: str, result: dict[str, Any]) -> None:
    """`speed-up` is over cuDNN alone for a convolution, and otherwise PyTorch's graph."""
    times = result.get("times", {})

    def spell(error: float) -> str:
        return f"{error:.1e}" + ("" if error <= result["limit"] else " WRONG")

    rows = [
        ["layer", "algorithm", "t", "q", "precision", "error", *((*_COLUMNS, "speed-up") if times else ())]
    ]
    for layer in result["layers"]:
        choice = [str(layer[key] or "") for key in ("name", "algorithm", "t", "q", "precision")]
        rows.append([*choice, spell(layer["error"]), *(_times(layer["times"]) if times else ())])
    rows.append(
        ["whole network", "", "", "", "", spell(result["errors"]["gpu"]), *(_times(times) if times else ())]
    )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{name}")
    for first, *rest in rows:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    print("Errors:", "; ".join(f"{way} {spell(error)}" for way, error in result["errors"].items()))
    if times:
        print(f"From and to NumPy arrays, with transfers: {times['with transfers'] * 1e6:.1f}")
    if "bare copies" in times:
        print(f"Those bytes alone, from and to pinned memory: {times['bare copies'] * 1e6:.1f}")


def _times(times: dict[str, float]) -> list[str]:
    cells = [f"{times[column] * 1e6:.1f}" if column in times else "" for column in _COLUMNS]
    peer = times.get("cuDNN alone") or times.get("PyTorch graph")
    return [*cells, f"{peer / times['slicewright']:.2f}x" if peer else ""]
