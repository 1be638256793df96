"""Every kernel that could serve one problem: each candidate, with each setting of the knobs f ignores."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from itertools import chain, product
from typing import Any, get_args

from slicewright.schedules.cpu import depthwise_search
from slicewright.schedules.cpu.attention import problem as attention
from slicewright.schedules.cpu.blocked import search as blocked
from slicewright.schedules.cpu.direct_search import DirectModel
from slicewright.schedules.cpu.problem import Candidate
from slicewright.schedules.cpu.winograd import local_search, search
from slicewright.schedules.tuning.problems import AnyConfig, AnyProblem

KINDS: tuple[Any, ...] = get_args(AnyConfig)

_UNROLLS = (1, 2, 4)


def _knobs(kind: Any) -> dict[str, tuple[Any, ...]]:
    found = {}
    for field in fields(kind):
        if "choices" in field.metadata:
            found[field.name] = tuple(field.metadata["choices"])
        elif field.name == "unroll":
            found[field.name] = _UNROLLS
        elif field.name == "prefetch" and isinstance(field.default, int):  # a set of bits
            found[field.name] = tuple(range(1 << field.default.bit_length()))
    return found


# For each kind of config: the fields that f ignores with their values, and every combination of those.
KNOBS = {kind: _knobs(kind) for kind in KINDS}
SETTINGS = {
    kind: [dict(zip(knobs, values, strict=True)) for values in product(*knobs.values())]
    for kind, knobs in KNOBS.items()
}


def without_knobs(config: AnyConfig) -> tuple[Any, ...]:
    """Equal for configs that differ only in knobs."""
    ignored = KNOBS[type(config)]
    return type(config), *(value for name, value in vars(config).items() if name not in ignored)


def inner_loop(config: AnyConfig) -> tuple[Any, ...]:
    """Equal for configs that differ only in knobs and in how the work is cut into tasks."""
    ignored = KNOBS[type(config)]
    kept = (value for name, value in vars(config).items() if name not in ignored and "parts" not in name)
    return type(config), *kept


class Space:
    """`candidates` are in the order of f. Each stands for itself with any of its kind's `settings`."""

    def __init__(self, problem: AnyProblem, settings: Mapping[Any, list[dict[str, Any]]] = SETTINGS) -> None:
        self.problem, self.settings = problem, settings
        usable = sorted((found for found in _candidates(problem) if found.usable), key=lambda found: found.f)
        distinct: dict[tuple[Any, ...], Candidate] = {}
        for candidate in usable:
            distinct.setdefault(without_knobs(candidate.config), candidate)
        self.candidates = list(distinct.values())
        self._numbers = {key: number for number, key in enumerate(distinct)}

    def __len__(self) -> int:
        return sum(len(self.settings[type(candidate.config)]) for candidate in self.candidates)

    def __iter__(self) -> Iterator[AnyConfig]:
        for candidate in self.candidates:
            yield from (
                replace(candidate.config, **values) for values in self.settings[type(candidate.config)]
            )

    def number(self, config: AnyConfig) -> int | None:
        """Which of the candidates stands for `config`."""
        return self._numbers.get(without_knobs(config))


def _candidates(problem: AnyProblem) -> Iterator[Candidate]:
    """Wider than the default search: q goes up to the registers, and every split into tasks is kept."""
    if isinstance(problem, attention.AttentionProblem):
        yield from attention.candidates(problem)
        return
    if depthwise_search.applies(problem):
        yield from depthwise_search.candidates(problem)
        return
    registers = problem.spec.isa.registers
    widest = (registers - 1) // 2  # vectors: for each an accumulator and a filter, and one broadcast
    direct = DirectModel(problem)
    for config in (*direct.configs(widest), *direct.paired_configs()):
        yield Candidate(config, direct.f(config), direct.g(config), registers)
    yield from blocked.candidates(problem)
    yield from local_search.candidates(problem) if local_search.may_pay(problem) else ()
    for model in search.tile_models(problem) if search.applies(problem) else ():
        yield from chain.from_iterable(model.paired_candidates())
        for q, rows in model.register_tiles(widest) if model.eligible else ():
            if (g := model.g(q, rows)) <= registers:
                splits = *model.splits(q, rows), *model.splits_by_points(q, rows)
                yield from (Candidate(split, model.f(split), g, registers) for split in splits)
