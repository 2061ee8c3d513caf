"""Machine code that finds a text's n-grams, by their hashes. Training, prediction and the exports share it.

The n-grams are the words, the pairs of words, and the runs of 2 to 5 characters between spaces.
"""

import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from netsharp.data.texts import Texts
from netsharp.graph import Array
from netsharp.llvm.builder import INT, REAL, WORD
from netsharp.llvm.routines import Code, Fixed, Memory, Scratch, Term, routine
from netsharp.llvm.sizes import ceil_div

SPACE, SILENT = 0, 1
"""Entries among the letters. Any other is twice a character's plain form, plus 1 if it is a word alone."""
_LONGEST_RUN = 5
_MIXER, _SPREADER = 0x2C1B3C6D, 0x61C88647
_RUN_SEED, _WORD_SEED = 0x1F3D5B79, 0x3C6EF373
_TEXTS_A_TASK, _BYTES_AT_ONCE = 32, 1 << 20
_KEYS_A_BYTE = 8
_BEFORE_CHINESE, _FIRST_PLANE = 0x3000, 0x10000
_MOST_SLOTS = 1 << 24
TABLE_ROOM = 128
"""A row of weights is read in whole vectors, so the table goes on for this many values."""
LEAST_SQUARE = 1e-20
"""It keeps a text without a known n-gram from dividing by 0."""


def letters_for(texts: Texts) -> Array:
    """The table of letters. A model keeps its own, since Unicode's tables change."""
    is_wide = ((texts.content >= 0xE3) & (texts.content < 0xF0)).any()
    return _letters(_FIRST_PLANE if is_wide else _BEFORE_CHINESE)


@cache
def _letters(count: int) -> Array:
    return np.array(list(map(_entry, map(chr, range(count)))), np.int32)


def _entry(char: str) -> int:
    kind = unicodedata.category(char)
    if char.isspace() or kind == "Cc" or char == "\u200b":
        return SPACE
    if kind == "Cf" or "\u0300" <= char <= "\u036f" or "\ufe00" <= char <= "\ufe0f":
        return SILENT
    plain = [x for x in unicodedata.normalize("NFKD", char.casefold()) if not "\u0300" <= x <= "\u036f"]
    code = ord(plain[0].lower()[0] if len(plain) == 1 and plain != [" "] else char.lower()[0])
    is_ideograph = "\u3040" <= char <= "\u9fff"
    return 2 * (ord("'") if char == "\u2019" else code) + (kind[0] not in "LNM" or is_ideograph)


class Vocabulary(NamedTuple):
    """A hash table from keys to their numbers. Its fields are arrays in Python, and memory in a routine."""

    letters: Any
    letter_count: Any
    slots: Any
    """Pairs of a key, which is 0 where there is none, and its number. Their count is a power of two."""
    shift: Any

    @staticmethod
    def empty(letters: Array, room: int) -> "Vocabulary":
        bits = max(4, (2 * room).bit_length())
        return Vocabulary(letters, len(letters), np.zeros(2 << bits, np.int32), 32 - bits)

    @staticmethod
    def of(letters: Array, keys: Array) -> "Vocabulary":
        vocabulary = Vocabulary.empty(letters, len(keys))
        _insert(1, 1, vocabulary, keys, len(keys))
        return vocabulary

    def slot(self, code: Code, key: Term) -> Memory:
        """Emits the search for the key's slot, or else the empty one where it belongs."""
        shift = code.constant(0, INT).like(self.shift)
        with code.scope():
            at = code.variable((key * _SPREADER) >> shift)
            with code.while_(lambda: ~(self.slots[2 * at].equals(key) | self.slots[2 * at].equals(0))):
                at.set((at + 1) & (code.constant(-1, INT) >> shift))
        found: Memory = self.slots + 2 * at
        return found


def is_word(keys: Array) -> Array:
    """Whether each key is that of a word or a pair of them."""
    return np.asarray(keys & 1 == 0)


def _mixed(state: Term, more: Term) -> Term:
    product = (state ^ more) * _MIXER
    return (product ^ (product >> 15)) | 1


