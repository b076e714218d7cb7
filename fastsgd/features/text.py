"""Text as hashed features, in one pass over Arrow's bytes. docs/reference/hashing.md specifies the rules.

A cell is folded a step at a time, so the memory that it takes follows its longest word, not its length. Its
features gather in three families, whose repeats are dropped at the end of the cell, or when one is full.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.rows import frozen
from fastsgd.features.folding import (
    CAPITAL,
    LETTER,
    SLACK,
    SMALL,
    STEP,
    UNSPACED,
    Folded,
    Spellings,
    find_edges,
    fold_step,
    spellings_of,
)
from fastsgd.features.murmur import SHORT, load_short, murmur, murmur_short, murmur_word
from fastsgd.features.ngrams import CAPITALS_SEED, MOST_FEATURES, RUN_SEED, SHARES, Ngrams
from fastsgd.features.numbers import decoded, list_lengths
from fastsgd.features.tokens import Tokens, _as_text, byte_ranges, is_ascii
from fastsgd.io.kinds import is_list

_b, _u, _w = np.uint8, np.uint64, np.uint32
_i: Any = np.int64  # Numba would compile a helper again for each plain integer that it is given.
# The forms of a feature. The first three are the families, and a word in capitals belongs to the first.
WORD, PHRASE, RUN, CAPITALS = map(_i, range(4))
_DONE, _NOT_UTF8, _UNLEARNED, _LONG_WORD, _OUTPUT_FULL = range(5)
_STEP_FEATURES = 3 * (STEP + SLACK)  # the most that a step adds to the words or to the phrases
# At most, in a family and of one length: a byte folds to up to 6 characters, and each gives up to 3.
_FEATURES_A_BYTE = 18
_NAME_BYTES = 96


class TextFeatures(NamedTuple):
    hashes: NDArray[np.uint32]
    indptr: NDArray[np.int64]
    values: NDArray[np.float32]  # empty under rules 1 and 2, where all are 1


class _Recipe(NamedTuple):
    seed: int
    rules: int
    words: int
    shortest: int  # run of characters; 0 for none
    longest: int


class _Work(NamedTuple):
    starts: NDArray[np.int64]  # of a step's words in the folded text, after the last two words before them
    stops: NDArray[np.int64]
    words: NDArray[np.uint32]  # their hashes
    blocks: NDArray[np.uint32]  # (4, words): as `murmur.load_short` gives them
    found: NDArray[np.uint32]  # (families, room): the cell's features so far
    counts: NDArray[np.int64]  # of each family
    full: NDArray[np.bool_]  # whether it has all the distinct features that it may keep
    seen: NDArray[np.int64]  # an open-addressed set, which a new stamp above the hashes empties
    uses: NDArray[np.int64]  # its latest stamp, and how much of it has been cleared


class _Notes(NamedTuple):
    """Features as they are met, repeats included, until it is full."""

    hashes: NDArray[np.uint32]
    edges: NDArray[np.int64]  # of their spellings in `text`, each of which begins with its form
    text: NDArray[np.uint8]
    indptr: NDArray[np.int64]  # the last is the count so far

    @classmethod
    def empty(cls, room: int, rows: int) -> "_Notes":
        return cls(
            np.empty(room, np.uint32),
            np.zeros(room + 1, np.int64),
            np.empty((1 + _NAME_BYTES) * room, np.uint8),
            np.zeros(rows + 1, np.int64),
        )


def hash_text(column: pa.Array, seed: int, rules: int, ngrams: Ngrams) -> TextFeatures:
    """The features of each row. Raises `pa.ArrowInvalid` for bytes that are not UTF-8."""
    return _run(column, seed, rules, ngrams, _Notes.empty(0, 0))


def spell_text(
    column: pa.Array, seed: int, rules: int, ngrams: Ngrams, most: int
) -> tuple[NDArray[np.uint32], Tokens]:
    """The hashes of the first features, repeats included, and for each a byte for its form and its folded text."""
    log = _Notes.empty(most, len(column))
    _run(column, seed, rules, ngrams, log)
    count = log.indptr[-1]
    spans = Tokens(frozen(log.text), frozen(log.edges[:count]), frozen(log.edges[1 : count + 1]), log.indptr)
    return log.hashes[:count], spans


def _texts(column: pa.Array, rules: int) -> Tokens:
    """The bytes of each string, and which strings make each row."""
    column = decoded(column)
    if is_list(column.type):
        items = _texts(column.flatten(), rules)
        assert items.indptr is not None
        return items._replace(indptr=items.indptr[np.append(0, np.cumsum(list_lengths(column)))])
    text = _as_text(column)
    if rules < 3 and not is_ascii(text):
        lower = pc.utf8_lower(pc.utf8_normalize(text.cast(pa.large_string()), "NFKC"))
        text = pc.utf8_normalize(lower, "NFC")
    return byte_ranges(text)._replace(indptr=np.arange(len(text) + 1))


def _run(column: pa.Array, seed: int, rules: int, ngrams: Ngrams, log: _Notes) -> TextFeatures:
    """Call the kernel, and give it what it lacked for a row, until it has done them all."""
    texts, spellings, rows = _texts(column, rules), spellings_of(rules), len(column)
    ngrams = ngrams if rules >= 3 else Ngrams(ngrams.column)
    recipe = _Recipe(seed, rules, ngrams.words, *(ngrams.characters or (0, 0)))
    sizes = np.diff(np.append(0, np.cumsum(texts.stops - texts.starts))[texts.indptr])
    lengths, most = (recipe.longest - recipe.shortest + 1) * bool(recipe.shortest), int(sizes.max(initial=0))
    most = min(3 * MOST_FEATURES // 2, _FEATURES_A_BYTE * max(lengths, 1) * most) if rules >= 3 else most
    room = 2 * _STEP_FEATURES + most
    work = _Work(
        np.empty(STEP + SLACK, np.int64),
        np.empty(STEP + SLACK, np.int64),
        np.empty(STEP + SLACK, np.uint32),
        np.empty((4, STEP + SLACK), np.uint32),
        _borrow((3 if rules >= 3 else 1) * room, np.uint32).reshape(-1, room),
        np.zeros(3, np.int64),
        np.zeros(3, np.bool_),
        _borrow(1 << (2 * room).bit_length(), np.int64),
        np.zeros(2, np.int64),
    )
    expected = int(np.minimum(sizes * (ngrams.words / 4 + lengths) + 2, 3 * MOST_FEATURES).sum())
    out = TextFeatures(
        _borrow(expected, np.uint32),
        np.zeros(rows + 1, np.int64),
        _borrow(expected * (rules >= 3), np.float32),
    )
    folded, row = Folded.empty(4 * STEP), 0
    while True:
        row, lack = _hash_rows(texts, row, recipe, spellings, folded, work, log, out)
        if lack == _DONE:
            return TextFeatures(out.hashes[: out.indptr[-1]], out.indptr, out.values[: out.indptr[-1]])
        if lack == _NOT_UTF8:
            raise pa.ArrowInvalid(f"Row {row} is not UTF-8.")
        if lack == _UNLEARNED:
            for page in np.flatnonzero(folded.unlearned[:-1]).tolist():
                spellings.learn(page)
            folded.unlearned[:] = False
        elif lack == _LONG_WORD:
            folded = Folded.empty(max(2 * len(folded.text), int(sizes[row]) + 4 * STEP))
        else:
            size = 2 * len(out.hashes) + int(work.counts.sum())
            out = out._replace(
                hashes=np.resize(out.hashes, size), values=np.resize(out.values, size * (rules >= 3))
            )


def _borrow(size: int, dtype: type) -> NDArray[Any]:
    """Take space from Arrow's pool, which gives back what a thread has freed. glibc would keep tens of megabytes
    for each, and NumPy would have huge pages cleared on every call.
    """
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


@bare_kernel
def _hash_rows(
    texts: Tokens,
    first: int,
    recipe: _Recipe,
    spellings: Spellings,
    folded: Folded,
    work: _Work,
    log: _Notes,
    out: TextFeatures,
) -> tuple[int, int]:
    """Hash the rows from `first` on. Gives the row that it stopped at, and why."""
    cells, counts, rows = texts.indptr, work.counts, len(out.indptr) - 1
    assert cells is not None
    for row in range(first, rows):
        counts[WORD] = counts[PHRASE] = counts[RUN] = 0
        work.full[WORD] = work.full[PHRASE] = work.full[RUN] = False
        if len(log.hashes):  # A row may be begun more than once.
            log.indptr[rows] = log.indptr[row]
        for item in range(cells[row], cells[row + 1]):
            lack = _gather(
                texts.data, texts.starts[item], texts.stops[item], recipe, spellings, folded, work, log
            )
            if lack != _DONE:
                return row, lack
        if folded.unlearned[-1]:
            return row, _UNLEARNED
        if len(log.hashes):
            log.indptr[row + 1] = log.indptr[rows]
        shares, put = 0, out.indptr[row]
        for family in range(len(work.found)):
            _drop_repeats(work, family, recipe.rules)
            shares += SHARES[family] * (counts[family] > 0)
        if put + counts[WORD] + counts[PHRASE] + counts[RUN] > len(out.hashes):
            return row, _OUTPUT_FULL
        for family in range(len(work.found)):
            count = counts[family]
            for at in range(count):
                out.hashes[_u(put + at)] = work.found[_u(family), _u(at)]
            value = np.float32(math.sqrt(SHARES[family] / (shares * count)))
            for at in range(count if recipe.rules >= 3 else 0):
                out.values[_u(put + at)] = value
            put += count
        out.indptr[row + 1] = put
    return rows, _DONE


@inline
def _gather(
    data: NDArray[np.uint8],
    at: int,
    stop: int,
    recipe: _Recipe,
    spellings: Spellings,
    folded: Folded,
    work: _Work,
    log: _Notes,
) -> int:
    """Add the features of one string to its cell's."""
    starts, stops = work.starts, work.stops
    filled, begun, ended = _i(1), _i(0), _i(0)
    while at < stop:
        if filled + STEP + SLACK > len(folded.text):
            spent = (starts[0] if begun else filled) - 1
            filled -= spent
            if filled + STEP + SLACK > len(folded.text):
                return _LONG_WORD
            _forget(folded, work, spent, filled, begun)
        scanned, earlier = filled, ended
        at, filled = fold_step(data, at, stop, spellings, folded, filled)
        if at < 0:
            return _NOT_UTF8
        folded.flags[filled] = 0  # It ends the last word, if the string ends here.
        begun, ended = find_edges(folded.flags, scanned, filled + (at == stop), starts, begun, stops, ended)
        for family in range(min(RUN, len(work.found))):
            if work.counts[family] + _STEP_FEATURES > work.found.shape[1]:
                _drop_repeats(work, family, recipe.rules)
        _add_words(folded, work, log, recipe, earlier, ended)
        _add_phrases(folded.text, work, log, recipe.words, earlier, ended)
        for word in range(earlier, ended if recipe.shortest else 0):
            if folded.flags[_u(starts[word])] & LETTER:
                _add_runs(folded.text, starts[word] - 1, stops[word] + 1, work, log, recipe)
        spent = max(ended - 2, 0)
        begun, ended = begun - spent, ended - spent
        for word in range(begun):
            starts[word], stops[word] = starts[spent + word], stops[spent + word]
            work.words[word] = work.words[spent + word]
    return _DONE


