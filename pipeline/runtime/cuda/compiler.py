"""Compiles CUDA source with nvcc or else NVRTC, without fast math, and keeps each module in the cache."""

import ctypes
import hashlib
import importlib.util
import io
import math
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slicewright.pipeline.runtime.errors import DeviceError
from slicewright.targets.cache import cache_folder, read_entry, write_entry

_NVRTC_NAMES = ("libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2")
_MODULE_KERNELS = 16  # starting nvcc takes as long as compiling three kernels


class CompilerError(DeviceError):
    """There is no compiler, or it refused."""


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    ptx: bytes
    report: bytes  # ptxas's, on registers and spills


def capability(architecture: str) -> int:
    """90 for "sm_90" and "sm_90a"."""
    return int(re.sub(r"\D", "", architecture))


def compile_kernels(preamble: str, sources: Sequence[str], architecture: str) -> list[Compiled]:
    """Modules that share the sources out."""
    count = math.ceil(len(sources) / _MODULE_KERNELS)
    texts = [preamble + "".join(sources[number::count]) for number in range(count)]
    try:
        compiler = find_compiler()
    except CompilerError:
        # A machine that no longer has a compiler can still run what any compiled.
        cached = [_read_cached(_source_key(text, architecture) + "-*") for text in texts]
        if not all(cached):
            raise
        return list(filter(None, cached))
    version = hashlib.sha256(compiler.version()).hexdigest()[:16]

    def module(text: str) -> Compiled:
        name = f"{_source_key(text, architecture)}-{version}"
        if (compiled := _read_cached(name)) is None:
            compiled = compiler.compile(text, architecture)
            _write_cached(name, compiled)
        return compiled

    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        return list(pool.map(module, texts))
    finally:
        pool.shutdown(cancel_futures=True)


def _source_key(text: str, architecture: str) -> str:
    settings = [architecture, os.environ.get("NVCC_PREPEND_FLAGS"), os.environ.get("NVCC_APPEND_FLAGS")]
    return hashlib.sha256(f"{settings}{text}".encode()).hexdigest()


def _read_cached(pattern: str) -> Compiled | None:
    with suppress(OSError):
        for content in filter(None, map(read_entry, cache_folder("cuda").glob(pattern))):
            with zipfile.ZipFile(io.BytesIO(content)) as entry:
                return Compiled(entry.read("cubin"), entry.read("ptx"), entry.read("report"))
    return None


def _write_cached(name: str, compiled: Compiled) -> None:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as entry:
        for member, content in vars(compiled).items():
            entry.writestr(member, content)
    with suppress(OSError):
        write_entry(cache_folder("cuda") / name, archive.getvalue())


class Nvcc:
    def __init__(self, program: str) -> None:
        self._program = program

    def version(self) -> bytes:
        return subprocess.run([self._program, "--version"], capture_output=True, check=False).stdout

    def compile(self, source: str, architecture: str) -> Compiled:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "kernel.cu").write_text(source, encoding="utf-8")
            command = [
                self._program,
                "-cubin",
                f"-arch={architecture}",
                "-w",
                "-Xptxas=-v",
                "--keep",
                "kernel.cu",
            ]
            done = subprocess.run(command, cwd=scratch, capture_output=True, check=False)
            if done.returncode:
                raise CompilerError(f"nvcc says: {done.stderr.decode(errors='replace').strip()[:400]}")
            (cubin, *_), (ptx, *_) = (sorted(Path(scratch).glob(form)) for form in ("*.cubin", "*.ptx"))
            return Compiled(cubin.read_bytes(), ptx.read_bytes(), done.stdout + done.stderr)


class Nvrtc:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def version(self) -> bytes:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        return f"NVRTC {major.value}.{minor.value}".encode()

    def compile(self, source: str, architecture: str) -> Compiled:
        program = ctypes.c_void_p()
        if self._library.nvrtcCreateProgram(
            ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None
        ):
            raise CompilerError("NVRTC could not start")
        try:
            options = [f"--gpu-architecture={architecture}".encode(), b"-w", b"--ptxas-options=-v"]
            failed = self._library.nvrtcCompileProgram(
                program, len(options), (ctypes.c_char_p * len(options))(*options)
            )
            log = self._output(program, "ProgramLog").rstrip(b"\0")
            if failed:
                raise CompilerError(f"NVRTC says: {log.decode(errors='replace').strip()[:400]}")
            return Compiled(self._output(program, "CUBIN"), self._output(program, "PTX").rstrip(b"\0"), log)
        finally:
            self._library.nvrtcDestroyProgram(ctypes.byref(program))

    def _output(self, program: ctypes.c_void_p, name: str) -> bytes:
        size = ctypes.c_size_t()
        self._library[f"nvrtcGet{name}Size"](program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        if self._library[f"nvrtcGet{name}"](program, content):
            raise CompilerError(f"NVRTC gave no {name}")
        return content.raw


def find_compiler() -> Nvcc | Nvrtc:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    if program := shutil.which("nvcc") or shutil.which("nvcc", path=f"{toolkit}/bin"):
        return Nvcc(str(Path(program).absolute()))
    if nvrtc := find_nvrtc():
        return nvrtc
    raise CompilerError("neither nvcc nor NVRTC is installed")


def find_nvrtc() -> Nvrtc | None:
    """The system's, or else that of NVIDIA's Python package, which PyTorch's CUDA builds bring along."""
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations or [] if package else []
    installed = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*")]
    for name in (*_NVRTC_NAMES, *installed):
        with suppress(OSError):
            if isinstance(name, Path):
                # NVRTC opens this by its bare name, which only finds a library that is loaded already.
                for builtins in name.parent.glob("libnvrtc-builtins.so.*"):
                    ctypes.CDLL(str(builtins))
            return Nvrtc(ctypes.CDLL(str(name)))
    return None
