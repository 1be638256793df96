"""Where tuning records are kept: a file for each workload in the cache, and a project's file of winners."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from slicewright.schedules.gpu.space import GpuConfig, GpuProblem
from slicewright.schedules.tuning.problems import AnyConfig, AnyProblem, key_of
from slicewright.schedules.tuning.records import (
    FORMAT,
    NEWER,
    VERSION,
    Record,
    Unusable,
    processor_name,
    workload_names,
)
from slicewright.targets.cache import cache_folder, writing_to
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import write_file

MAX_PROJECT_BYTES = 64 << 20

Recorded = AnyProblem | GpuProblem


class Store:
    """Any number of processes may use one at once. Each reads a workload's records on first need."""

    def __init__(self, project: Path | None = None, winograd: bool = True, create: bool = False) -> None:
        self._folder, self._project, self._winograd = cache_folder("tuning"), project, winograd
        self._skipped = Counter[tuple[Path, str]]()
        self._cached: dict[str, list[Record]] = {}
        self._kept: dict[str, Record] = {}
        self._kept_is_used = False
        if project and not (create and not project.exists()):
            records = self._usable(_project_lines(project), project)
            winners = sorted((r for r in records if r.kind == "winner"), key=lambda record: record.time)
            self._kept = {record.workload: record for record in winners}
        if project and create:
            self.export([])  # a place that cannot be written is refused before any tuning

    def tuned(self, key: str) -> Mapping[str, Any] | None:
        """For `KernelOptions`. The project's file goes before the cache, so that builds are alike."""
        names = workload_names(key, self._winograd)
        kept = _newest(map(self._kept.get, names))
        self._kept_is_used |= kept is not None
        record = kept or self._newest_winner(names)
        config = record and record.kernel_config()
        return vars(config) if config else None

    def winner(self, problem: Recorded) -> Record | None:
        """The newest, from the cache or the project's file."""
        return self._newest_winner(self._names(problem))

    def trials(self, problem: Recorded) -> list[Record]:
        oldest_first = reversed(self._names(problem))
        return [record for name in oldest_first for record in self._records(name) if record.kind == "trial"]

    def record(self, problem: Recorded, config: AnyConfig | GpuConfig | None, **rest: Any) -> Record:
        name = self._names(problem)[0]
        processor = problem.processor if isinstance(problem, GpuProblem) else processor_name(problem.spec)
        return Record(workload=name, processor=processor, config=vars(config) if config else None, **rest)

    def add(self, records: Iterable[Record]) -> None:
        with writing_to(self._folder), self._lock():
            for record in records:
                self._records(record.workload).append(record)
                with self._path(record.workload).open("a+b") as file:
                    file.seek(max(file.tell() - 1, 0))
                    torn = file.read(1) not in (b"", b"\n")  # by a crash or a full disk
                    file.write(b"\n" * torn + record.line() + b"\n")

    def tidy(self, problems: Iterable[Recorded]) -> None:
        """Drop these problems' damaged and stale lines from the cache."""
        with writing_to(self._folder), self._lock():
            paths = (self._path(name) for problem in problems for name in self._names(problem))
            for path in filter(Path.exists, paths):
                lines = _lines(path.read_bytes())
                kept = [line for line in lines if _fault(line) in (None, NEWER)]
                if kept != lines:
                    _replace(path, kept)

    def export(self, problems: Iterable[Recorded]) -> int:
        """Put these problems' winners in the project's file, beside its others. Returns their number."""
        assert self._project
        winners, replaced = set[bytes](), list[str]()
        for problem in problems:
            if record := self.winner(problem):
                names = self._names(problem)
                winners.add(record.model_copy(update={"version": VERSION, "workload": names[0]}).line())
                replaced += names
        with self._lock():
            lines = _project_lines(self._project) if self._project.exists() else []
            others = [line for line in lines if not any(name.encode() in line for name in replaced)]
            try:
                self._project.parent.mkdir(parents=True, exist_ok=True)
                _replace(self._project, sorted([*others, *winners]) if winners else lines)
            except OSError as error:
                raise SlicewrightError(
                    f"Cannot write the records {self._project}: {error.strerror}."
                ) from None
        return len(winners)

    def warn(self, expect_use: bool = False) -> None:
        """Of the records that were skipped since the last call."""
        for (place, fault), count in self._skipped.items():
            warnings.warn(
                f"Skipped {count} tuning record{'s' * (count > 1)} in {place} ({fault}). "
                + ("Upgrade Slicewright." if fault == NEWER else "`slicewright tune` makes new ones."),
                stacklevel=1,
            )
        self._skipped.clear()
        if expect_use and self._kept and not self._kept_is_used:
            processors = "; ".join(sorted({record.processor for record in self._kept.values()}))
            warnings.warn(
                f"No record in {self._project} fits this model, shapes, targets and choice of "
                f"--no-winograd. They were made for: {processors}.",
                stacklevel=1,
            )

    def _names(self, problem: Recorded) -> list[str]:
        return workload_names(
            problem.key if isinstance(problem, GpuProblem) else key_of(problem), self._winograd
        )

    def _path(self, workload: str) -> Path:
        return self._folder / f"{workload}.jsonl"

    def _lock(self) -> FileLock:
        return FileLock(self._folder / "lock", is_singleton=True)

    def _newest_winner(self, names: Sequence[str]) -> Record | None:
        cached = [[record for record in self._records(name) if record.kind == "winner"] for name in names]
        return _newest([*(winners[-1] for winners in cached if winners), *map(self._kept.get, names)])

    def _records(self, workload: str) -> list[Record]:
        if workload not in self._cached:
            path = self._path(workload)
            records = self._usable(_lines(path.read_bytes()) if path.exists() else [], self._folder)
            self._cached[workload] = [record for record in records if record.workload == workload]
        return self._cached[workload]

    def _usable(self, lines: Sequence[bytes], place: Path) -> list[Record]:
        records = []
        for line in lines:
            try:
                records.append(Record.parse(line))
            except Unusable as error:
                self._skipped[place, error.args[0]] += 1
        return records


def _newest(records: Iterable[Record | None]) -> Record | None:
    return max(filter(None, records), key=lambda record: record.time, default=None)


def _lines(content: bytes) -> list[bytes]:
    return [line for line in map(bytes.strip, content.removeprefix(b"\xef\xbb\xbf").splitlines()) if line]


def _fault(line: bytes) -> str | None:
    try:
        Record.parse(line)
    except Unusable as error:
        return error.args[0]
    return None


def _project_lines(path: Path) -> list[bytes]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PROJECT_BYTES + 1)
    except OSError as error:
        raise SlicewrightError(f"Cannot read the records {path}: {error.strerror}.") from None
    if len(content) > MAX_PROJECT_BYTES:
        raise SlicewrightError(f"The records {path} are over the limit of {MAX_PROJECT_BYTES >> 20} MiB.")
    lines = _lines(content)
    if lines and not any(line.startswith(b"{") and FORMAT.encode() in line for line in lines):
        raise SlicewrightError(
            f"{path} holds no tuning records, which are lines of JSON in UTF-8 written by "
            "`slicewright tune --records`. It is left as it is."
        )
    return lines


def _replace(path: Path, lines: Sequence[bytes]) -> None:
    write_file(path, b"".join(line + b"\n" for line in lines))