@inline
def _forget(folded: Folded, work: _Work, spent: int, filled: int, words: int) -> None:
    """Move the folded text back over its first `spent` bytes."""
    for at in range(1, filled):
        folded.text[_u(at)], folded.flags[_u(at)] = folded.text[_u(at + spent)], folded.flags[_u(at + spent)]
        folded.classes[_u(at)] = folded.classes[_u(at + spent)]
    for word in range(words):
        work.starts[word] -= spent
        work.stops[word] -= spent


@inline
def _add_words(folded: Folded, work: _Work, log: _Notes, recipe: _Recipe, first: int, last: int) -> None:
    """Add each word, and any second feature that it gives. A checkpoint's sums depend on their order."""
    text, flags, words, count = folded.text, folded.flags, work.words, work.counts[WORD]
    joins, seed = UNSPACED if recipe.words == 1 else 0, _w(recipe.seed)
    _hash_words(text, work, seed, first, last)
    has_more = first < last and _may_give_more(flags, work.starts[first], work.stops[last - 1], joins)
    for word in range(_u(first), _u(first if has_more else last)):
        work.found[WORD, _u(count - first) + word] = words[word]
    count += 0 if has_more else last - first
    for word in range(first, last if has_more else first):
        start, stop = work.starts[_u(word)], work.stops[_u(word)]
        work.found[WORD, _u(count)] = words[_u(word)]
        count += 1
        if flags[_u(start)] & CAPITAL and _is_in_capitals(flags, start, stop):
            form, own = CAPITALS, _w(seed + CAPITALS_SEED)
        elif flags[_u(start)] & flags[_u(start - 1)] & joins:
            form, own, start = WORD, seed, work.starts[_u(word - 1)]
        else:
            continue
        work.found[WORD, _u(count)] = words[_u(word)]
        work.found[WORD, _u(count - (form == WORD))] = hashed = murmur(text, start, stop, own, 0)
        count += 1
        _note(log, hashed, form, text, start, stop)
    work.counts[WORD] = count
    for word in range(first, last if len(log.hashes) else 0):
        _note(log, words[word], WORD, text, work.starts[word], work.stops[word])


