"""Documents of invented words, a few of which tell of the label."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_tools.clicks import TableProblem
from data_tools.levels import Levels, power_law
from fastsgd.app.synthetic import SEPARATION, Labels, feature_rng, label_chunks, model_rng

_SYLLABLES = [consonant + vowel for consonant in "bcdfghjklmnprstvwxyz" for vowel in "aeiou"]
_CHUNK_WORDS = 2**21
_TELLING_SHARE = 0.1


def _spell(rank: int) -> str:
    """A different word for each rank. The commonest are the shortest."""
    rest, syllable = divmod(rank, len(_SYLLABLES))
    return _SYLLABLES[syllable] + (_spell(rest - 1) if rest else "n")


class TextProblem(TableProblem):
    """A column `text` of documents with `words` words on average, whose frequencies follow Zipf's law.

    A tenth of the vocabulary moves the margin, each time that it occurs. The commonest words, those of one
    syllable, never do.
    """

    def __init__(
        self, words: int = 200, vocabulary: int = 200_000, positive_rate: float = 0.5, seed: int = 0
    ) -> None:
        if words < 2 or vocabulary < 1000:
            raise ValueError(f"Give 2 words or more out of 1,000 or more, not {words} of {vocabulary}.")
        super().__init__(positive_rate)
        self.words = words
        rng, shares = model_rng(seed), power_law(vocabulary, 1.0)
        effects = rng.standard_normal(vocabulary) * (rng.random(vocabulary) < _TELLING_SHARE)
        effects[: len(_SYLLABLES)] = 0
        self._levels = Levels(shares, effects * SEPARATION / math.sqrt(words * shares @ effects**2))
        self._vocabulary = pa.array(map(_spell, range(vocabulary)))

    def margins(self, X: pa.RecordBatch | pa.Table) -> NDArray[np.float64]:
        documents = pc.split_pattern(X["text"], " ")
        ranks = np.asarray(pc.index_in(pc.list_flatten(documents), self._vocabulary))
        lengths = np.asarray(pc.list_value_length(documents))
        return np.add.reduceat(self._levels.log_ratios[ranks], np.cumsum(lengths) - lengths) + self.intercept

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[pa.RecordBatch, Labels]]:
        """`rows` documents as `(X, y)` pairs, of about 11 MB each by default."""
        length_rng, word_rng = feature_rng(seed).spawn(2)
        usual = max(1, _CHUNK_WORDS // self.words)
        for y in label_chunks(rows, self.positive_rate, seed, sort, chunk_rows or usual):
            lengths = np.rint(self.words * length_rng.uniform(0.5, 1.5, len(y))).astype(np.intp)
            words = self._vocabulary.take(self._levels.draw(word_rng, np.repeat(y, lengths)))
            documents = pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), words)
            yield pa.record_batch({"text": pc.binary_join(documents, " ")}), y
