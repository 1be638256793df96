"""A request as users give it, and its pins as a choice of units."""

import difflib
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, get_args

from slicewright.pipeline.planning.plan import Objective, Pin, Request
from slicewright.pipeline.planning.profile import ModelSummary
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.names import canonical_name


class ImpossibleRequest(SlicewrightError):
    """No plan does what was asked. The message gives the nearest request that one does."""


def make_request(
    objective: str | None = None,
    deadline_ms: float | None = None,
    pins: Sequence[str] = (),
    any_frequency: bool = False,
) -> Request:
    """With no objective: the least latency or, given a deadline, the least energy within it."""
    name: Any = ("latency" if deadline_ms is None else "energy") if objective is None else objective
    if name.strip().lower() not in get_args(Objective):
        raise SlicewrightError(f"Unknown objective {objective!r}. Use {', '.join(get_args(Objective))}.")
    if deadline_ms is not None and not 0 < deadline_ms < math.inf:
        raise SlicewrightError(f"--deadline-ms must be a number of milliseconds above 0, not {deadline_ms}.")
    return Request(
        objective=name.strip().lower(),
        deadline_ms=deadline_ms,
        pins=[_parse_pin(pin) for pin in ([pins] if isinstance(pins, str) else pins)],
        any_frequency=any_frequency,
    )


def needs_power(request: Request) -> bool:
    return request.objective in ("energy", "edp")


def pinned_target(pin: Pin, names: Sequence[str]) -> str:
    """Which of the processors `names` it means. A hand-written profile may name them freely."""
    for name in names:
        if name.lower() == pin.target.lower():
            return name
    try:
        if (name := canonical_name(pin.target)) in names:
            return name
    except SlicewrightError:
        pass
    raise SlicewrightError(
        f"--pin {pin.pattern}={pin.target} names no processor of this model. It has {', '.join(names)}."
    )


def pinned_units(model: ModelSummary, pins: Sequence[Pin], processors: Sequence[str]) -> dict[int, str]:
    """A pin on any layer holds its whole unit."""
    names = []
    for index, unit in enumerate(model.units):
        names.append((index, unit.name))
        names += [(index, name) for layer in unit.layers for name in (layer.name, *layer.nodes)]
    return match_pins(names, pins, processors)


def match_pins(
    names: Sequence[tuple[int, str]], pins: Sequence[Pin], processors: Sequence[str]
) -> dict[int, str]:
    """`names` come with their units' numbers. An exact name counts first, as names may hold `[` or `*`."""
    pinned: dict[int, str] = {}
    for pin in pins:
        target = pinned_target(pin, processors)
        units = [index for index, name in names if name == pin.pattern]
        units = units or [index for index, name in names if fnmatchcase(name, pin.pattern)]
        if not units:
            known = dict.fromkeys(name for _, name in names)
            # A node that the frontend adds is named after the user's, with a slash and a word more.
            distinct = [name for name in known if name.rpartition("/")[0] not in known]
            close = difflib.get_close_matches(pin.pattern, distinct, cutoff=0.3) or distinct[:3]
            raise SlicewrightError(
                f"--pin {pin.pattern!r} matches no layer. A pattern must match a whole name, with * for any "
                f"text. Names here include {', '.join(map(repr, close))}."
            )
        pinned.update(dict.fromkeys(units, target))
    return pinned


def _parse_pin(text: str) -> Pin:
    pattern, _, target = (part.strip() for part in text.rpartition("="))
    if not pattern or not target:
        raise SlicewrightError(f"--pin takes PATTERN=TARGET, as in --pin 'layer4*=gpu', not {text!r}.")
    return Pin(pattern=pattern, target=target)
