"""Tuning and profiling through TVM's own tracker and servers, all on 127.0.0.1."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
import tvm.rpc
from support.command import slicewright_command
from support.gpu import needs_opencl
from support.models import assert_matches
from support.tuning import CORE, INPUTS, small_model, spoil_candidates, stored

import slicewright
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.tuning import finals, trials
from slicewright.targets.cpu import host_instruction_set
from slicewright.targets.workers import farm

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    pytest.importorskip("tornado")
    environment = os.environ | {"TVM_USE_RUNTIME_LIB": "1", "TMPDIR": str(tmp_path_factory.mktemp("boards"))}

    def start(program, port, *flags):
        command = [sys.executable, "-m", f"tvm.exec.{program}", "--host", HOST, "--silent", *flags]
        process = subprocess.Popen(
            [*command, f"--port={port}", f"--port-end={port + 1}"], env=environment, start_new_session=True
        )
        stack.callback(lambda: process.returncode is None and kill(process))
        return process

    def wait_for(condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert time.monotonic() < deadline and tracker.poll() is None
            time.sleep(0.1)

    def listening(port):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    with ExitStack() as stack:
        port = free_port()
        tracker = start("rpc_tracker", port)
        wait_for(lambda: listening(port))
        flags = "--key=board", f"--tracker={HOST}:{port}"
        servers = [start("rpc_server", free_port(), *flags) for _ in range(2)]
        lone = free_port()
        start("rpc_server", lone, "--key=board")
        client = tvm.rpc.connect_tracker(HOST, port)
        wait_for(lambda: len(client.summary()["server_info"]) == 2 and listening(lone))
        yield SimpleNamespace(
            tracker=f'tracker = "{HOST}:{port}"', servers=servers, server=f'server = "{HOST}:{lone}"'
        )


def platform(folder, address, key="board", cores=CORE):
    cpu = f'[processors.cpu]\nisa = "{host_instruction_set().name}"\ncores = [{cores}]\nwatts = 2.0'
    (folder / "board.toml").write_text(f'[rpc]\n{address}\nkey = "{key}"\n{cpu}')
    return "--platform", folder / "board.toml"


def test_tuning_uses_both_servers_and_outlives_one(boards, tmp_path, monkeypatch):
    """One is killed while both hold a batch, and a candidate crashes on the other."""
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path))
    monkeypatch.setattr(finals, "MOST_ROUNDS", 0)
    monkeypatch.setattr(finals, "_LONGEST_FINAL", 0)
    monkeypatch.setattr("slicewright.pipeline.tuning.search.BATCH", 2)
    monkeypatch.setattr("slicewright.pipeline.tuning.session._RACE_SECONDS", (0.01, 0.01))
    monkeypatch.setattr(trials.Batch, "timeout", 600)
    spoil_candidates(monkeypatch, tmp_path, "crashes")
    both, links = threading.Barrier(2, lambda: kill(boards.servers[0]), 600), []
    measure = trials.Batch.measure

    def measure_and_kill(batch, link):
        links.append(link)
        if len(links) <= 2:
            both.wait()
        return measure(batch, link)

    monkeypatch.setattr(trials.Batch, "measure", measure_and_kill)
    result = slicewright_command(
        "tune", small_model(tmp_path), *platform(tmp_path, boards.tracker), "--trials", 6
    )
    assert "New trials: 6, of which 1 failed" in result.stdout, result.stderr
    assert "Measuring on 2 devices" in result.stderr
    assert "dropped out" in result.stderr
    assert len(links) == 4  # three batches, and the one that was lost
    assert len(stored(tmp_path, "trial")) == 6


@needs_opencl
@pytest.mark.slow
def test_a_gpus_kernels_are_measured_there(boards, tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path))
    flags = *platform(tmp_path, boards.server), "--targets", "opencl", "--trials", 2
    result = slicewright_command("tune", small_model(tmp_path), *flags)
    assert "New trials: 2" in result.stdout, result.stderr
    assert "Measuring on" in result.stderr
    assert [record.ratio > 0 for record in stored(tmp_path, "trial")] == [True, True]


def test_compile_and_profile_measure_there(boards, tmp_path):
    model, flags, bundle = small_model(tmp_path), platform(tmp_path, boards.tracker), tmp_path / "out"
    result = slicewright_command("compile", model, *flags, "-o", bundle)
    assert result.code == 0, result.stderr
    assert not LoadedBundle(bundle).processors[0].present
    assert LoadedBundle(bundle).variants[0].plan.measured_seconds > 0

    result = slicewright_command(
        "profile", bundle, *platform(tmp_path, boards.server), "--objective", "energy", "--seconds", "0.1"
    )
    assert "Measuring on" in result.stderr
    plan = LoadedBundle(bundle).variants[0].plan
    assert (plan.request.objective, plan.joules > 0) == ("energy", True)
    assert_matches(slicewright.load(bundle).run(INPUTS), model, INPUTS)


def test_what_stands_in_the_way_is_named(boards, tmp_path, monkeypatch):
    monkeypatch.setattr(farm, "GRACE_SECONDS", 0)
    model = small_model(tmp_path)
    result = slicewright_command("tune", model, *platform(tmp_path, boards.tracker, cores=4000))
    assert (result.code, "core 4000 is not among" in result.stderr) == (1, True)
    result = slicewright_command("tune", model, *platform(tmp_path, boards.tracker, key="bored"))
    assert (result.code, "its keys are 'board'" in result.stderr) == (1, True)

    with socket.socket() as closed:  # the port is ours, and nothing listens on it
        closed.bind((HOST, 0))
        for kind in ("tracker", "server"):
            flags = platform(tmp_path, f'{kind} = "{HOST}:{closed.getsockname()[1]}"')
            result = slicewright_command("compile", model, *flags, "-o", tmp_path / "out")
            assert (result.code, "No device of" in result.stderr) == (0, True)
            assert LoadedBundle(tmp_path / "out").variants[0].plan.seconds is None
