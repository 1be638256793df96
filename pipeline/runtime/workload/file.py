"""The workload file, TOML or JSON. docs/workloads.md describes it."""

import difflib
import json
import tomllib
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from slicewright.pipeline.runtime.engine.settings import MAX_PENDING, MIN_SHARE, policy_name
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.names import canonical_name, split_targets

VERSION = 1
MAX_BYTES = 1 << 20
MAX_STREAMS = 1000
MAX_REQUESTS = 2_000_000
MAX_STAGES = 100
MAX_SIZES = 100_000
DEFAULT_SECONDS = 10.0

Positive = Annotated[float, Field(gt=0, lt=1e9)]
NotNegative = Annotated[float, Field(ge=0, lt=1e9)]
Extent = Annotated[int, Field(ge=0, lt=1 << 31)]
Arrival = Literal["periodic", "poisson", "back-to-back", "after"]


class WorkloadError(SlicewrightError):
    """A workload file that cannot be played."""


class _Table(BaseModel):
    model_config = ConfigDict(defer_build=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError(f"expected a table with keys such as {next(iter(cls.model_fields))!r}")
        known = {}
        for key, value in table.items():
            name = _key_name(key)
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name, cls.model_fields, n=1)
                hint = f"Did you mean {close[0]!r}? " if close else ""
                raise ValueError(
                    f"unknown key {key!r}. {hint}The keys here are {', '.join(cls.model_fields)}"
                )
            if name in known:
                raise ValueError(f"{name!r} is given twice")
            if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
                raise ValueError(f"{key!r} cannot be true or false")
            known[name] = value
        return {name: value for name, value in known.items() if value is not None}

    @field_validator("bundle", "profile", "inputs", "platform", mode="before", check_fields=False)
    @classmethod
    def _beside_the_file(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise ValueError("expected a path in quotes")
        try:
            return (info.context or Path()) / Path(value.strip()).expanduser()
        except RuntimeError:
            raise ValueError(f"there is no home folder for {value!r}") from None

    @field_validator("processor", "targets", mode="before", check_fields=False)
    @classmethod
    def _target_names(cls, value: Any, info: ValidationInfo) -> Any:
        try:
            if info.field_name == "processor":
                return canonical_name(str(value))
            return split_targets([str(name) for name in value] if isinstance(value, list) else str(value))
        except SlicewrightError as error:
            raise ValueError(str(error)) from None


class ModelUse(_Table):
    """A model, and the inputs that its requests take."""

    bundle: Path | None = None
    profile: Path | None = None  # in place of the bundle's own, when simulating
    inputs: Path | None = None
    shapes: dict[str, list[Extent | str]] = {}  # by input; a text names one of `sizes`
    sizes: dict[str, Annotated[list[Extent], Field(min_length=1)]] = {}

    @field_validator("sizes", mode="before")
    @classmethod
    def _ranges(cls, sizes: Any) -> Any:
        return (
            {name: _size_values(value) for name, value in sizes.items()} if isinstance(sizes, dict) else sizes
        )

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if not (self.bundle or self.profile):
            raise ValueError("it needs a `bundle`, or for --simulate a `profile`")
        if self.shapes and (self.inputs or self.profile):
            raise ValueError("`shapes` goes with neither `inputs` nor `profile`")
        named = {extent for shape in self.shapes.values() for extent in shape if isinstance(extent, str)}
        for name in sorted(named ^ self.sizes.keys()):
            raise ValueError(f"the size {name!r} must be both in `shapes` and in `sizes`")
        return self


class LaterStage(ModelUse):
    """The next model of a stream's chain, with the user's function before it."""

    function_ms: NotNegative = 0.0
    requests: int = Field(default=1, ge=1, le=MAX_PENDING)


class Stream(ModelUse):
    name: str = ""
    then: list[LaterStage] = Field(default=[], max_length=MAX_STAGES)
    arrival: Arrival | None = None
    period_ms: Positive | None = None
    rate_hz: Positive | None = None
    after: list[str] = []
    start_ms: NotNegative = 0.0
    count: int | None = Field(default=None, ge=1, le=MAX_REQUESTS)
    policy: str | None = None
    deadline_ms: Positive | None = None
    run_late: bool = False
    processor: str | None = None

    @property
    def period(self) -> float:
        """Seconds between arrivals, on average for a Poisson stream."""
        return 1 / self.rate_hz if self.rate_hz else (self.period_ms or 0.0) / 1e3

    @field_validator("arrival", "policy", mode="before")
    @classmethod
    def _spelling(cls, value: Any) -> Any:
        return policy_name(value) if isinstance(value, str) else value

    @field_validator("after", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        source = self.bundle or self.profile
        assert source is not None
        self.name = self.name or (source.name if self.bundle else source.stem)
        timed = [key for key in ("period_ms", "rate_hz") if getattr(self, key)]
        if self.arrival is None and not (timed or self.after):
            raise ValueError('say when its requests arrive: `period_ms`, `after` or arrival = "back-to-back"')
        self.arrival = self.arrival or ("after" if self.after else "periodic")
        if len(timed) != (self.arrival in ("periodic", "poisson")):
            needs = "no" if self.arrival in ("after", "back-to-back") else "exactly one of"
            raise ValueError(f"arrival {self.arrival!r} takes {needs} `period_ms` and `rate_hz`")
        if bool(self.after) != (self.arrival == "after"):
            raise ValueError(f"arrival {self.arrival!r} {'takes no' if self.after else 'needs'} `after`")
        if self.after and self.start_ms:
            raise ValueError("a stream that comes `after` others takes no `start_ms`")
        return self


class ClockChange(_Table):
    processor: str
    mhz: Annotated[float, Field(gt=0, le=20_000)]
    at_ms: NotNegative = 0.0


class Workload(_Table):
    streams: list[Stream] = Field(min_length=1, max_length=MAX_STREAMS)
    version: int = Field(default=VERSION, ge=1, le=VERSION)
    targets: list[str] | None = None
    platform: Path | None = None
    duration_s: Annotated[float, Field(gt=0, le=1e6)] | None = None
    seed: int = Field(default=0, ge=0)
    priorities: dict[str, float] = {}
    min_share: float = MIN_SHARE
    max_pending: int = MAX_PENDING
    clocks: list[ClockChange] = []  # when simulating

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = Counter(stream.name for stream in self.streams)
        for name in (name for name, count in names.items() if count > 1):
            raise ValueError(f"{names[name]} streams are called {name!r}. Give each its own `name`")
        for stream in self.streams:
            lists = ([entry] if entry in names else entry.split(",") for entry in stream.after)
            stream.after = list(dict.fromkeys(name.strip() for entries in lists for name in entries))
            for name in (name for name in stream.after if name not in names):
                raise ValueError(
                    f"{stream.name!r} comes after {name!r}, but the streams are {', '.join(names)}"
                )
        try:
            order = list(TopologicalSorter({each.name: each.after for each in self.streams}).static_order())
        except CycleError as error:
            raise ValueError(f"these streams wait for one another: {', '.join(error.args[1][1:])}") from None
        if self.duration_s is None and not all(stream.count or stream.after for stream in self.streams):
            self.duration_s = DEFAULT_SECONDS
        if self._foreseen_requests(order) > MAX_REQUESTS:
            raise ValueError(f"the streams make over {MAX_REQUESTS:,} requests. Shorten `duration_s`")
        return self

    def _foreseen_requests(self, order: list[str]) -> float:
        """A back-to-back stream without a `count` makes an unknown number, which is left out."""
        streams, made = {stream.name: stream for stream in self.streams}, dict[str, float]()
        for stream in map(streams.__getitem__, order):
            by_time = self.duration_s / stream.period if self.duration_s and stream.period else None
            limits = (by_time, stream.count, *(made[name] for name in stream.after))
            made[stream.name] = min(filter(None, limits), default=0)
        return sum(made.values())


def read_workload(path: Path) -> Workload:
    is_json = path.suffix.lower() == ".json"
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise WorkloadError(f"The workload {path} is over the limit of 1 MiB.")
        table = json.loads(text, object_pairs_hook=_each_key_once) if is_json else tomllib.loads(text)
    except OSError as error:
        raise WorkloadError(f"Cannot read the workload {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise WorkloadError(f"The workload {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        hint = "Text needs straight quotes. A workload in JSON needs a name that ends in .json."
        message = f"The workload {path} is not valid {'JSON' if is_json else 'TOML'}: {error}."
        raise WorkloadError(message if is_json else f"{message} {hint}") from None
    keys = table.items() if isinstance(table, dict) else ()
    version = next((value for key, value in keys if _key_name(key) == "version"), None)
    if isinstance(version, int) and version > VERSION:
        raise WorkloadError(
            f"The workload {path} has format version {version}, and this Slicewright reads up to {VERSION}. "
            "Upgrade Slicewright."
        )
    try:
        return Workload.model_validate(table, context=path.parent)
    except ValidationError as error:
        raise WorkloadError(f"In the workload {path}, {_first_problem(error)}.") from None


def _size_values(value: Any) -> Any:
    """A list as it is, one number, or the values of "LOW:HIGH" or "LOW:HIGH:STEP"."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    try:
        low, high, *step = map(int, value.split(":"))
        values = range(low, high + 1, *step)
    except (ValueError, TypeError):
        raise ValueError(f'{value!r} is not a range such as "5:256", or with a step "96:640:32"') from None
    if not values or values[MAX_SIZES:]:
        raise ValueError(f"the range {value!r} must hold from 1 to {MAX_SIZES:,} values")
    return list(values)


def _key_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    words = [f"number {part + 1}" if isinstance(part, int) else part for part in problem["loc"]]
    cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] != "value_error" and not isinstance(problem["input"], dict | list):
        cause += f" (it is {problem['input']!r})"
    return f"at {', '.join(words) or 'the top level'}: {cause}"


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)
