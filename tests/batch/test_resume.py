"""However a job stops, repeating it gives the same rows without scoring any twice."""

import errno
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from knn_numba import batch
from knn_numba.batch.jobs import work_folder as unfinished
from knn_numba.batch.writing import formats as writing

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SIZES = {"chunk_rows": 10, "part_rows": 20, "row_group_rows": 16}

# The process dies at the so-manieth step that puts anything on disk, with no chance to tidy up.
KILLED = f"""
import itertools, os, sys, knn_numba.batch
from knn_numba.runtime import steering
output, last, steps = sys.argv[1], int(sys.argv[2]), itertools.count()

def die(event, arguments):
    writes = event in ("os.rename", "os.mkdir", "os.remove") or event == "open" and arguments[2] & 3
    if writes and ".partial" in str(arguments[0]) and next(steps) == last:
        os._exit(9)

sys.addaudithook(die)
with steering.steer(everywhere=True, **{SIZES}):
    knn_numba.batch.predict("m.knn", "in*", output, neighbors=True)
"""


@pytest.fixture
def model(tmp_path, monkeypatch, steer):
    monkeypatch.chdir(tmp_path)
    steer(**SIZES)
    table = pd.DataFrame({"x": np.arange(100), "y": np.arange(100) + 0.5})
    table.to_csv("train.csv", index=False)
    table[:45].to_csv("in1.csv", index=False)
    table[45:].to_parquet("in2.parquet", row_group_size=12)
    return batch.fit("train.csv", "y", n_neighbors=1)


def interrupt_at(model, n_rows, inputs="in*", output="out.parquet", **options):
    def stop(rows, share):
        if rows >= n_rows:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        batch.predict(model, inputs, output, on_progress=stop, **options)


def finish(model, **options):
    summary = batch.predict(model, "in*", "out.parquet", **options)
    assert list(pd.read_parquet("out.parquet")["prediction"]) == list(np.arange(100) + 0.5)
    assert not list(Path().glob(".*"))
    return summary.resumed


def kept(name):
    (path,) = Path(".out.parquet.partial").glob(f"*/{name}")
    return path


def part(number):
    return kept(f"parts/part-00000000-{number:08}.arrow")


def contents(output):
    path = Path(output)
    return (
        {each.name: each.read_bytes() for each in path.iterdir()}
        if path.is_dir()
        else path.read_bytes()
    )


def test_interrupted_twice_with_a_torn_receipt(model):
    interrupt_at(model, 30)
    receipt = kept("receipts/0-2.json")
    receipt.write_bytes(receipt.read_bytes()[:-7])
    interrupt_at(model, 70)
    assert finish(model) == 70


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet", "/"])
@pytest.mark.parametrize("n_rows", [10, 60, 100])
def test_an_interrupted_job_resumes_to_the_same_bytes(model, suffix, n_rows):
    batch.predict(model, "in*", f"whole{suffix}", neighbors=True, n_jobs=2)
    interrupt_at(model, n_rows, output=f"out{suffix}", neighbors=True)
    summary = batch.predict(model, "in*", f"out{suffix}", neighbors=True, n_jobs=1)
    assert summary.resumed == n_rows - n_rows % (20 if suffix == "/" else 10)
    assert contents(f"out{suffix}") == contents(f"whole{suffix}")


@pytest.mark.parametrize("suffix", [".parquet", "/"])
def test_a_job_that_is_killed_at_any_step_resumes_to_the_same_bytes(model, suffix):
    model.save("m.knn")
    batch.predict(model, "in*", f"whole{suffix}", neighbors=True)
    resumed = set()
    for step in range(3, 100, 13 if sys.platform == "win32" else 7):
        output = f"out{step}{suffix}"
        status = subprocess.run([sys.executable, "-c", KILLED, output, str(step)], check=False)
        if not status.returncode:
            break
        assert status.returncode == 9
        assert not Path(output).exists() or contents(output) == contents(f"whole{suffix}")
        # A job that was killed as it tidied up has written its output, and may leave debris.
        with warnings.catch_warnings(action="ignore" if Path(output).exists() else "error"):
            resumed.add(batch.predict(model, "in*", output, neighbors=True).resumed)
        assert contents(output) == contents(f"whole{suffix}")
    assert len(resumed) > 1
    assert not list(Path().glob(".*"))


