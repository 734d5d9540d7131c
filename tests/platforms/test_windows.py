"""What differs on Windows. Most of it runs everywhere, since the outcome must not differ."""

import ctypes.util
import gzip
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import knn_numba
from knn_numba import batch
from knn_numba.batch.errors import as_typed
from knn_numba.batch.jobs.threads import read_ahead
from knn_numba.batch.reading.inputs import find_inputs
from knn_numba.runtime.threads import parallel_map

PROGRAM = [sys.executable, "-m", "knn_numba"]
only_windows = pytest.mark.skipif(sys.platform != "win32", reason="is about Windows alone")


def regressor(targets):
    return knn_numba.KNeighborsRegressor(1).fit([[0.0, 0], [9, 9]], targets)


def test_a_mapped_model_can_be_saved_over(tmp_path):
    path = tmp_path / "模型.knn"
    regressor([1.0, 2]).save(path)
    first = knn_numba.load(path, mmap_mode="r")
    first.save(path)
    second = knn_numba.load(path, mmap_mode="r")
    regressor([3.0, 4]).save(path)
    answers = [each.predict([[8.0, 8]])[0] for each in (first, second, knn_numba.load(path))]
    assert answers == [2, 2, 4]
    del first, second
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_file_does_not_show_which_system_wrote_it(tmp_path):
    regressor([1.0, 2]).save(tmp_path / "m.knn")
    with zipfile.ZipFile(tmp_path / "m.knn") as archive:
        assert {member.create_system for member in archive.infolist()} == {3}


@only_windows
def test_an_output_that_is_open_or_read_only_is_refused_before_any_work(cli, model):
    (output := Path("out.csv")).write_text("old")
    with output.open():
        said = cli("predict model.knn train.csv -o out.csv", status=1)
        assert "out.csv: It is open in some program" in said
    output.chmod(0o444)
    assert "out.csv: The file is read-only" in cli("predict model.knn train.csv -o out.csv", 1)
    Path("model.knn").chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        regressor([1.0, 2]).save("model.knn")
    assert output.read_text() == "old"
    assert not list(Path().glob(".*"))


@only_windows
def test_an_output_that_is_opened_during_a_job_loses_no_work(model):
    def read(rows, share):
        readers.append(output.open())

    (output := Path("out.csv")).write_text("old")
    fitted, readers = knn_numba.load("model.knn"), []
    with pytest.raises(PermissionError, match="open in some program"):
        batch.predict(fitted, "train.csv", output, on_progress=read)
    with readers.pop() as reader:
        assert reader.read() == "old"
    assert batch.predict(fitted, "train.csv", output).resumed == 4


def test_a_file_that_is_open_for_a_moment_is_waited_for(tmp_path):
    (path := tmp_path / "m.knn").touch()
    fitted = regressor([1.0, 2])
    threading.Timer(0.02, path.open().close).start()
    fitted.save(path)
    assert knn_numba.load(path).n_features_in_ == 2


def test_another_process_cannot_write_the_same_output(model):
    def start_another(rows, share):
        command = [*PROGRAM, "predict", "model.knn", "train.csv", "-o", "out.csv"]
        said.append(subprocess.run(command, capture_output=True).stderr)

    said = []
    batch.predict(knn_numba.load("model.knn"), "train.csv", "out.csv", on_progress=start_another)
    assert b"Another job is writing out.csv" in said[0]
    assert len(pd.read_csv("out.csv")) == 4
    assert not list(Path().glob(".*"))


def test_pipes_carry_utf_8_and_line_feeds(cli):
    def run(*words, given=b""):
        done = subprocess.run([*PROGRAM, *words], input=given, capture_output=True, check=True)
        assert b"\r" not in done.stderr
        return done.stdout.decode(), done.stderr.decode()

    table = "größe,宽,y\r\n0,0,niño\r\n9,9,東京\r\n".encode()
    _, said = run("fit", "-", "--target", "y", "-k", "1", "-o", "模型.knn", given=table)
    assert "模型.knn" in said
    shown, _ = run("info", "模型.knn")
    assert "宽" in shown
    assert "\r" not in shown
    written, _ = run("predict", "模型.knn", "-", "-o", "-", given=table)
    assert written == '"prediction"\n"niño"\n"東京"\n'


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_names_the_encoding(cli, model, encoding):
    Path("in.csv").write_bytes("\ufeffa,b,note\r\n9,9,東京\r\n".encode(encoding))
    cli("predict model.knn in.csv --keep note -o out.csv")
    assert pd.read_csv("out.csv").to_dict("list") == {"note": ["東京"], "prediction": ["high"]}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_doubled_carriage_return_adds_no_rows(cli, compress, steer):
    steer(csv_block_chars=42)  # A block ends between the two returns.
    Path("t.csv").write_text("x,y\n0,low\n9,high\n")
    Path("in.csv").write_bytes(compress(b"x\r\r\n" + b"9\r\r\n" * 2000))
    cli("fit t.csv --target y -k 1 -o model.knn")
    cli("predict model.knn in.csv -o out.csv")
    assert list(pd.read_csv("out.csv")["prediction"]) == ["high"] * 2000


