"""The `--platform` TOML file: what cannot be discovered about this machine, or another machine."""

import difflib
import json
import re
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from slicewright.targets.cpu import INSTRUCTION_SETS
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.names import canonical_name, parse_cores
from slicewright.targets.processor import Declared
from slicewright.targets.rates import Rates

VERSION = 1
MAX_BYTES = 1 << 20

Positive = Annotated[float, Field(gt=0, lt=1e12)]
NotNegative = Annotated[float, Field(ge=0, lt=1e12)]

_ADDRESS = re.compile(r"\s*(\w[\w-]{0,62}(\.\w[\w-]{0,62})*|\[[0-9a-fA-F:]+\]):[0-9]{1,5}\s*", re.ASCII)

_KEY_KINDS = {
    "cores": ("cpu", "ort"),
    "isa": ("cpu",),
    "l1_kib": ("cpu",),
    "l2_kib": ("cpu",),
    "l3_kib": ("cpu",),
    "rates": ("cpu",),
    "arch": ("gpu",),
    "options": ("ort:",),
    "plugin": ("ort:",),
}


def _with_known_keys(table: Any, keys: list[str]) -> Any:
    """`table` with its keys spelled as in `keys`."""
    if not isinstance(table, dict):
        return table
    lowered = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in keys:
            close = difflib.get_close_matches(name, keys, n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise ValueError(f"unknown key {key!r}. {hint}The keys here are {', '.join(keys)}")
        if name in lowered:
            raise ValueError(f"{name!r} is given twice")
        if isinstance(value, bool):
            raise ValueError(f"{key!r} cannot be true or false")
        lowered[name] = value
    return lowered


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        return _with_known_keys(table, list(cls.model_fields))


class Entry(_Table):
    """One `[processors.NAME]` table."""

    cores: tuple[int, ...] | None = None
    isa: str | None = None
    l1_kib: Positive | None = None
    l2_kib: Positive | None = None
    l3_kib: NotNegative | None = None
    rates: dict[str, Annotated[float, Field(ge=1e-6, le=1e6)]] | None = None
    arch: str | None = None
    options: dict[str, str] | None = Field(default=None, max_length=64)
    plugin: str | None = None
    memory_mib: Positive | None = None
    frequencies_mhz: tuple[Positive, ...] = Field(default=(), max_length=256)
    current_mhz: Positive | None = None
    switch_ms: NotNegative | None = None
    watts: tuple[Positive, ...] = ()
    idle_watts: NotNegative = 0.0
    meter: str | None = None

    @field_validator("cores", mode="before")
    @classmethod
    def _core_list(cls, value: Any) -> tuple[int, ...]:
        if isinstance(value, int):
            raise ValueError(f'{value} could be a count or a core. Write a list, such as [{value}] or "0-3"')
        try:
            return parse_cores(",".join(map(str, value)) if isinstance(value, list) else str(value))
        except SlicewrightError as error:
            raise ValueError(str(error)) from None

    @field_validator("frequencies_mhz", "watts", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    @field_validator("rates", mode="before")
    @classmethod
    def _known_rates(cls, table: Any) -> Any:
        return _with_known_keys(table, [field.name for field in fields(Rates)])

    @field_validator("options", mode="before")
    @classmethod
    def _options_as_text(cls, table: Any) -> Any:
        """Providers take only text: 1 or 0 for true or false, and JSON for a table."""
        if not isinstance(table, dict):
            return table
        values = {key: int(value) if isinstance(value, bool) else value for key, value in table.items()}
        texts = {key: x if isinstance(x, str) else json.dumps(x, default=str) for key, x in values.items()}
        return {key: text.strip().upper() if key == "device_type" else text for key, text in texts.items()}

    @field_validator("plugin")
    @classmethod
    def _whole_path(cls, value: str) -> str:
        if not Path(value).is_absolute():
            raise ValueError(f"{value!r} must be the library's whole path, from /")
        return value

    @field_validator("isa")
    @classmethod
    def _known_isa(cls, value: str) -> str:
        name = value.strip().lower().replace("-", "")
        if name not in INSTRUCTION_SETS:
            raise ValueError(f"{value!r} is not one of {', '.join(INSTRUCTION_SETS)}")
        return name

    @field_validator("arch")
    @classmethod
    def _cuda_architecture(cls, value: str) -> str:
        name = value.strip().lower()
        number = name.removeprefix("sm_").rstrip("af")
        if not (name.startswith("sm_") and number.isascii() and number.isdigit()):
            raise ValueError(f'{value!r} is not a CUDA architecture such as "sm_87"')
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = len(self.frequencies_mhz)
        if len(set(self.frequencies_mhz)) < count:
            raise ValueError("frequencies_mhz lists a frequency twice")
        if any(mhz > 20_000 for mhz in (*self.frequencies_mhz, self.current_mhz or 0)):
            raise ValueError("frequencies are in MHz. The kernel's files give kHz: divide those by 1000")
        if any(mhz < 10 for mhz in (*self.frequencies_mhz, self.current_mhz or 10)):
            raise ValueError("frequencies are in MHz, and these look like GHz: multiply them by 1000")
        if self.watts and len(self.watts) != max(count, 1):
            raise ValueError(
                f"watts has {len(self.watts)} values for {count} frequencies_mhz. Give one for each"
            )
        if self.watts and min(self.watts) < self.idle_watts:
            raise ValueError("watts is the whole draw while running, so it cannot be below idle_watts")
        return self


class Rpc(_Table):
    """The `[rpc]` table: the machine is behind a TVM RPC server, or is any of a tracker's under `key`."""

    tracker: str | None = None
    server: str | None = None
    key: str = Field(default="", pattern=r"^\S*$")

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if (self.tracker is None) == (self.server is None):
            raise ValueError('give either `tracker` or `server`, as in tracker = "127.0.0.1:9190"')
        if not _ADDRESS.fullmatch(self.tracker or self.server or "") or not 0 < self.address[1] < 65536:
            raise ValueError(
                f'{self.tracker or self.server!r} is not a host and a port, as in "127.0.0.1:9190"'
            )
        if self.tracker and not self.key:
            raise ValueError("a tracker needs the `key` that its servers were started with")
        return self

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = (self.tracker or self.server or "").strip().rpartition(":")
        return host.strip("[]"), int(port)

    def __str__(self) -> str:
        return f"{self.key!r} at the tracker {self.tracker}" if self.tracker else f"the server {self.server}"


class Platform(_Table):
    version: int = Field(default=VERSION, ge=1)
    name: str = ""
    base_watts: NotNegative = 0.0  # everything but the processors
    processors: dict[str, Entry] = {}
    rpc: Rpc | None = None

    @field_validator("processors", mode="before")
    @classmethod
    def _canonical_names(cls, tables: Any) -> Any:
        if not isinstance(tables, dict):
            raise ValueError('give each processor a table under its target name: [processors."cpu@big"]')
        renamed = {}
        for target, table in tables.items():
            try:
                name = canonical_name(target)
            except SlicewrightError as error:
                raise ValueError(str(error)) from None
            if name in renamed:
                raise ValueError(f"{name} is described twice")
            renamed[name] = table
        return renamed

    @model_validator(mode="after")
    def _keys_suit_kinds(self) -> Self:
        for name, entry in self.processors.items():
            for key, kinds in _KEY_KINDS.items():
                if getattr(entry, key) is not None and not name.startswith(kinds):
                    meant = " and ".join(kinds).replace(":", ":PROVIDER")
                    raise ValueError(f"{name} takes no {key!r}, which is for {meant}")
            cores = numbered_cores(name)
            if cores and entry.cores not in (None, cores):
                raise ValueError(f"the name {name} and its `cores` disagree. Leave `cores` out")
        return self

    @model_validator(mode="after")
    def _remote_cpu_is_described(self) -> Self:
        cpus = {name: entry for name, entry in self.processors.items() if name.startswith("cpu")}
        whole = [entry.isa and (entry.cores or numbered_cores(name)) for name, entry in cpus.items()]
        if self.rpc and not (whole and all(whole)):
            raise ValueError("with [rpc], each CPU needs its `isa` and `cores`, as under [processors.cpu]")
        return self

    @property
    def machine(self) -> str:
        """The architecture of the machine behind `rpc`, as `uname -m` prints it."""
        return next(INSTRUCTION_SETS[entry.isa].machine for entry in self.processors.values() if entry.isa)

    def declared(self, entry: Entry) -> Declared:
        order = np.argsort(entry.frequencies_mhz) if entry.frequencies_mhz else [0]
        return Declared(
            memory_limit=None if entry.memory_mib is None else int(entry.memory_mib * (1 << 20)),
            frequencies_mhz=tuple(sorted(entry.frequencies_mhz)),
            watts=tuple(entry.watts[index] - entry.idle_watts for index in order) if entry.watts else (),
            current_mhz=entry.current_mhz,
            switch_seconds=None if entry.switch_ms is None else entry.switch_ms / 1e3,
            meter=entry.meter,
            machine_idle_watts=self.base_watts + self._idle_watts(),
        )

    def _idle_watts(self) -> float:
        """The sum over processors. `cpu`, `ort` and the clusters share cores, so the CPU counts once."""
        idle = {name: entry.idle_watts for name, entry in self.processors.items()}
        whole_cpu = max(idle.pop("cpu", 0.0), idle.pop("ort", 0.0))
        clusters = sum(watts for name, watts in idle.items() if name.startswith("cpu"))
        return max(whole_cpu, clusters) + sum(idle.values()) - clusters


def numbered_cores(name: str) -> tuple[int, ...] | None:
    """The cores that a canonical name such as `cpu@4-7` spells out."""
    detail = name.removeprefix("cpu@")
    return parse_cores(detail) if detail[0].isdigit() else None


def read_platform(path: Path) -> Platform:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise SlicewrightError(f"The platform file {path} is over the limit of 1 MiB.")
        table = tomllib.loads(text)
    except OSError as error:
        raise SlicewrightError(f"Cannot read the platform file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SlicewrightError(f"The platform file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SlicewrightError(
            f"The platform file {path} is not valid TOML: {error}. Text, and names with @ or :, "
            'need straight quotes, as in [processors."cpu@big"].'
        ) from None
    version = table.get("version")
    if isinstance(version, int) and version > VERSION:
        raise SlicewrightError(
            f"The platform file {path} has format version {version}, and this Slicewright reads up to "
            f"{VERSION}. Upgrade Slicewright."
        )
    try:
        return Platform.model_validate(table)
    except ValidationError as error:
        raise SlicewrightError(f"In the platform file {path}, {first_problem(error)}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"])) or "the top level"
    return f"at {place}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
