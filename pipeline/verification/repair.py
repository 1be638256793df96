"""What to compile differently after a failed comparison. Each repair picks slower code, so repairing ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from slicewright.pipeline.verification.locate import Finding

_SMALLEST_TILE = 4
_GROSS_ERROR = 1e-2  # too large to be the rounding of a large tile


@dataclass(frozen=True)
class Repairs:
    largest_tile: Mapping[str, int] = field(default_factory=dict)  # for `KernelOptions`
    on_ort: frozenset[str] = frozenset()  # node names
    apart: frozenset[str] = frozenset()  # layers that are units of their own, so that their results show
    exact: frozenset[str] = frozenset()  # layers that stay float32 under a lower precision
    notes: tuple[str, ...] = ()  # for the user: one for each change, oldest first


def repair(repairs: Repairs, findings: Sequence[Finding]) -> Repairs | None:
    """The next repairs to try, or None if none is left."""
    suspects = [finding for finding in findings if finding.wrong] or _least_accurate(findings)
    for finding in suspects:
        repairs = _repair_unit(repairs, finding)
    return repairs if suspects else None


def widen_margin(repairs: Repairs, findings: Sequence[Finding]) -> Repairs | None:
    """Smaller tiles or float32, or None unless that helps what rounds most. No margin is worth ort."""
    passed = [finding for finding in findings if finding.difference.passed]
    worst = max((finding.difference.error for finding in passed), default=0)
    suspects = [
        one
        for one in findings
        if (_reducible_tiles(repairs, one) or _rounded(repairs, one)) and one.difference.error > worst / 4
    ]
    return repair(repairs, suspects)


def _reducible_tiles(repairs: Repairs, finding: Finding) -> dict[str, int]:
    """A limit that the kernel already breaks has had no effect, and would have none again."""
    return {name: t for name, t in finding.tiles.items() if t <= repairs.largest_tile.get(name, t)}


def _rounded(repairs: Repairs, finding: Finding) -> list[str]:
    return [name for name in finding.rounded if name not in repairs.exact]


def _least_accurate(findings: Sequence[Finding]) -> list[Finding]:
    """Where small errors add up, those of Winograd and of a lower precision go first."""
    inexact = [finding for finding in findings if finding.difference.error > 0]
    candidates = [finding for finding in inexact if finding.tiles or finding.rounded] or inexact
    worst = max((finding.difference.error for finding in candidates), default=0)
    return [finding for finding in candidates if finding.difference.error >= worst / 4]


def _repair_unit(repairs: Repairs, finding: Finding) -> Repairs:
    layers, difference = finding.unit.layers, finding.difference

    def noted(layer: str, remedy: str) -> tuple[str, ...]:
        cause = (
            f"its result {difference.how}"
            if finding.wrong
            else "its rounding adds up to too much in the outputs"
        )
        layer = next((each.origin.name for each in layers if each.name == layer), layer)
        return (*repairs.notes, f"Repaired layer {layer!r}: {cause}, so it now runs {remedy}.")

    if rounded := _rounded(repairs, finding):
        return replace(repairs, exact=repairs.exact.union(rounded), notes=noted(rounded[0], "in float32"))
    if len(layers) > 1 and (not finding.tiles or difference.error > _GROSS_ERROR):
        return replace(repairs, apart=repairs.apart | {layer.name for layer in layers})
    tiles = _reducible_tiles(repairs, finding)
    for name, t in tiles.items():
        limit = 0 if t <= _SMALLEST_TILE or difference.error > _GROSS_ERROR else t - 2 + t % 2
        notes = noted(name, f"with t at most {limit}" if limit else "on the direct kernel")
        repairs = replace(repairs, largest_tile={**repairs.largest_tile, name: limit}, notes=notes)
    if tiles:
        return repairs
    nodes = {node.name for layer in layers for node in layer.nodes}
    return replace(repairs, on_ort=repairs.on_ort | nodes, notes=noted(layers[0].name, "on ONNX Runtime"))
