import io
import json
import zipfile

import numpy as np
import pytest

from knn_numba.estimator.model_file import Record, read_record, write_record

RECORD = Record(
    "Thing",
    {"name": "Zoë", "sizes": [1, 2.5, None]},
    {
        "rows": np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
        "nested/words": np.array(["a", "béta"]),
        "none": np.empty((0, 2), np.int64),
    },
)


@pytest.fixture
def path(tmp_path):
    write_record(tmp_path / "thing.knn", RECORD)
    return tmp_path / "thing.knn"


def assert_intact(record):
    assert record[:2] == RECORD[:2]
    assert list(record.arrays) == list(RECORD.arrays)
    for name, array in RECORD.arrays.items():
        np.testing.assert_array_equal(record.arrays[name], array, strict=True)


def replace_member(path, name, content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for member, data in (members | {name: content}).items():
            archive.writestr(member, data)


def test_a_record_comes_back_and_numpy_reads_it_too(path):
    assert_intact(read_record(path))
    with np.load(path) as archive:
        np.testing.assert_array_equal(archive["rows"], RECORD.arrays["rows"])


def test_equal_records_give_equal_bytes(path):
    before = path.read_bytes()
    write_record(path, read_record(path))
    assert path.read_bytes() == before


def test_mapped_rows_start_on_a_cache_line(path):
    for length in range(0, 70, 3):
        write_record(path, RECORD._replace(kind="x" * length))
        assert read_record(path, map_rows=True).arrays["rows"].ctypes.data % 64 == 0


@pytest.mark.parametrize("map_rows", [False, True])
def test_no_damaged_byte_changes_the_record(path, map_rows):
    whole = path.read_bytes()
    refusals = []
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        with path.open("r+b") as file:
            file.write(damaged)
        try:
            assert_intact(read_record(path, map_rows=map_rows))
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > len(whole) / 2
    assert all("damaged" in message for message in refusals)


def test_truncated_files_are_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            read_record(path)


def test_a_newer_format_says_to_upgrade(path):
    replace_member(path, "model.json", json.dumps({"format": "knn_numba model", "version": 4}))
    with pytest.raises(ValueError, match=r"format 4, from a newer.*Upgrade"):
        read_record(path)


@pytest.mark.parametrize("manifest", ["", "[]", "{}", '{"format": "other", "version": 1}'])
def test_a_foreign_manifest_is_refused(path, manifest):
    replace_member(path, "model.json", manifest)
    with pytest.raises(ValueError, match="not a knn_numba model file"):
        read_record(path)


@pytest.mark.parametrize(("dtype", "shape"), [("<f8", (2**45,)), ("|O", (1,)), ("<f8", (0,))])
def test_an_array_header_must_describe_its_bytes(path, dtype, shape):
    member = io.BytesIO()
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member, header)
    replace_member(path, "rows.npy", member.getvalue() + bytes(8))
    with pytest.raises(ValueError, match="damaged"):
        read_record(path)


def test_compressed_members_are_refused(path):
    replace_member(path, "rows.npy", bytes(10_000), zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="compressed"):
        read_record(path)


def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_record(tmp_path / "absent.knn")
