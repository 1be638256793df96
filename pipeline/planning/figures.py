"""Quantities as people read them, for tables and the report."""

import math

from slicewright.pipeline.planning.plan import Plan, Request


def three_digits(value: float) -> str:
    decimals = max(2 - math.floor(math.log10(value)), 0) if value > 0 else 0
    return f"{value:,.{min(decimals, 6)}f}"


def duration(seconds: float | None) -> str:
    return "-" if seconds is None else f"{three_digits(seconds * 1e3)} ms"


def energy(joules: float | None) -> str:
    return "-" if joules is None else f"{three_digits(joules * 1e3)} mJ"


def size(count: float) -> str:
    for unit, step in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= step:
            return f"{three_digits(count / step)} {unit}"
    return f"{count:.0f} B"


def frequency(mhz: float | None) -> str:
    return "-" if mhz is None else f"{mhz:g} MHz"


def describe_request(request: Request) -> str:
    aim = {
        "latency": "least latency",
        "energy": "least energy",
        "edp": "least energy-delay product",
        "throughput": "most throughput",
    }[request.objective]
    deadline = "" if request.deadline_ms is None else f" within {request.deadline_ms:g} ms"
    pins = "".join(f", {pin.pattern} pinned to {pin.target}" for pin in request.pins)
    return f"{aim}{deadline}{', at any frequency' * request.any_frequency}{pins}"


def describe_bound(plan: Plan) -> str | None:
    if plan.bound is None:
        return None
    if plan.bound == 1:
        return "the best possible by the profile"
    return f"within {math.ceil((plan.bound - 1) * 1e4) / 100:g}% of the best possible by the profile"
