"""Finding the rows that are copies of each other, which every split keeps on one side.

Rows are equal if the model cannot tell them apart. Not all equal rows are copies: where columns have few
values, separate examples coincide, and will again in new data. A model must learn each such pattern, so
those rows are split like any others.
"""

import zlib

import numpy as np

from netsharp.backends.ragged import Ragged
from netsharp.data import Dataset
from netsharp.data.columns.codes import apply_codes
from netsharp.data.dataset import Features, dense_rows, is_sparse
from netsharp.data.schema import NUMBER, UNSEEN
from netsharp.forking import cached_property
from netsharp.graph import Array
from netsharp.training.problem.categories import count_categories

_VALUES_AT_ONCE = 1 << 17
_GLANCED_COLUMNS = 16
_FEW_PATTERNS = 30
_USUAL_REPEATS = 5
"""A pattern that comes this often by chance is all but sure to come again."""
_MANY_REPEATS = 10
_MOST_COLUMNS = 256
"""Wider rows don't coincide by chance."""


class Copies:
    """The duplicates among some rows of a data set, which are in order. They are found on first use."""

    def __init__(self, dataset: Dataset, rows: Array, labels: Array) -> None:
        self._dataset, self._rows, self._labels = dataset, rows, labels

    def are_among(self, rows: Array) -> bool:
        return len(self.distinct(rows)) < len(rows)

    def distinct(self, rows: Array) -> Array:
        """These rows, less those that copy an earlier one."""
        return np.asarray(rows[self.originals(rows) == rows])

    def originals(self, rows: Array) -> Array:
        """For each of these rows, the first row that it is a copy of, or else itself."""
        if self._originals is None:
            return rows
        # The user's own validation rows come after those that were searched.
        return np.where(rows < len(self._originals), self._originals.take(rows, mode="clip"), rows)

    def places(self, rows: Array) -> Array:
        """The position of each row's original among these rows, which must include all their copies."""
        places = np.zeros(self._dataset.rows, np.int32)
        places[rows] = np.arange(len(rows))
        return np.asarray(places[self.originals(rows)])

    @cached_property
    def _originals(self) -> Array | None:
        dataset = _as_table(self._dataset)
        tables = _masking_single_categories(dataset)
        repeated, hashes = _repeated(dataset.features, self._rows, tables)
        if not len(repeated):
            return None
        _, firsts, sets, sizes = np.unique(hashes, True, True, True)
        firsts = repeated[firsts]
        differs = self._labels[repeated] != self._labels[firsts[sets]]
        labels_differ = np.bincount(sets, differs.reshape(len(sets), -1).any(1)) > 0
        is_copied = ~_coincide(dataset, self._rows, tables, firsts, sizes, labels_differ)[sets]
        if not is_copied.any():
            return None
        originals = np.arange(self._dataset.rows, dtype=np.int32)
        originals[repeated[is_copied]] = firsts[sets[is_copied]]
        return originals


def _as_table(dataset: Dataset) -> Dataset:
    """The values of any tensors become a row's features."""
    if not dataset.tensors:
        return dataset
    parts = [
        _checksums(x) if isinstance(x, Ragged) else x.reshape(len(x), -1) for x in dataset.tensors.values()
    ]
    return Dataset(parts[0] if len(parts) == 1 else np.concatenate(parts, 1, dtype=np.float32))


def _checksums(rows: Ragged) -> Array:
    """Three columns that stand for each sequence. They are fractions, which don't coincide by chance."""
    sums = np.array([zlib.crc32(row.data) for row in rows], np.int64)
    return np.stack([sums >> 16, sums & 0xFFFF, rows.lengths], 1).astype(np.float32) + 0.5


def _masking_single_categories(dataset: Dataset) -> dict[int, Array]:
    """New codes for each column, in which a category of a single row is unseen and tells no rows apart."""
    tables = {}
    for position, column in enumerate(dataset.columns or ()):
        if column.kind == "category":
            is_single = count_categories(column, dataset.features[:, position]) == 1
            if is_single.any():
                tables[position] = np.where(is_single, UNSEEN, np.arange(len(is_single))).astype(np.float32)
    return tables


