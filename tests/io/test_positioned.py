import os

import numpy as np
import pytest

from fastsgd.io import positioned

CONTENT = np.random.default_rng(0).integers(256, size=50_000, dtype=np.uint8)


@pytest.fixture
def descriptor(tmp_path):
    CONTENT.tofile(tmp_path / "f")
    with open(tmp_path / "f", "rb") as file:
        yield file.fileno()


@pytest.mark.parametrize("cold", [False, hasattr(os, "posix_fadvise")])
def test_each_array_gets_its_own_ranges(descriptor, monkeypatch, cold):
    monkeypatch.setattr(positioned, "_is_cold", lambda *_: cold)
    monkeypatch.setattr(positioned, "_BYTES_IN_FLIGHT", 300)
    offsets, sizes = np.random.default_rng(1).integers(0, [[[49_000]], [[90]]], (2, 3, 40))
    arrays = [np.empty(size, np.uint8) for size in sizes.sum(axis=1)]
    assert positioned.read_each(descriptor, offsets, sizes, arrays, scattered=True)
    for array, starts, stops in zip(arrays, offsets, offsets + sizes, strict=True):
        np.testing.assert_array_equal(
            array, np.concatenate([CONTENT[at] for at in map(slice, starts, stops)])
        )


def test_a_short_read_and_a_failed_one_are_told(descriptor, tmp_path):
    offsets, sizes, into = np.array([0, 49_995, 9]), np.full(3, 10), np.empty(30, np.uint8)
    assert not positioned.read_ranges(descriptor, offsets, sizes, into)
    with pytest.raises(ValueError, match="do not fit"):
        positioned.read_ranges(descriptor, offsets, sizes, into[:29])
    with open(tmp_path / "f", "ab") as file, pytest.raises(OSError, match="Bad file descriptor"):
        positioned.read_ranges(file.fileno(), offsets, sizes, into)
