"""The file that keeps what the estimator has learned, for the next engine on this machine."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from slicewright.pipeline.planning.stored import Amount, Record, StoredFile
from slicewright.pipeline.runtime.engine.costs import ModelCosts
from slicewright.pipeline.runtime.engine.estimator import Row, UnitTimes


class LearnedRow(Record):
    mhz: Annotated[float, Field(gt=0, lt=1e9)] | None
    seconds: list[Amount]  # by unit


class LearnedModel(Record):
    name: str
    processors: dict[str, list[LearnedRow]]

    @classmethod
    def of(cls, name: str, costs: ModelCosts) -> Self:
        processors = {
            processor: [LearnedRow(mhz=row.mhz, seconds=row.seconds) for row in times.rows.values()]
            for processor, times in costs.times.items()
        }
        return cls(name=name, processors=processors)

    @model_validator(mode="after")
    def _rows_agree(self) -> Self:
        if len({len(row.seconds) for rows in self.processors.values() for row in rows}) > 1:
            raise ValueError("the rows have different numbers of units")
        return self

    def seed(self, costs: ModelCosts) -> None:
        """In place of the profile's times. Power still comes from the profile."""
        for name, state in costs.processors.items():
            seeded = costs.times[name]
            rows = [
                Row(row.mhz, row.seconds, seeded.at_frequency(row.mhz).watts)
                for row in self.processors.get(name, ())
                if len(row.seconds) == costs.units and (row.mhz is None) == (state.mhz is None)
            ]
            if rows:
                costs.times[name] = UnitTimes(rows)


class Learned(StoredFile):
    NOUN = "file of estimates"

    models: dict[str, LearnedModel]  # by fingerprint

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.write(path)
