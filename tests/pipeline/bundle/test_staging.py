import errno
import os
import signal
import subprocess
import sys

import pytest

from slicewright import SlicewrightError
from slicewright.pipeline.bundle import staging
from slicewright.pipeline.bundle.integrity import describe_file
from slicewright.pipeline.bundle.manifest import Manifest, read_manifest, write_manifest
from slicewright.pipeline.bundle.staging import staged


def fill(folder, name):
    library = folder / f"{name}-0123456789abcdef.so"
    library.write_text(name)
    files = {library.name: describe_file(library)}
    write_manifest(folder, Manifest(name=name, processors=[], variants=[], files=files))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def output(tmp_path):
    with staged(tmp_path / "out") as folder:
        fill(folder, "old")
    return tmp_path / "out"


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("truncated", [False, True])
def test_a_bundle_is_replaced_and_the_users_files_in_it_stay(output, can_exchange, truncated, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(staging, "_exchange", lambda first, second: False)
    if truncated:
        os.truncate(output / "manifest.json", 50)
    (output / "notes").mkdir()
    (output / "notes" / "a.txt").write_text("mine")
    (output / "in.npz").write_text("mine too")
    with staged(output) as folder:
        fill(folder, "new")
        assert (output / "old-0123456789abcdef.so").exists()
    assert names(output) == ["in.npz", "manifest.json", "new-0123456789abcdef.so", "notes"]
    assert (output / "notes" / "a.txt").read_text() == "mine"
    assert names(output.parent) == ["out"]


@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), SlicewrightError)],
)
def test_a_failure_leaves_the_old_bundle_and_nothing_else(output, error, raised):
    with pytest.raises(raised), staged(output) as folder:
        fill(folder, "new")
        raise error
    assert read_manifest(output).name == "old"
    assert names(output.parent) == ["out"]


def test_a_kill_leaves_the_old_bundle_and_the_next_compile_tidies_up(output):
    script = (
        "import os, pathlib, sys\nfrom slicewright.pipeline.bundle.staging import staged\n"
        "with staged(pathlib.Path(sys.argv[1])) as folder:\n"
        "    (folder / 'half').touch()\n    os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, output]).returncode == -signal.SIGKILL
    assert read_manifest(output).name == "old"
    assert len(names(output.parent)) == 2
    with staged(output) as folder:
        fill(folder, "new")
    assert names(output.parent) == ["out"]


def test_two_compiles_to_one_path_leave_the_later_one_whole(output):
    with staged(output) as slow:
        fill(slow, "slow")
        with staged(output) as quick:
            fill(quick, "quick")
    assert names(output) == ["manifest.json", "slow-0123456789abcdef.so"]


@pytest.mark.parametrize("file", ["out", "out/thesis.tex", "out/manifest.json"])
def test_what_is_not_a_bundle_is_never_replaced(file, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text('{"name": "a web app", "version": 1}')
    with pytest.raises(SlicewrightError, match="not a bundle"), staged(tmp_path / "out"):
        pytest.fail("compiling began")
    assert "web app" in (tmp_path / file).read_text()


def test_a_link_to_a_bundle_stays_a_link(output):
    link = output.with_name("current")
    link.symlink_to(output)
    with staged(link) as folder:
        fill(folder, "new")
    assert link.is_symlink() and read_manifest(output).name == "new"


def test_the_working_folder_is_not_pulled_from_under_the_user(output, monkeypatch):
    monkeypatch.chdir(output)
    with pytest.raises(SlicewrightError, match="working folder"), staged(output):
        pytest.fail("compiling began")
