"""What the profile and the plan share as files: a format name, a version, and errors that name the place."""

import json
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import write_file
from slicewright.targets.platform_file import first_problem

MAX_BYTES = 256 << 20

Amount = Annotated[float, Field(ge=0, lt=1e12)]
Bytes = Annotated[int, Field(ge=0, lt=1 << 60)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class StoredFile(Record):
    NOUN: ClassVar[str]
    VERSION: ClassVar[int] = 1

    version: int = Field(default=1, ge=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise SlicewrightError(f"The {cls.NOUN} {path} is over the limit of {MAX_BYTES >> 20} MiB.")
            content = json.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise SlicewrightError(f"Cannot read the {cls.NOUN} {path}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise SlicewrightError(f"{path} is not a {cls.NOUN}, which is JSON in UTF-8: {error}.") from None
        return cls.parse(content, str(path))

    @classmethod
    def parse(cls, content: Any, source: str) -> Self:
        version = content.get("version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > cls.VERSION:
            raise SlicewrightError(
                f"The {cls.NOUN} {source} has format version {version}, and this Slicewright reads up to "
                f"{cls.VERSION}. Upgrade Slicewright."
            )
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise SlicewrightError(f"{source} is not a valid {cls.NOUN}, {first_problem(error)}") from None

    def to_json(self) -> str:
        return self.model_copy(update={"version": self.VERSION}).model_dump_json(indent=1) + "\n"

    def write(self, path: Path) -> None:
        write_file(path, self.to_json())
