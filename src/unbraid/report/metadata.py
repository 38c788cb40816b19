"""Comparisons of the styles with the episodes' metadata, including who played them."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unbraid.clustering.styles import Styles
from unbraid.data.roles import key_of, names_a_person
from unbraid.data.style_names import NUMBER
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.report.formatting import number, percent, plural, quote, shorten
from unbraid.report.tables import Table

MAX_VALUES = 20
MAX_TABLES = 8
MAX_PLAYERS = 5000
IDENTIFIER = re.compile(
    r"(.+_)?(id|idx|index|uuid|guid|key|no|number|seed|match|game|session|run|trial|row|timestamp)"
    r"|(match|game|session|run|trial)_?(id|num)"
)


@dataclass(frozen=True, eq=False)
class Players:
    """Assigns each player to the style of most of their episodes."""

    column: str
    grouped: bool  # Whether `--group` named the column. Otherwise it was guessed.
    names: Sequence[str]
    counts: np.ndarray  # Numbers of episodes, as [player, style].

    @classmethod
    def of(
        cls, styles: Styles, origins: np.ndarray, metadata: Mapping[str, list[str]]
    ) -> "Players | None":
        """`origins` gives the recorded episode that each episode or segment comes from."""
        if groups := styles.groups:
            column, names, owners = groups.column, list(groups.names), groups.of_episodes[origins]
        else:
            people = filter(names_a_person, metadata)
            column = next((key for key in people if 1 < len(set(metadata[key])) <= origins[-1]), "")
            if not column:
                return None
            distinct, owners = np.unique(np.array(metadata[column], object), return_inverse=True)
            names = distinct.tolist()
        counts = np.zeros((len(names), styles.count), int)
        np.add.at(counts, (owners, styles.labels), 1)
        named = np.flatnonzero(counts.any(1) & np.array(list(map(bool, names))))
        return cls(column, groups is not None, [names[i] for i in named], counts[named])

    @property
    def sizes(self) -> list[int]:
        """The number of players in each style."""
        return np.bincount(self.counts.argmax(1), minlength=self.counts.shape[1]).tolist()

    def describe(self, unit: str) -> str:
        text = f"The column {quote(self.column)} names {plural(len(self.names), 'player')}."
        several, mixed = self.counts.sum(1) > 1, (self.counts > 0).sum(1) > 1
        if self.counts.shape[1] == 1 or not several.any():
            return text
        if not mixed.any():
            return f"{text} All of a player's {unit}s have one style."
        text += (
            f" Of the {several.sum():,} with several {unit}s, {(several & ~mixed).sum():,} keep to "
            f"one style and {mixed.sum():,} have more than one."
        )
        option = quote(f"--group {self.column}")
        advice = f" If each player should have one style, run again with {option}."
        return text + advice * (not self.grouped and unit == "episode")

    def of_style(self, style: int) -> list[tuple[str, list[tuple[int, int]]]]:
        """Returns each player's name and (style, episodes) pairs, the most consistent first."""
        members = np.flatnonzero(self.counts.argmax(1) == style)
        purity = self.counts[members, style] / self.counts[members].sum(1)
        limit = -(-MAX_PLAYERS * len(members) // len(self.names))
        return [
            (self.names[i], [(k, n) for k, n in enumerate(self.counts[i].tolist()) if n])
            for i in members[np.argsort(-purity, kind="stable")[:limit]]
        ]


def metadata_tables(
    data: Trajectories, labels: np.ndarray, names: Sequence[str], player_column: str | None
) -> tuple[list[Table], Table | None]:
    """Returns tables of counts and means, and one of each column's agreement with the styles."""
    crosstabs, means, purities = [], [], []
    for name, raw in data.metadata.items():
        values = strip_common_folder(raw)
        distinct = set(values)
        if name == player_column or len(distinct) == 1:
            continue
        recurs = len(distinct) <= max(len(values) / 2, 2)
        if recurs and len(distinct) <= max(MAX_VALUES, 2 * len(names)):
            ari = adjusted_rand_index(np.array(values, object), labels, data.lengths)
            rows, footnote = _count_values(values, labels, len(names)), f"Numbers of {data.unit}s."
            crosstabs.append((ari, Table(name, ["value", *names], rows, footnote)))
        elif len(distinct) > MAX_VALUES and _is_quantity(name, distinct):
            means.append([name, *_means(values, labels, len(names))])
        elif recurs:
            purities.append([name, f"{len(distinct):,}", percent(_purity(values, labels))])
    crosstabs = sorted(crosstabs, key=lambda pair: -pair[0])[:MAX_TABLES]
    tables = [table for _, table in crosstabs]
    if means:
        tables.append(Table("Means", ["column", *names], means[:MAX_VALUES]))
    if purities:
        header = ["column", "values", "with one style"]
        footnote = f"The percentage counts only values that occur in several {data.unit}s."
        tables.append(Table("Columns with many values", header, purities[:MAX_VALUES], footnote))
    rows = [[table.title, f"{ari:.2f}"] for ari, table in crosstabs]
    footnote = "The adjusted Rand index (ARI) is 1 for identical groupings, and 0 for chance."
    agreement = Table("Agreement with the metadata", ["column", "ARI"], rows, footnote)
    return tables, agreement if rows else None


def _is_quantity(name: str, distinct: set[str]) -> bool:
    """Returns whether the column holds numbers that can be averaged, and not ids."""
    texts = distinct - {""}
    if IDENTIFIER.fullmatch(key_of(name)) or names_a_person(name):
        return False
    return all(map(NUMBER.fullmatch, texts)) and not all(t.isdigit() and len(t) > 8 for t in texts)


def _means(values: Sequence[str], labels: np.ndarray, count: int) -> list[str]:
    numbers = np.array([value or "nan" for value in values], float)
    by_style = (numbers[(labels == style) & np.isfinite(numbers)] for style in range(count))
    return [number(finite.mean()) if len(finite) else "-" for finite in by_style]


def _purity(values: Sequence[str], labels: np.ndarray) -> float:
    """Returns the fraction of the repeated values that occur in only one style."""
    styles = Counter(value for value, _ in set(zip(values, labels.tolist(), strict=True)))
    return float(np.mean([styles[value] == 1 for value, n in Counter(values).items() if n > 1]))


def _count_values(values: Sequence[str], labels: np.ndarray, count: int) -> list[list[str]]:
    pairs = Counter(zip(values, labels.tolist(), strict=True))
    counts = {value: [pairs[value, k] for k in range(count)] for value in sorted(set(values))}
    return [
        [shorten(value) or "(empty)", *(f"{n:,}" if n else "·" for n in counts[value])]
        for value in sorted(counts, key=lambda value: np.argmax(counts[value]))
    ]


def strip_common_folder(values: list[str]) -> list[str]:
    distinct = set(values)
    if len(distinct) < 2 or not all(value.startswith(os.sep) for value in distinct):
        return values
    folder = os.path.commonpath(list(distinct))
    return [value.removeprefix(folder).lstrip(os.sep) for value in values]
