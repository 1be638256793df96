"""`--dump-ir`: the module after each pass, and the kernels' source."""

from collections.abc import Mapping
from pathlib import Path

import tvm

from slicewright.pipeline.backends.protocol import Backend
from slicewright.pipeline.bundle.manifest import variant_file
from slicewright.pipeline.ir.program import PROGRAMS, Program
from slicewright.pipeline.ir.text import module_text
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Kind


class Dump:
    """Each file is written when its pass ends, so a compile that fails leaves those before the fault."""

    def __init__(self, folder: Path, variant: int, backends: Mapping[Kind, Backend]) -> None:
        self._folder, self._variant, self._backends = folder, variant, backends
        self._written: dict[Kind, Program] = {}

    def write(self, number: int, name: str, module: tvm.IRModule) -> None:
        self._write(f"{number:02}-{name}.txt", module_text(module, comments=True))
        for kind, program in (PROGRAMS.get(module) or {}).items():
            if kind in self._backends and program is not self._written.get(kind):
                self._written[kind] = program
                for file, text in self._backends[kind].sources(program).items():
                    self._write(file, text)

    def _write(self, name: str, text: str) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / variant_file(name, self._variant)).write_text(text, encoding="utf-8")
        except OSError as error:
            raise SlicewrightError(
                f"Cannot write to {self._folder}: {error.strerror}. Choose another --dump-ir."
            ) from error
