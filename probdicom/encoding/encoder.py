"""From a DataFrame to finite numbers: the kind of each column, and what fills its blanks."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from pandas.api import types

from probdicom.encoding.columns import Category, Column, Date, Duration, Lookup, Number, Text, cell_names, commonest

_MAX_LEVELS = 40
_FEW_VALUES = 10  # text with no more distinct values than this is a category, whatever it spells
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "complex")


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
            (index, column)
            for index in range(table.shape[1])
            for column in _choose(_plain(table.iloc[:, index]), labelled)
        ]
        sources, columns = zip(*pairs, strict=True)
        numbers = pd.DataFrame(_numbers(table, sources, columns))
        missing = numbers[:labelled].isna()
        patterns = missing.loc[:, missing.any() & ~missing.all()].T.drop_duplicates()
        kept = np.flatnonzero(numbers[:labelled].nunique() > 1)
        return cls(sources, columns, kept, numbers[kept].median().to_numpy(float), patterns.index.to_numpy(np.int64))

    def left_out(self, table: pd.DataFrame) -> list[str]:
        """The names of the columns of text that vary in `table`, yet give the views nothing."""
        widths = [
            column(_plain(table.iloc[:1, index])).shape[1]
            for index, column in zip(self.sources, self.columns, strict=True)
        ]
        used = {*np.repeat(self.sources, widths)[self.kept]}
        text = {index for index, column in zip(self.sources, self.columns, strict=True) if isinstance(column, Category)}
        return [table.columns[index] for index in sorted(text - used) if table.iloc[:, index].nunique() > _FEW_VALUES]

    def __call__(self, table: pd.DataFrame) -> np.ndarray:
        numbers = _numbers(table, self.sources, self.columns)
        missing = np.isnan(numbers)
        encoded = np.c_[np.where(missing[:, self.kept], self.medians, numbers[:, self.kept]), missing[:, self.flagged]]
        return encoded if encoded.shape[1] else np.zeros((len(table), 1))  # nothing varies, so the mean is predicted


def _choose(values: pd.Series, labelled: int) -> list[Column]:
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        levels = tuple(cell_names(values.cat.categories.to_series()).unique())
        return [Lookup(levels, np.arange(len(levels), dtype=float), np.nan)]
    kind, cells = types.infer_dtype(values), values.dropna()
    if cells.empty:
        return [Category(())]
    if kind in _NUMBERS:
        return [Number()]
    if kind in ("timedelta", "timedelta64", "time"):
        return [Duration()]
    if kind in ("datetime64", "datetime", "date"):
        return [Date.of(values)]

    # Numbers or dates among text are read as such, so that a stray cell is named and not hidden in categories.
    names = cell_names(values)
    spelt = kind == "string" and names.nunique() > _FEW_VALUES
    if spelt or kind.startswith("mixed"):
        if pd.to_numeric(cells, errors="coerce").notna().mean() > (0.9 if spelt else 0.5):
            return [Number()]
        if (
            cells.map(lambda cell: isinstance(cell, date)) | cells.astype(str).str.match(r"\d{4}-\d\d-\d\d")
        ).mean() > 0.5:
            return [Date.of(values)]

    columns: list[Column] = [Category(tuple(commonest(names[:labelled]).index[:_MAX_LEVELS]))]
    if names.nunique() > _MAX_LEVELS:
        counts = commonest(names)
        columns.append(Lookup(tuple(counts.index), np.log(counts.to_numpy(float)), 0.0))
    if names.nunique() > min(_MAX_LEVELS, len(names) / 2) and kind != "categorical" and names.str.contains(" ").any():
        columns.append(Text.of(values))
    return columns


def _plain(values: pd.Series) -> pd.Series:
    """Arrow's types as Python's, and periods as the times at which they start."""
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if isinstance(values.dtype, pd.ArrowDtype):
        values = values.astype(object).mask(values.isna(), None).infer_objects()
    if values.dtype == object and not all(map(types.is_scalar, values)):
        raise ValueError(f"Column {values.name!r} has cells that hold several values, such as lists.")
    return values


def _numbers(table: pd.DataFrame, sources: tuple[int, ...], columns: tuple[Column, ...]) -> np.ndarray:
    return np.hstack([column(_plain(table.iloc[:, index])) for index, column in zip(sources, columns, strict=True)])
