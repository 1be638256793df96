"""A tuning record: one line of JSON that stands by itself. A stored format: add fields only with defaults."""

import hashlib
import json
import time
import zlib
from dataclasses import fields
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from slicewright.schedules.gpu.space import GpuConfig
from slicewright.schedules.tuning.keys_v1 import version_1_key
from slicewright.schedules.tuning.space import KINDS
from slicewright.targets.cpu import CpuSpec

FORMAT = "slicewright-tuning"
VERSION = 2  # 1 differs only in its keys: see `keys_v1`
# Raise this when a config comes to mean other code, or to run at another speed beside the default.
# A config may gain a field whose default means the code as it was. Losing one makes its records stale.
SCHEDULE_VERSION = 1

DAMAGED, STALE, NEWER = "damaged", "stale", "of a newer format"


class Unusable(Exception):
    """Its argument is `DAMAGED`, `STALE` or `NEWER`."""


class Record(BaseModel):
    """A trial is one measurement. A winner is what `compile` uses; with no config, it is the default."""

    format: str = FORMAT
    version: int = VERSION
    schedule: int = Field(default_factory=lambda: SCHEDULE_VERSION)
    workload: str
    processor: str
    kind: Literal["trial", "winner"]
    layer: str = ""  # for the reader: one that poses this workload
    config: dict[str, Any] | None
    ratio: float | None = Field(gt=0, allow_inf_nan=False)  # its time over the default's; None if it failed
    failure: str = ""
    time: float = Field(default_factory=time.time)

    def line(self) -> bytes:
        content = self.model_dump(mode="json")
        return json.dumps(content | {"crc32": _checksum(content)}).encode()

    @staticmethod
    def parse(line: bytes) -> "Record":
        try:
            content = json.loads(line)
            if content["format"] == FORMAT and content["version"] > VERSION:
                raise Unusable(NEWER)
            if content.pop("crc32") != _checksum(content):
                raise Unusable(DAMAGED)
            record = Record.model_validate(content)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Unusable(DAMAGED) from None
        if record.schedule != SCHEDULE_VERSION:
            raise Unusable(STALE)
        record.kernel_config()
        return record

    def kernel_config(self) -> Any:
        """An `AnyConfig`, a `GpuConfig`, or None."""
        if self.config is None:
            return None
        for kind in (*KINDS, GpuConfig):
            if self.config.keys() <= {field.name for field in fields(kind)}:
                try:
                    return _adapter(kind).validate_json(json.dumps(self.config), strict=True)
                except ValueError:
                    continue
        raise Unusable(STALE)


def workload_names(key: str, winograd: bool) -> list[str]:
    """The name that new records get for a `problem_key`, then the one that version 1 gave, if any."""
    keys = filter(None, (key, version_1_key(key)))
    return [hashlib.sha256(ascii((each, winograd)).encode()).hexdigest()[:32] for each in keys]


def processor_name(spec: CpuSpec) -> str:
    return f"{spec.isa.name} x{spec.threads}, caches {spec.l1 >> 10}/{spec.l2 >> 10}/{spec.l3 >> 10} KiB"


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind)