def each_key(code: Code, text: Memory, vocabulary: Vocabulary, visit: Callable[[Term], None]) -> None:
    """Emits a walk along UTF-8 text, up to its zero. A hash is never 0, which therefore stands for none."""
    zero, keys = code.constant(0, INT), code.local(INT, _LONGEST_RUN + 4)
    after_space = _mixed(zero + _RUN_SEED, zero + ord(" "))
    with code.scope():
        at, goes_on = code.variable(0), code.variable(1, INT)
        runs = [code.variable(after_space), *(code.variable(zero) for _ in range(_LONGEST_RUN - 2))]
        word, last_word = code.variable(zero), code.variable(zero)
        with code.while_(lambda: goes_on > 0):
            point = _next_character(code, text, at)
            goes_on.set(~text[at - 1].equals(0))
            is_listed = point < vocabulary.letter_count
            entry = is_listed.choose(vocabulary.letters[is_listed.choose(point, 0)], 2 * point + 1)
            with code.unless(entry.equals(SILENT) | (entry.equals(SPACE) & runs[1].equals(0))):
                is_space, is_alone, count = entry.equals(SPACE), (entry & 1).equals(1), code.variable(0)
                char = is_space.choose(zero + ord(" "), entry >> 1)

                def add(key: Term, is_there: Term) -> None:
                    keys[count] = key
                    count.add(is_there.to(WORD))

                def add_word(whole: Term) -> None:
                    is_there = ~whole.equals(0)
                    add(whole << 1, is_there)
                    add(_mixed(last_word * _SPREADER, whole) << 1, is_there & ~last_word.equals(0))
                    last_word.set(is_there.choose(whole, last_word))

                longer = [run.equals(0).choose(zero, _mixed(run, char)) for run in runs]
                for key in longer:
                    add(key, ~key.equals(0))
                for run, key in zip(runs, [_mixed(zero + _RUN_SEED, char), *longer], strict=False):
                    run.set(key if run is runs[0] else is_space.choose(zero, key))
                add_word((is_space | is_alone).choose(word, 0))
                add_word(is_alone.choose(_mixed(zero + _WORD_SEED, char), 0))
                grown = _mixed(word.equals(0).choose(zero + _WORD_SEED, word), char)
                word.set((is_space | is_alone).choose(zero, grown))
                with code.loop(count) as number:
                    visit(keys[number])


def _next_character(code: Code, text: Memory, at: Any) -> Term:
    """Emits the decoding of one character, and moves past it. Bad bytes give some character too."""
    with code.scope():
        point = code.variable(text[at].to(INT))
        at.add(1)
        with code.when(point > 0x7F):
            point.set(point & (point > 0xEF).choose(point.like(7), (point > 0xDF).choose(point.like(15), 31)))
            with code.while_(lambda: (text[at].to(INT) & 0xC0).equals(0x80)):
                point.set((point << 6 | text[at].to(INT) & 0x3F) & 0x1FFFFF)
                at.add(1)
    return point.now


def list_known(
    code: Code,
    text: Memory,
    vocabulary: Vocabulary,
    numbers: Memory,
    places: Memory,
    learn: Callable[[Term, Memory], None] | None = None,
) -> Term:
    """Emits the listing of the text's known n-grams in `numbers`, each once. It gives their count.

    `places` has an integer for each known n-gram. It needs no clearing, since its entries are checked.
    """
    with code.scope():
        count = code.variable(0, INT)

        def visit(key: Term) -> None:
            slot = vocabulary.slot(code, key)
            if learn:
                learn(key, slot)
            with code.unless(slot[0].equals(0)):
                number, place = slot[1], places[slot[1]] & 0x7FFFFFFF
                numbers[count] = number
                is_new = place.at_most(count)
                with code.when(is_new.equals(count) | ~numbers[is_new].equals(number)):
                    places[number] = count
                    count.add(1)

        each_key(code, text, vocabulary, visit)
    return count.now


class Weights(NamedTuple):
    """A linear model of the n-grams. Its fields are arrays in Python, and memory in a routine."""

    table: Any
    """[n-grams, scores], already multiplied by each n-gram's strength, and followed by `TABLE_ROOM`."""
    squares: Any
    """The square of each strength."""
    count: Any


