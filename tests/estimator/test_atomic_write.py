import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from knn_numba.estimator.atomic import atomic_write

STALLED = """
import sys
from knn_numba.estimator.atomic import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(b"rows")
    print(flush=True)
    input()
"""
needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")


def write(path, content, error=None):
    with atomic_write(path) as file:
        file.write(content)
        if error:
            raise error


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path):
    path = tmp_path / "out"
    write(path, b"old")
    with pytest.raises(KeyboardInterrupt):
        write(path, b"new", KeyboardInterrupt)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@needs_modes
def test_links_and_permissions_survive(tmp_path):
    path, link = tmp_path / "out", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write(link, b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_file_may_be_closed_early(tmp_path):
    with atomic_write(tmp_path / "out") as file, file:
        file.write(b"new")
    assert (tmp_path / "out").read_bytes() == b"new"


def test_errors_name_the_path_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent[/\\]+out'"):
        write(tmp_path / "absent" / "out", b"")
    with pytest.raises(OSError, match="Not a regular file"):
        write(tmp_path, b"")


def stalled_write(path):
    """Return another process, which is in the middle of a write until it is sent a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", STALLED, path], **pipes)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("stop", [subprocess.Popen.terminate, subprocess.Popen.kill])
@pytest.mark.parametrize("name", ["monday", "tuesday"])
def test_the_next_write_removes_the_draft_of_a_killed_one(tmp_path, stop, name):
    with stalled_write(tmp_path / "monday") as process:
        stop(process)
        process.wait()
    assert len(list(tmp_path.iterdir())) == 1
    write(tmp_path / name, b"new")
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_write_spares_the_draft_of_another_process(tmp_path):
    with stalled_write(path := tmp_path / "out") as process:
        write(path, b"first")
        process.communicate(b"\n")
    assert (process.returncode, path.read_bytes()) == (0, b"rows")


def test_threads_spare_each_other_s_drafts(tmp_path):
    paths = [tmp_path / str(number) for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: write(path, path.name.encode()), paths))
    assert {path.read_text() for path in tmp_path.iterdir()} == {path.name for path in paths}


@needs_modes
@pytest.mark.parametrize("mode", [0o400, 0o600, 0o640, 0o666])
def test_a_draft_is_never_more_open_than_the_old_file(tmp_path, monkeypatch, mode):
    def watched(*arguments, opener=os.open):
        descriptor = opener(*arguments)
        first_modes.append(os.fstat(descriptor).st_mode & 0o777)
        return descriptor

    (path := tmp_path / "out").touch()
    path.chmod(mode)
    first_modes = []
    monkeypatch.setattr(os, "open", watched)
    write(path, b"new")
    assert first_modes == [mode & 0o700]
    assert path.stat().st_mode & 0o777 == mode


@needs_modes
def test_a_group_s_rights_do_not_pass_to_another(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    groups = {os.getegid() + 1} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("needs a second group")
    (path := tmp_path / "out").touch()
    os.chown(path, -1, group := groups.pop())
    path.chmod(0o640)
    write(path, b"new")
    assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (group, 0o640)
    monkeypatch.setattr(os, "chown", refuse)
    write(path, b"newer")
    assert path.stat().st_mode & 0o777 == 0o600