def _repeated(features: Features, rows: Array, tables: dict[int, Array]) -> tuple[Array, Array]:
    """The rows that equal another, with their hashes."""
    if is_sparse(features):
        if features.has_sorted_indices:  # equal rows then have equal sums, which tell most others apart
            weights = np.random.default_rng(0).random(features.shape[1], np.float32)
            rows, _ = _with_twins(rows, _bits((features @ weights)[rows].astype(np.float32)))
        return _with_twins(rows, _sparse_hashes(features[rows]))
    columns = np.delete(np.arange(features.shape[1]), np.array(list(tables), int))
    if step := len(columns) // (2 * _GLANCED_COLUMNS):
        # A few columns tell most rows apart. Those in the middle do so best for a picture.
        glanced = columns[len(columns) // 4 :: step][:_GLANCED_COLUMNS]
        rows, _ = _with_twins(rows, _hashes(features.take(glanced, 1), rows, {}))
    return _with_twins(rows, _hashes(features, rows, tables))


def _with_twins(rows: Array, hashes: Array) -> tuple[Array, Array]:
    ordered = np.sort(hashes)
    if not (is_repeat := ordered[1:] == ordered[:-1]).any():
        return rows[:0], hashes[:0]
    has_twin = np.zeros(len(rows), bool)
    has_twin[hashes.argsort()] = np.append(is_repeat, False) | np.append(False, is_repeat)
    return rows[has_twin], hashes[has_twin]


def _hashes(features: Array, rows: Array, tables: dict[int, Array]) -> Array:
    """A 64-bit hash of each row. The rare collision only keeps two more rows together."""
    factors, step = _factors(features.shape[1]), 1 + _VALUES_AT_ONCE // features.shape[1]
    hashes = np.empty(len(rows), np.uint64)
    for start in range(0, len(rows), step):
        block = features.take(rows[start : start + step], 0).astype(np.float32, copy=False)
        apply_codes(block, tables)
        hashes[start : start + step] = np.einsum("ij,j->i", _bits(block), factors)
    return hashes


def _sparse_hashes(matrix: Features) -> Array:
    """The same hashes as for dense rows, to which a zero adds nothing."""
    terms = _bits(matrix.data.astype(np.float32)) * _factors(matrix.shape[1])[matrix.indices]
    return np.asarray(np.diff(np.append(np.uint64(0), terms.cumsum())[matrix.indptr]))


def _bits(values: Array) -> Array:
    """The values' bits, made the same in place for both zeros and for all gaps."""
    values += 0
    values[np.isnan(values)] = np.nan
    return values.view(np.uint32)


def _factors(count: int) -> Array:
    return np.asarray(np.random.PCG64(0).random_raw(count))


def _coincide(
    dataset: Dataset, rows: Array, tables: dict[int, Array], firsts: Array, sizes: Array, labels_differ: Array
) -> Array:
    """For each set of equal rows, whether they are separate examples. `firsts` has one row of each."""
    patterns, width = len(rows) - int((sizes - 1).sum()), dataset.features.shape[1]
    if patterns <= min(_FEW_PATTERNS, len(rows) / _USUAL_REPEATS):
        return np.ones(len(sizes), bool)
    are_observations = labels_differ & (sizes >= _MANY_REPEATS)
    if width > _MOST_COLUMNS:
        return np.asarray(are_observations)

    expected = np.full(len(sizes), float(len(rows)))  # rows like these, if the columns were independent
    owns_a_category = np.zeros(len(sizes), bool)
    features = dataset.features.tocsc() if is_sparse(dataset.features) else dataset.features
    for position, column in enumerate(dataset.columns or [NUMBER] * width):
        if not len(open_sets := np.flatnonzero(expected)):
            break
        values = dense_rows(features[:, position : position + 1], np.arange(dataset.rows)).astype(np.float32)
        apply_codes(values, {0: tables[position]} if position in tables else {})
        value, own = values[firsts[open_sets], 0], sizes[open_sets]
        alike = _counts(values[rows, 0], value)
        if column.kind == "category":
            owns_a_category[open_sets] |= alike == own
        # A whole number may be a code. A fraction, date or text is common only if other rows have it.
        left_out = own * ((value % 1 != 0) | (column.kind in ("date", "text")))
        expected[open_sets] *= (alike - left_out) / (len(rows) - left_out)
    # Holding out the only rows of a product or a town would leave the model without it.
    is_a_list = all(column.kind == "category" for column in dataset.columns or [NUMBER])
    are_entries = owns_a_category & (expected > 0) & (labels_differ | (is_a_list & (sizes >= _USUAL_REPEATS)))
    return np.asarray(are_observations | are_entries | (expected >= np.minimum(0.75 * sizes, _USUAL_REPEATS)))


def _counts(values: Array, wanted: Array) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    return np.asarray(counts[distinct.searchsorted(wanted)])