def test_a_reader_that_leaves_ends_the_command_quietly(model):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*PROGRAM, "predict", "model.knn", "train.csv", "-o", "-"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_globs_and_names_that_are_not_ascii(cli, model):
    Path("données").mkdir()
    pd.DataFrame({"a": [0], "b": 0}).to_parquet("données/一.parquet")
    pd.DataFrame({"a": [9], "b": 9}).to_excel("données/二.xlsx", index=False)
    for litter in ("~$二.xlsx", "desktop.ini"):
        Path("données", litter).write_bytes(b"\0")
    cli("predict model.knn données/* -o 結果.parquet")
    assert list(pd.read_parquet("結果.parquet")["prediction"]) == ["low", "high"]


def test_a_glob_has_one_order_whatever_the_separator(tmp_path):
    for folder in (folders := ["B", "a", "a1"]):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "t.csv").touch()
    assert [Path(name).parent.name for name in find_inputs(tmp_path / "*/t.csv")] == folders


def test_times_with_a_zone_are_read_and_written(cli):
    if sys.platform == "win32" and not ctypes.util.find_library("icu"):
        pytest.skip("wine lacks icu.dll, where Windows keeps its time zones")
    times = pd.to_datetime(["2024-01-01", "2024-07-01"]).tz_localize("Europe/Paris")
    pd.DataFrame({"at": times, "y": ["cold", "hot"]}).to_parquet("t.parquet")
    cli("fit t.parquet --target y -k 1 -o model.knn")
    cli("predict model.knn t.parquet --keep at -o out.csv")
    assert list(pd.to_datetime(pd.read_csv("out.csv")["at"], utc=True)) == list(times)


@only_windows
def test_the_home_folder_and_quotes_suit_its_shells(cli, model, tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    cli(r"predict '~\model.knn' ~/tr*.csv -o ~/out.csv")
    assert Path("out.csv").exists()
    options = [("--dates", "dmy"), ("--missing", 'a&"b'), ("--drop", "unit price")]
    assert as_typed(options) == r'--dates dmy --missing "a&\"b" --drop "unit price"'


def press_ctrl_c(then):
    """Raise the signal on this thread, as Windows does on one of its own, and wait for ``then``."""
    then.wait(0.3)
    signal.raise_signal(signal.SIGINT)
    return then.wait(30)


@pytest.fixture
def noticed():
    """An event that is set once the main thread has handled Ctrl-C."""

    def handle(*_):
        event.set()
        raise KeyboardInterrupt

    event, earlier = threading.Event(), signal.signal(signal.SIGINT, handle)
    yield event
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_ends_the_wait_for_another_thread(noticed):
    both, ended = threading.Barrier(2), []

    def task(_):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            ended.append(press_ctrl_c(noticed))

    with pytest.raises(KeyboardInterrupt):
        parallel_map(task, range(2), 2)
    assert False not in ended


def test_ctrl_c_ends_the_wait_for_a_silent_pipe(noticed):
    def chunks():
        ended.append(press_ctrl_c(noticed))
        yield 1

    ended = []
    with pytest.raises(KeyboardInterrupt), read_ahead(chunks(), overlaps=True) as items:
        next(items)
    assert False not in ended


def test_a_spawned_process_gives_the_same_bits():
    rows, queries = np.split(np.random.default_rng(0).standard_normal((3_050, 20)), [3_000])
    fitted = knn_numba.NearestNeighbors(algorithm="brute").fit(rows)
    expected = fitted.kneighbors(queries)
    with multiprocessing.get_context("spawn").Pool(1) as child:
        found = child.apply(fitted.kneighbors, [queries])
    assert all(map(np.array_equal, found, expected))
