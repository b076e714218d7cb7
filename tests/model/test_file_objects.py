import io
import math
from pathlib import Path

import pytest

import fastsgd

STORED = Path(__file__).parents[1] / "stored/model-v1-hashed.fsgd"


class Pipe(io.RawIOBase):
    """It cannot seek or be read back, and takes a little at a time."""

    taken = b""

    def write(self, data):
        self.taken += bytes(data[:1000])
        return len(data[:1000])


def test_a_file_object_gets_the_bytes_that_a_path_would(tmp_path):
    with STORED.open("rb") as file:
        model = fastsgd.load(file)
        assert not file.closed
    model.save(tmp_path / "m.fsgd")
    model.save(pipe := Pipe())
    assert pipe.taken == (tmp_path / "m.fsgd").read_bytes()
    after_a_header = io.BytesIO(b"head" + pipe.taken)
    after_a_header.seek(4)
    assert fastsgd.load(after_a_header).weights() == model.weights()


def test_what_is_no_binary_file_is_refused():
    with STORED.open() as file, pytest.raises(fastsgd.SettingError, match='Open it with "rb"'):
        fastsgd.load(file)
    with pytest.raises(fastsgd.SettingError, match="BytesIO"):
        fastsgd.load(STORED.read_bytes())
    with pytest.raises(fastsgd.ModelFileError, match=r"The file object .* truncated"):
        fastsgd.load(io.BytesIO(STORED.read_bytes()[:-200]))


@pytest.mark.parametrize("probability", [1e-12, 0.3, 0.5, 0.999])
def test_a_threshold_may_be_given_as_a_probability(probability):
    model = fastsgd.load(STORED).with_threshold(probability=probability)
    assert model.threshold == pytest.approx(math.log(probability / (1 - probability)))
    assert probability == 0.5 or f"(probability {probability:g})" in repr(model)
    with pytest.raises(fastsgd.SettingError, match="not both"):
        model.with_threshold(0, probability=probability)
    with pytest.raises(fastsgd.SettingError, match="from 0 to 1"):
        model.with_threshold(probability=30)
