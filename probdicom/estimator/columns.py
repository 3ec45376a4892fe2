"""From a DataFrame's numbers, categories, text and dates to finite numbers. No label is read."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Protocol

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

_MAX_LEVELS, _MAX_WORDS, _TOPICS = 40, 5000, 12
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_DATES = ("datetime64", "datetime", "date")
_PERIODS = (365.2425, 7.0, 1.0)  # days


class Column(Protocol):
    def __call__(self, values: pd.Series) -> np.ndarray:
        """Shape: (rows, any). NaN stands for a missing value."""


@dataclass(frozen=True)
class Number:
    def __call__(self, values: pd.Series) -> np.ndarray:
        if types.infer_dtype(values) in ("timedelta", "timedelta64"):
            values = pd.to_timedelta(values).dt.total_seconds()
        elif values.dtype.kind in "Mc" and values.notna().any():
            raise ValueError(f"Column {values.name!r} holds {values.dtype} values where real numbers are expected.")
        numbers = _converted(values, pd.to_numeric(values, errors="coerce"), "a number").to_numpy(
            float, na_value=np.nan
        )
        if np.isinf(numbers).any():
            raise ValueError(f"Column {values.name!r} contains infinity, in row {values.index[np.isinf(numbers)][0]}.")
        return np.where(values.isna(), np.nan, numbers)[:, None]


@dataclass(frozen=True)
class Date:
    """The time itself, and its phase in each of the `periods`. Zoned times are read off the clock of `zone`."""

    periods: tuple[float, ...] = ()
    zone: str | None = None

    @classmethod
    def of(cls, values: pd.Series) -> "Date":
        zone = str(values.dt.tz) if isinstance(values.dtype, pd.DatetimeTZDtype) else None
        days = cls((), zone)(values.dropna())[:, 0]
        # A cycle that never repeats only restates the time, and dates alone have no time of day.
        return cls(tuple(p for p in _PERIODS if np.ptp(days) > p and np.ptp(days % p) > 1e-6), zone)

    def __call__(self, values: pd.Series) -> np.ndarray:
        if types.is_numeric_dtype(values) and values.notna().any():
            raise ValueError(f"Column {values.name!r} held dates when the model was fitted, and now holds numbers.")
        times = _converted(values, pd.to_datetime(values, errors="coerce", format="ISO8601", utc=True), "a date")
        if self.zone is not None and isinstance(values.dtype, pd.DatetimeTZDtype):
            times = times.dt.tz_convert(self.zone)
        days = (times.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        phases = [2 * np.pi * (days % period) / period for period in self.periods]
        return np.column_stack([days, *(wave(phase).round(9) for phase in phases for wave in (np.sin, np.cos))])


@dataclass(frozen=True)
class Category:
    """An indicator for each of the `levels`. Any other level, seen before or not, has none."""

    levels: tuple[str, ...]

    def __call__(self, values: pd.Series) -> np.ndarray:
        codes = pd.Index(self.levels, dtype=object).get_indexer(_names(values))
        return (codes[:, None] == np.arange(len(self.levels))).astype(float)


@dataclass(frozen=True)
class Lookup:
    """A number for each level: its rank in an ordered category, or how common it is."""

    levels: tuple[str, ...]
    numbers: np.ndarray
    other: float

    def __call__(self, values: pd.Series) -> np.ndarray:
        return np.append(self.numbers, self.other)[
            pd.Index(self.levels, dtype=object).get_indexer(_names(values)), None
        ]


@dataclass(frozen=True)
class Text:
    """Latent semantic analysis: the TF-IDF of a cell's words, projected on the main topics of all rows."""

    words: tuple[str, ...]
    rarity: np.ndarray
    topics: np.ndarray  # (words, topics)

    @classmethod
    def of(cls, values: pd.Series) -> "Text":
        counts = _commonest(_words(values))[:_MAX_WORDS]
        words, rarity = tuple(counts.index), 1 + np.log(len(values) / counts.to_numpy(float))
        if not words:
            return cls(words, rarity, np.zeros((0, 0)))
        _, sizes, axes = randomized_svd(_tf_idf(values, words, rarity), _TOPICS, random_state=0)
        return cls(words, rarity, np.ascontiguousarray(axes[sizes > 1e-6].T))

    def __call__(self, values: pd.Series) -> np.ndarray:
        return _tf_idf(values, self.words, self.rarity) @ self.topics if self.words else np.zeros((len(values), 0))


