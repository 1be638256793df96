"""Planning for energy where some processors have neither a meter nor declared power.

Such a processor is kept to the units that need it. A pessimistic power stands in for its own, so that the
search still prefers the quicker ways of running those.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slicewright.pipeline.planning.costs import Option, list_options
from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.refusals import power_advice, power_refusal


def with_assumed_power(options: Sequence[Option]) -> list[Option]:
    """Raises `ImpossibleRequest` if no power is known at all."""
    highest = _highest_watts(options)
    if highest is None:
        raise power_refusal(_unpriced_names(options))
    assumed = {"watts": [highest] * len(options[0].level.seconds), "power_source": "estimated"}
    return [
        replace(option, level=option.level.model_copy(update=assumed)) if _is_unpriced(option) else option
        for option in options
    ]


def priced_where_possible(options: Sequence[Option], allowed: np.ndarray) -> np.ndarray:
    """`allowed`, by unit and option, without the unpriced options of units that have a priced one."""
    priced = allowed & ~np.array([_is_unpriced(option) for option in options])
    return np.where(priced.any(axis=1, keepdims=True), priced, allowed)


def unpriced_notes(profile: Profile, plan: Plan) -> list[str]:
    options, notes = list_options(profile, plan.request.any_frequency), []
    for name in _unpriced_names(options):
        count = sum(part.end - part.start for part in plan.slices if part.processor == name)
        use = "so it is left out of the plan"
        if count:
            use = (
                f"but the plan needs it for {count} unit{'s' * (count > 1)}. It is taken to draw "
                f"{_highest_watts(options):.3g} W, the most that any other processor does"
            )
        notes.append(f"{name} has no meter and no declared power, {use}. {power_advice(name)}.")
    return notes


def _is_unpriced(option: Option) -> bool:
    return option.level.watts is None and any(seconds is not None for seconds in option.level.seconds)


def _unpriced_names(options: Sequence[Option]) -> list[str]:
    return list(dict.fromkeys(option.processor.name for option in options if _is_unpriced(option)))


def _highest_watts(options: Sequence[Option]) -> float | None:
    return max((watts for option in options for watts in option.level.watts or ()), default=None)