def test_full_disk(model, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(writing.Writer, "write", fail)
        with pytest.raises(OSError, match="No space"):
            batch.predict(model, "in*", "out.parquet")
    assert finish(model) <= 10


@pytest.mark.parametrize("n_bytes", [100, 1_000])
def test_a_write_that_the_system_cuts_short(model, n_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    batch.predict(model, "in*", "warm.parquet")  # The limit would cut the kernel cache short too.
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            batch.predict(model, "in*", "out.parquet")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert bool(finish(model)) == (n_bytes > 100)


def test_with_resume_a_changed_job_is_refused(model):
    interrupt_at(model, 30)
    with pytest.raises(ValueError, match="the model changed"):
        finish(batch.fit("train.csv", "y", n_neighbors=2), resume=True)
    with pytest.raises(ValueError, match="the options changed"):
        batch.predict(model, "in*", "out.parquet", resume=True, keep="x")
    Path("in1.csv").write_text("x\n1\n")
    with pytest.raises(ValueError, match="the input changed"):
        finish(model, resume=True)


def test_a_mistyped_job_and_a_small_trial_cost_no_finished_rows(model):
    interrupt_at(model, 70)
    with pytest.warns(UserWarning, match="afresh: the options changed.* its 70 finished rows"):
        interrupt_at(model, 10, keep="x")
    with pytest.warns(UserWarning, match="afresh: the input changed"):
        assert batch.predict(model, "in1.csv", "out.parquet").resumed == 0
    assert finish(model) == 70


def test_a_job_with_new_input_starts_afresh_and_leaves_nothing(model):
    rows = Path("in1.csv").read_bytes()
    Path("in1.csv").write_text("x,y\n" + "7,0\n" * 45)
    interrupt_at(model, 30)
    Path("in1.csv").write_bytes(rows)
    with pytest.warns(UserWarning, match="afresh: the input changed"):
        assert finish(model) == 0


def test_jobs_that_keep_failing_do_not_pile_up(model):
    interrupt_at(model, 30)
    with pytest.warns(UserWarning, match="afresh"):
        interrupt_at(model, 10, keep="x")
    with pytest.warns(UserWarning, match="afresh"):
        interrupt_at(model, 20, keep="y")
    with pytest.warns(UserWarning, match="with 10 finished rows, is deleted"):
        interrupt_at(model, 10, neighbors=True)
    assert len(list(Path(".out.parquet.partial").glob("*/parts"))) == 3
    with pytest.warns(UserWarning, match="Resuming.* its 20 finished rows"):
        assert finish(model) == 30


def test_another_version_starts_afresh(model, monkeypatch):
    interrupt_at(model, 30)
    monkeypatch.setattr(unfinished, "__version__", "99")
    with pytest.warns(UserWarning, match="afresh: the version of knn_numba changed"):
        assert finish(model) == 0


def test_a_damaged_description_starts_afresh(model):
    interrupt_at(model, 30)
    kept("job.json").write_bytes(b"\xff{")
    with pytest.raises(ValueError, match=r"Cannot resume.* damaged"):
        finish(model, resume=True)
    with pytest.warns(UserWarning, match="afresh.* damaged"):
        assert finish(model) == 0


def test_only_a_damaged_part_is_scored_again(model):
    interrupt_at(model, 30)
    damaged = bytearray(part(1).read_bytes())
    damaged[-20] ^= 1
    part(1).write_bytes(damaged)
    assert finish(model) == 20


@pytest.mark.parametrize(("escape", "cell"), [(True, "'=A1"), (False, "=A1")])
def test_escaping_may_change_for_the_finished_rows_too(model, escape, cell):
    Path("in1.csv").write_text("x,note\n" + "1,=A1\n" * 45)
    interrupt_at(model, 30, "in1.csv", "out.csv", keep="note", escape=not escape)
    assert batch.predict(model, "in1.csv", "out.csv", keep="note", escape=escape).resumed == 30
    assert list(pd.read_csv("out.csv")["note"]) == [cell] * 45


def test_skipped_rows_never_reach_a_job_that_is_to_stop_at_them(model):
    Path("in1.csv").write_text("x,y\noops,0\n" + "1,0\n" * 44)
    interrupt_at(model, 30, on_error="skip")
    with pytest.warns(UserWarning, match="--on-error"), pytest.raises(ValueError, match="oops"):
        finish(model)
    assert batch.predict(model, "in*", "out.parquet", on_error="skip").resumed == 30


def test_a_frame_is_never_taken_for_an_earlier_one(model):
    interrupt_at(model, 30, pd.DataFrame({"x": [0] * 50}))
    assert batch.predict(model, pd.DataFrame({"x": [9] * 50}), "out.parquet").resumed == 0
    assert set(pd.read_parquet("out.parquet")["prediction"]) == {9.5}


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes")
def test_the_work_is_no_more_open_than_the_output(model):
    def look(rows, share):
        work = Path(".out.parquet.partial")
        with_rows = [*work.glob("*/parts/*"), *work.glob("*/.*")]
        modes.update(path.stat().st_mode & 0o777 for path in [work, kept("parts"), *with_rows])

    Path("out.parquet").touch(0o600)
    modes = set()
    finish(model, on_progress=look)
    assert modes == {0o700, 0o600}
    assert Path("out.parquet").stat().st_mode & 0o777 == 0o600


def test_two_jobs_cannot_share_an_output(model):
    def start_another(rows, share):
        with pytest.raises(ValueError, match="Another job"):
            batch.predict(model, "in*", "out.parquet")

    assert batch.predict(model, "in*", "out.parquet", on_progress=start_another).rows == 100


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(model, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, "Not here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.raises(ValueError, match=r"file system of out\.csv has no file locks"):
        batch.predict(model, "in*", "out.csv")
    assert not list(Path().glob(".*"))


def test_one_job_is_one_thread(model):
    def look(rows, share):
        seen.update(threading.enumerate())

    before, seen = set(threading.enumerate()), set()
    batch.predict(model, "in*", "out.csv.gz", neighbors=True, n_jobs=1, on_progress=look)
    assert seen == before
    batch.predict(model, "in*", "out.csv.gz", n_jobs=2, on_progress=look)
    assert seen > before


def test_our_parquet_has_checksums(model):
    batch.predict(model, "in*", "out.parquet")
    damaged = bytearray(Path("out.parquet").read_bytes())
    column = pq.read_metadata("out.parquet").row_group(0).column(0)
    damaged[column.data_page_offset + column.total_compressed_size - 3] ^= 1
    Path("out.parquet").write_bytes(damaged)
    with pytest.raises(OSError, match="CRC"):
        pq.read_table("out.parquet", page_checksum_verification=True)