@dataclass(frozen=True)
class Encoder:
    """Each of the `columns` reads the table's column at the same place in `sources`."""

    sources: tuple[int, ...]
    columns: tuple[Column, ...]
    kept: np.ndarray  # of their outputs, those that vary among the labelled rows
    medians: np.ndarray
    flagged: np.ndarray  # the outputs that also get an indicator of being missing

    @classmethod
    def of(cls, table: pd.DataFrame, labelled: int) -> "Encoder":
        """The first `labelled` rows of `table` are those with labels."""
        pairs = [
            (index, column) for index in range(table.shape[1]) for column in _choose(table.iloc[:, index], labelled)
        ]
        sources, columns = zip(*pairs, strict=True)
        numbers = pd.DataFrame(_numbers(table, sources, columns))
        missing = numbers[:labelled].isna()
        patterns = missing.loc[:, missing.any() & ~missing.all()].T.drop_duplicates()
        kept = np.flatnonzero(numbers[:labelled].nunique() > 1)
        return cls(sources, columns, kept, numbers[kept].median().to_numpy(float), patterns.index.to_numpy(np.int64))

    def __call__(self, table: pd.DataFrame) -> np.ndarray:
        numbers = _numbers(table, self.sources, self.columns)
        missing = np.isnan(numbers)
        encoded = np.c_[np.where(missing[:, self.kept], self.medians, numbers[:, self.kept]), missing[:, self.flagged]]
        return encoded if encoded.shape[1] else np.zeros((len(table), 1))  # nothing varies, so the mean is predicted


def _choose(values: pd.Series, labelled: int) -> list[Column]:
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        levels = tuple(_names(values.cat.categories.to_series()))
        return [Lookup(levels, np.arange(len(levels), dtype=float), np.nan)]
    kind = types.infer_dtype(values)
    if values.isna().all():
        return [Category(())]
    if kind in (*_NUMBERS, "complex", "timedelta", "timedelta64"):
        return [Number()]
    if kind in _DATES:
        return [Date.of(values)]

    names = _names(values)
    if kind.startswith("mixed"):  # a number or date column names its stray text, where categories would hide it
        cells = values.dropna()
        if cells.map(types.is_number).mean() > 0.5:
            return [Number()]
        if cells.map(lambda cell: isinstance(cell, date)).mean() > 0.5:
            return [Date.of(values)]
    if names.nunique() == 2:
        return [Category(tuple(sorted(names.unique())[1:]))]
    columns: list[Column] = [Category(tuple(_commonest(names[:labelled]).index[:_MAX_LEVELS]))]
    if names.nunique() > _MAX_LEVELS:
        counts = _commonest(names)
        columns.append(Lookup(tuple(counts.index), np.log(counts.to_numpy(float)), 0.0))
    if names.nunique() > min(_MAX_LEVELS, len(names) / 2) and kind != "categorical" and names.str.contains(" ").any():
        columns.append(Text.of(values))
    return columns


def _numbers(table: pd.DataFrame, sources: tuple[int, ...], columns: tuple[Column, ...]) -> np.ndarray:
    return np.hstack([column(table.iloc[:, index]) for index, column in zip(sources, columns, strict=True)])


def _converted(values: pd.Series, converted: pd.Series, expected: str) -> pd.Series:
    stray = values[converted.isna().to_numpy() & values.notna().to_numpy()]
    if len(stray):
        raise ValueError(
            f"Column {values.name!r} holds {stray.iloc[0]!r} in row {stray.index[0]}, which is not {expected}."
        )
    return converted


def _names(values: pd.Series) -> pd.Series:
    """Cells as text, numbered from 0. A missing cell is the empty text, and 3.0 is 3, as one blank turns 3 into 3.0."""
    codes, levels = pd.factorize(values)
    names = [str(int(level) if types.is_float(level) and level.is_integer() else level).strip() for level in levels]
    return pd.Series(np.array([*names, ""], dtype=object)[codes], dtype=object)


def _commonest(names: pd.Series) -> pd.Series:
    """The counts of the names that occur twice or more, in an order that does not depend on the rows'."""
    counts = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return counts[counts > 1]


def _words(values: pd.Series) -> pd.Series:
    """Each cell's distinct words, indexed by the cell's position."""
    return _names(values).map(lambda cell: sorted(set(re.findall(r"\w+", cell.casefold())))).explode().dropna()


def _tf_idf(values: pd.Series, words: tuple[str, ...], rarity: np.ndarray) -> sparse.csr_matrix:
    found = _words(values)
    codes = pd.Index(words, dtype=object).get_indexer(found)
    rows, codes = found.index[codes >= 0], codes[codes >= 0]
    return normalize(sparse.csr_matrix((rarity[codes], (rows, codes)), shape=(len(values), len(words))))
