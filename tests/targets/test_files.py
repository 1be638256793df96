"""A file is replaced whole or not at all."""

import os

import pytest
from support.damage import room_for

from slicewright.targets.files import replace_files, replacing, write_file


@pytest.fixture
def path(tmp_path):
    (tmp_path / "result").write_text("earlier")
    return tmp_path / "result"


def test_a_full_disk_names_the_file_and_leaves_it(path):
    with room_for(100), pytest.raises(OSError, match=r"too large: .*result"):
        write_file(path, bytes(200))
    assert (path.read_text(), list(path.parent.iterdir())) == ("earlier", [path])


def test_an_interruption_leaves_it(path):
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (path.read_text(), list(path.parent.iterdir())) == ("earlier", [path])


def test_several_are_replaced_only_if_all_fit(path):
    with room_for(100), pytest.raises(OSError, match="large"):
        replace_files({path: "later", path.with_name("large"): bytes(200)})
    assert (path.read_text(), list(path.parent.iterdir())) == ("earlier", [path])


def test_links_and_permissions_stay(path):
    link = path.with_name("n" * 255)
    link.symlink_to(path)
    path.chmod(0o600)
    write_file(link, "später")
    assert (link.is_symlink(), path.read_bytes().decode(), path.stat().st_mode & 0o777) == (
        True,
        "später",
        0o600,
    )
    path.chmod(0o444)
    with pytest.raises(PermissionError):
        write_file(path, "never")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(tmp_path / "pipe", "through")
        assert reader.read() == b"through"
