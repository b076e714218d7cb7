import contextlib
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from fastsgd.core.errors import StorageError
from fastsgd.core.scratch import atomic_output, check_writable, nameless_file, scratch_folder

HOLD = """
import sys
from fastsgd.core.scratch import atomic_output, nameless_file, scratch_folder
with scratch_folder(sys.argv[1]) as folder, atomic_output(sys.argv[1] + "/out") as file, nameless_file(sys.argv[1]):
    (folder / "run").write_text("rows")
    file.write(b"theirs")
    print(flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def other_run(folder):
    command, root = [sys.executable, "-c", HOLD, str(folder)], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        yield process


def own_run(folder):
    with scratch_folder(str(folder)), atomic_output(folder / "out") as file:
        file.write(b"ours")


def test_the_leftovers_of_a_killed_run_are_reclaimed(tmp_path):
    with other_run(tmp_path) as process:
        process.kill()
    assert len(list(tmp_path.iterdir())) == 2
    own_run(tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_a_live_run_is_not_disturbed(tmp_path):
    with other_run(tmp_path) as process:
        before = set(tmp_path.rglob("*"))
        own_run(tmp_path)
        assert set(tmp_path.rglob("*")) == before | {tmp_path / "out"}
    assert (process.returncode, (tmp_path / "out").read_bytes()) == (0, b"theirs")
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_an_interrupt_leaves_the_earlier_output_and_nothing_else(tmp_path):
    (tmp_path / "out").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), scratch_folder(str(tmp_path)), atomic_output(tmp_path / "out"):
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_replacing_an_output_keeps_its_permissions_and_a_link_to_it(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "out").symlink_to("real")
    own_run(tmp_path)
    assert (tmp_path / "out").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"ours"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600


@pytest.mark.parametrize(("name", "reason"), [(".", "it is a folder"), ("absent/out", "there is no folder")])
def test_an_output_that_cannot_be_written_is_found_beforehand(tmp_path, name, reason):
    with pytest.raises(StorageError, match=reason):
        check_writable(tmp_path / name)


def test_a_temporary_folder_that_is_gone_is_named_with_the_remedy(tmp_path):
    with pytest.raises(StorageError, match=r"gone.*temp_dir"):
        nameless_file(str(tmp_path / "gone"))
