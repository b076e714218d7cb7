import os

import pytest

from fastsgd.core.errors import DataError
from fastsgd.io.discover import find_files


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("1")


def found(root, source=""):
    return [os.path.relpath(file.name, root) for file in find_files(root / source)]


def test_a_folder_gives_all_its_data_files_in_natural_order(tmp_path):
    data = ["_x=1/a", "d2/p2.x", "d2/p10.x", "d10/a", "state.csv"]
    side = [
        "_SUCCESS",
        ".hidden",
        "d2/p2.x.crc",
        "_temporary/0/p",
        ".git/a",
        "dataset_info.json",
        "README.md",
    ]
    make(tmp_path, *data[::-1], *side)
    (tmp_path / "d2/loop").symlink_to(tmp_path)
    assert found(tmp_path) == data


def test_a_glob_gives_each_file_once_and_side_files_only_by_name(tmp_path):
    make(tmp_path, "a/1.x", "a/b/2.x", "a/3.y", "a/_SUCCESS", "_temporary/4.x", ".cache/5.x")
    assert found(tmp_path, "**") == ["a/1.x", "a/3.y", "a/b/2.x"]
    assert found(tmp_path, "**/*.x") == ["a/1.x", "a/b/2.x"]
    assert found(tmp_path, ".cache/*") == [".cache/5.x"]
    assert found(tmp_path, "a/_SUCCESS") == ["a/_SUCCESS"]


def test_a_name_that_looks_like_a_glob_is_taken_as_it_is(tmp_path):
    make(tmp_path, "a[1]", "a1")
    assert found(tmp_path, "a[1]") == ["a[1]"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("trian.npy", 'Did you mean "train.npy"'),
        ("nowhere/a", "no such file"),
        ("*.csv", "No data file matches"),
        ("empty", "holds no data files"),
        ("delta", "deleted rows"),
        ("hub", "cached transforms"),
        ("links", "broken"),
        ("pipe", "not a regular file"),
    ],
)
def test_nothing_or_the_wrong_thing_found_is_an_error(tmp_path, source, message):
    make(tmp_path, "train.npy", "empty/_SUCCESS", "delta/_delta_log/0.json", "links/a")
    make(tmp_path, "hub/dataset_info.json", "hub/train.arrow", "hub/cache-0a1b.arrow")
    (tmp_path / "links/broken").symlink_to("nothing")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match=message):
        find_files(tmp_path / source)


def test_a_glob_reads_paths_as_a_shell_does_and_follows_no_link_in_a_circle(tmp_path, monkeypatch):
    make(tmp_path, "d1/1.x", "d1/b/2.x", "d2.x")
    (tmp_path / "d1/loop").symlink_to(tmp_path / "d1")
    monkeypatch.chdir(tmp_path)
    for pattern, expected in {
        "**/*.x": ["d1/1.x", "d1/b/2.x", "d2.x"],
        "d*/": ["d1/1.x", "d1/b/2.x"],
        "d*/b/../*.x": ["d1/b/../1.x"],
        "./d?/1.x": ["./d1/1.x"],
    }.items():
        assert [file.name for file in find_files(pattern)] == expected


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"),
        ("data/train/0.arrow", "data/validation/0.arrow"),
        ("data/Train.csv", "data/dev.csv"),
        ("data/split=train/0.x", "data/split=test/0.x"),
        ("data/data-00000-of-00002.arrow", "data/data-00000-of-00003.arrow"),
    ],
)
def test_a_folder_of_two_splits_or_two_saves_is_refused_and_a_glob_reads_it(tmp_path, names):
    make(tmp_path, *names)
    with pytest.raises(DataError, match=r"holds both .* with a glob"):
        find_files(tmp_path)
    assert sorted(found(tmp_path, "data/*")) == sorted(names)


def test_names_that_only_resemble_splits_are_shards(tmp_path):
    names = ["a-0-of-2.x", "b-0-of-3.x", "devices.x", "train.x", "values.x"]
    make(tmp_path, *names, "test.x.crc")
    assert found(tmp_path) == names