@inline
def _hash_words(text: NDArray[np.uint8], work: _Work, seed: np.uint32, first: int, last: int) -> None:
    """Hash them all as short ones, in a loop that vectorises, and then the long ones again."""
    blocks, words, longest = work.blocks, work.words, _w(0)
    for word in range(_u(first), _u(last)):
        start, stop = work.starts[word], work.stops[word]
        blocks[0, word], blocks[1, word], blocks[2, word], blocks[3, word] = load_short(text, start, stop)
    for word in range(_u(first), _u(last)):
        words[word] = murmur_short(blocks[0, word], blocks[1, word], blocks[2, word], blocks[3, word], seed)
        longest = max(longest, blocks[3, word])
    for word in range(_u(first), _u(last if longest > SHORT else first)):
        if blocks[3, word] > SHORT:
            words[word] = murmur(text, work.starts[word], work.stops[word], seed, 0)


@inline
def _may_give_more(flags: NDArray[np.uint8], start: int, stop: int, joins: int) -> bool:
    """Tell whether these bytes have one that `joins`, or a capital before a letter that is not small."""
    found = _b(0)
    for at in range(_u(start), _u(stop)):
        wanted = _b(joins | CAPITAL) if _b(flags[at + _u(1)] & (LETTER | SMALL)) == LETTER else _b(joins)
        found = _b(found | flags[at] & wanted)
    return bool(found)


