"""Jobs on made-up devices that come and go, and the platform file's `[rpc]` table."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from slicewright import SlicewrightError
from slicewright.targets.resolve import resolve_targets
from slicewright.targets.workers import farm
from slicewright.targets.workers.farm import Farm, ThisMachine
from slicewright.targets.workers.link import LinkLost


class Board:
    name, closed = "a board", False

    def share(self, paths):
        pass

    def close(self):
        self.closed = True


def farm_of(boards, greet=lambda link: None):
    """Each of `boards` can be opened once."""
    left = list(boards)

    def worth_opening(in_use):
        if not left and not in_use:
            raise LinkLost("all gone")
        return bool(left)

    devices = SimpleNamespace(
        name="boards", local=False, worth_opening=worth_opening, open=lambda: left.pop(0)
    )
    return closing(Farm(devices, greet))


def test_a_silent_devices_job_goes_to_another():
    boards, used, wake = [Board(), Board()], [], threading.Event()

    def job(link):
        used.append(link)
        return wake.wait() if len(used) == 1 else "answered"

    with farm_of(boards) as pool:
        assert pool.run(job, [], timeout=0.5) == "answered"
        wake.set()
    assert set(used) == set(boards)


def test_a_device_that_is_refused_gets_no_work():
    bad, good = Board(), Board()

    def greet(link):
        if link is bad:
            raise SlicewrightError("another CPU")

    with farm_of([bad, good], greet) as pool:
        assert pool.run(lambda link: link, [], 600) is good
    assert bad.closed


def test_devices_are_given_back_and_taken_again(monkeypatch):
    monkeypatch.setattr(farm, "LEASE_SECONDS", 0.2)
    boards = [Board() for _ in range(1000)]
    with farm_of(boards) as pool:
        while not boards[0].closed:
            pool.run(lambda link: None, [], 600)
        assert pool.run(lambda link: link, [], 600) is not boards[0]


@pytest.mark.parametrize(("count", "message"), [(1, "No device of boards"), (9, "One job has cost 4")])
def test_losing_every_device_ends_the_wait(monkeypatch, count, message):
    def lose(link):
        raise LinkLost("reset")

    monkeypatch.setattr(farm, "GRACE_SECONDS", 0 if count == 1 else 600)
    with farm_of(Board() for _ in range(count)) as pool, pytest.raises(SlicewrightError, match=message):
        pool.run(lose, [], 600)


def test_refusals_that_overlap_end_the_wait(monkeypatch):
    """Each greeting lasts until the next device is being greeted, so one always is."""
    monkeypatch.setattr(farm, "GRACE_SECONDS", 0)
    boards, greeted, turn = [Board() for _ in range(20)], [], threading.Condition()

    def refuse(link):
        with turn:
            greeted.append(link)
            turn.notify_all()
            turn.wait_for(lambda: link is not greeted[-1] or link is boards[-1], timeout=5)
        raise SlicewrightError("another CPU")

    with farm_of(boards, refuse) as pool, pytest.raises(SlicewrightError, match="another CPU"):
        pool.run(lambda link: None, [], 600)
    assert len(greeted) < len(boards)


def test_a_worker_that_cannot_start_says_why():
    link = ThisMachine("absent_module").open()
    with closing(link), pytest.raises(SlicewrightError, match="No module named absent_module"):
        link.call("greet")


CPU = '[processors.cpu]\nisa = "neon"\ncores = "0-3"'


def test_everything_behind_rpc_is_another_machines(tmp_path):
    (tmp_path / "board.toml").write_text(f'[rpc]\nserver = "127.0.0.1:9090"\n{CPU}')
    cpu, part, gpu = resolve_targets("cpu,cpu@1,gpu", tmp_path / "board.toml")
    assert (cpu.cpu.threads, part.cpu.threads, part.cpu.isa.name) == (4, 1, "neon")
    assert not any(processor.present for processor in (cpu, part, gpu))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"[rpc]\n{CPU}", "either `tracker` or `server`"),
        (f'[rpc]\nserver = "127.0.0.1"\n{CPU}', "not a host and a port"),
        (f'[rpc]\nserver = "127.0.0.1:99999"\n{CPU}', "not a host and a port"),
        (f'[rpc]\ntracker = "127.0.0.1:9190"\n{CPU}', "needs the `key`"),
        ('[rpc]\nserver = "127.0.0.1:9090"', "`isa` and `cores`"),
        ('[rpc]\nserver = "127.0.0.1:9090"\n[processors.cpu]\nisa = "neon"', "`isa` and `cores`"),
    ],
)
def test_an_incomplete_rpc_table_is_refused(tmp_path, text, message):
    (tmp_path / "board.toml").write_text(text)
    with pytest.raises(SlicewrightError, match=message):
        resolve_targets("cpu", tmp_path / "board.toml")