def add_scores(
    code: Code,
    text: Memory,
    vocabulary: Vocabulary,
    weights: Weights,
    width: int,
    work: Memory,
    scores: Memory,
) -> None:
    """Emits the addition of a text's `width` scores."""
    listed = work + weights.count
    count, lanes = (
        list_known(code, text, vocabulary, listed, work),
        min(1 << (width - 1).bit_length(), 8 * code.lanes),
    )
    with code.scope():
        square = code.variable(LEAST_SQUARE, REAL)
        with code.loop(count) as at:
            square.add(weights.squares[listed[at]])
        scale, some = 1 / square.function("sqrt"), code.local(REAL, lanes)
        with code.loop(width, step=lanes) as first:
            total = code.variable(0, REAL, lanes)
            with code.loop(count) as at:
                total.add(weights.table.vector(listed[at].to(WORD) * width + first, lanes))
            some[0] = total * scale
            with code.loop((width - first).at_most(lanes)) as at:
                scores[first + at] += some[at]


def work_size(ngrams: int) -> int:
    """The integers that `add_scores` needs."""
    return 2 * ngrams + 1


def score_texts(
    texts: Texts, numbers: Array, vocabulary: Vocabulary, weights: Weights, scores: Array, threads: int
) -> None:
    """Adds to `scores`, which has a row for each of the `numbers`."""
    work, tasks = Scratch(work_size(weights.count), np.int32), ceil_div(len(numbers), _TEXTS_A_TASK)
    _score(
        tasks,
        threads,
        texts.content,
        texts.starts[numbers],
        len(numbers),
        vocabulary,
        weights,
        Fixed(scores.shape[1]),
        work,
        scores,
    )


@routine
def _score(
    code: Code,
    task: Term,
    content: Memory,
    starts: Memory,
    count: Term,
    vocabulary: Vocabulary,
    weights: Weights,
    width: int,
    work: Memory,
    scores: Memory,
) -> None:
    with code.share(task, _TEXTS_A_TASK, count) as row:
        add_scores(code, content + starts[row], vocabulary, weights, width, work, scores + row * width)


@routine
def _insert(code: Code, _: Term, vocabulary: Vocabulary, keys: Memory, count: Term) -> None:
    with code.loop(count) as number:
        slot = vocabulary.slot(code, keys[number])
        slot[0], slot[1] = keys[number], number


class Ngrams(NamedTuple):
    """The n-grams of some texts, in the manner of a sparse matrix."""

    keys: Array
    numbers: Array
    """Those of each text in turn, as places among the keys."""
    starts: Array
    frequencies: Array
    """How many of the texts have each key."""


def find_ngrams(texts: Texts, numbers: Array, letters: Array) -> Ngrams:
    """Any that come after some eight million others are passed over."""
    starts, sizes = texts.starts[numbers], np.diff(texts.starts)[numbers]
    total = int(sizes.sum())
    room = min(_KEYS_A_BYTE * total, (1 << 18) + total // 4, _MOST_SLOTS // 2 - 1)
    keys, frequencies, places = np.zeros((3, room + 1), np.int32)
    vocabulary, found = Vocabulary.empty(letters, room), _Found(keys, frequencies, places, room)
    cuts, counts = np.unique(sizes.cumsum() // _BYTES_AT_ONCE, return_index=True)[1], np.zeros_like(sizes)
    parts = []
    for some in map(slice, cuts, [*cuts[1:], len(numbers)]):
        listed = np.empty(_KEYS_A_BYTE * int(sizes[some].sum()), np.int32)
        _learn(1, 1, texts.content, starts[some], len(starts[some]), vocabulary, found, listed, counts[some])
        parts.append(listed[: counts[some].sum()].copy())
    known = slice(keys[room])
    return Ngrams(keys[known], np.concatenate(parts), np.append(0, counts.cumsum()), frequencies[known])


class _Found(NamedTuple):
    keys: Any
    """After the room for them comes their count."""
    frequencies: Any
    places: Any
    room: Any


@routine
def _learn(
    code: Code,
    _: Term,
    content: Memory,
    starts: Memory,
    count: Term,
    vocabulary: Vocabulary,
    found: _Found,
    listed: Memory,
    counts: Memory,
) -> None:
    known = found.keys + found.room

    def learn(key: Term, slot: Memory) -> None:
        with code.when(slot[0].equals(0) & (known[0] < found.room)):
            slot[0], slot[1], found.keys[known[0]] = key, known[0], key
            known[0] += 1

    done = code.variable(0)
    with code.loop(count) as row:
        counts[row] = list_known(code, content + starts[row], vocabulary, listed + done, found.places, learn)
        with code.loop(counts[row]) as at:
            found.frequencies[listed[done + at]] += 1
        done.add(counts[row])