@inline
def _is_in_capitals(flags: NDArray[np.uint8], start: int, stop: int) -> bool:
    capitals = 0
    for at in range(start, stop):
        if flags[_u(at)] & SMALL:
            return False
        capitals += flags[_u(at)] & CAPITAL != 0
    return capitals > 1


@inline
def _add_phrases(
    text: NDArray[np.uint8], work: _Work, log: _Notes, longest: int, first: int, last: int
) -> None:
    """Add the runs of two and of three words that end at each of these."""
    words, pairs, count, first = work.words, work.blocks, work.counts[PHRASE], max(first, 1)
    if longest == 1 or first >= last:
        return
    for word in range(_u(first), _u(last)):
        pairs[0, word] = work.found[PHRASE, _u(count - first) + word] = murmur_word(
            words[word], words[word - _u(1)]
        )
    if longest == 2 and not len(log.hashes):
        work.counts[PHRASE] += last - first
        return
    for word in range(first, last):
        for length in range(2, min(longest, word + 1) + 1):
            hashed = pairs[0, word] if length == 2 else murmur_word(pairs[0, word], words[word - 2])
            work.found[PHRASE, count], count = hashed, count + 1
            _note(log, hashed, PHRASE, text, work.starts[word - length + 1], work.stops[word])
    work.counts[PHRASE] = count


