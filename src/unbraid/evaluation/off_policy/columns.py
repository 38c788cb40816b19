"""Divides a state's columns into continuous ones, and categorical variables."""

from typing import NamedTuple

import numpy as np

MAX_LEVELS = 12
MIN_ROWS_PER_LEVEL = 10  # In a tiny log, every column has few values.


class Categorical(NamedTuple):
    columns: np.ndarray
    levels: np.ndarray  # [level, column]: the values that the columns take together.

    def one_hot(self, rows: np.ndarray) -> np.ndarray:
        marks = self.levels.diagonal() if len(self.columns) > 1 else self.levels[:, 0]
        return rows[:, self.columns] == marks


def split_columns(rows: np.ndarray) -> tuple[np.ndarray, list[Categorical]]:
    """Returns the continuous columns and the categorical variables. Constants are in neither."""
    values = [np.unique(column) for column in rows.T]
    counts = np.array([len(levels) for levels in values])
    is_continuous = counts > max(min(MAX_LEVELS, len(rows) // MIN_ROWS_PER_LEVEL), 2)
    remaining, variables = np.flatnonzero(~is_continuous & (counts > 1)), []
    while len(remaining):
        flags = remaining[np.logical_and.accumulate(counts[remaining] == 2)]
        if size := _one_hot_size(rows, flags):
            pairs = np.stack([values[column] for column in flags[:size]])
            levels = np.where(np.eye(size, dtype=bool), pairs[:, 1], pairs[:, 0])
        else:
            size, levels = 1, values[remaining[0]].reshape(-1, 1)
        variables.append(Categorical(remaining[:size], levels))
        remaining = remaining[size:]
    return np.flatnonzero(is_continuous), variables


def _one_hot_size(rows: np.ndarray, flags: np.ndarray) -> int:
    """Returns how many of the first `flags` have exactly one set in every row, or else 0."""
    set_so_far = np.zeros(len(rows), int)
    for size, column in enumerate(flags, 1):
        set_so_far += rows[:, column] > rows[:, column].min()
        if set_so_far.max() > 1:
            break
        if set_so_far.min() == 1:
            return size
    return 0