@inline
def _add_runs(
    text: NDArray[np.uint8], first: int, last: int, work: _Work, log: _Notes, recipe: _Recipe
) -> None:
    """Add the runs of characters in a word, whose boundary marks take the place of its neighbours for a while."""
    neighbours, seed = (text[_u(first)], text[_u(last - 1)], text[_u(last)]), _w(recipe.seed + RUN_SEED)
    text[_u(first)], text[_u(last - 1)], text[_u(last)] = 60, 62, 32
    for start in range(first, last):
        if work.full[RUN]:
            break
        if text[_u(start)] & 0xC0 == 0x80:
            continue
        if work.counts[RUN] + recipe.longest > work.found.shape[1]:
            _drop_repeats(work, RUN, recipe.rules)
        stop, length = start, 0
        while stop < last and length < recipe.longest:
            stop, length = stop + 1, length + 1
            while text[_u(stop)] & 0xC0 == 0x80:
                stop += 1
            if length >= recipe.shortest:
                work.found[RUN, _u(work.counts[RUN])] = hashed = murmur(text, start, stop, seed, 0)
                work.counts[RUN] += 1
                _note(log, hashed, RUN, text, start, stop)
    text[_u(first)], text[_u(last - 1)], text[_u(last)] = neighbours


@inline
def _drop_repeats(work: _Work, family: int, rules: int) -> None:
    """Keep only the first of equal hashes, as far as the rules ask."""
    count, seen, found = work.counts[family], work.seen, work.found
    if work.full[family]:
        work.counts[family] = MOST_FEATURES
    if work.full[family] or rules < 2 or count < 2:
        return
    size, kept = 16, 0
    while size < 6 * count and size < len(seen):
        size *= 2
    stamp, cleared = work.uses[0] + (1 << 32), work.uses[1]
    work.uses[0], work.uses[1] = stamp, max(cleared, size)
    for at in range(cleared, size):
        seen[_u(at)] = 0
    for at in range(count):
        stamped = stamp | found[_u(family), _u(at)]
        probe = stamped & (size - 1)
        while _u((seen[_u(probe)] ^ stamped) - 1) < _u(0xFFFFFFFF):  # another hash, with the same stamp
            probe = (probe + 1) & (size - 1)
        found[_u(family), _u(kept)] = _w(stamped)
        kept += seen[_u(probe)] != stamped
        seen[_u(probe)] = stamped
    work.full[family] = rules >= 3 and kept >= MOST_FEATURES
    work.counts[family] = MOST_FEATURES if work.full[family] else kept


@inline
def _note(log: _Notes, hashed: np.uint32, form: int, text: NDArray[np.uint8], start: int, stop: int) -> None:
    at, length = log.indptr[-1], min(stop - start, _NAME_BYTES)
    if at < len(log.hashes):
        for byte in range(length):
            log.text[_u(log.edges[at] + 1 + byte)] = text[_u(start + byte)]
        log.hashes[at], log.text[log.edges[at]] = hashed, form
        log.edges[at + 1], log.indptr[-1] = log.edges[at] + 1 + length, at + 1
