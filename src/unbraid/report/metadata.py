"""The styles against the columns that the logs carry for each episode."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from unbraid.data.roles import key_of, names_a_person
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.agreement import adjusted_rand_index
from unbraid.report.quoting import shortened
from unbraid.report.tables import Table, number, share
from unbraid.storage.episodes import NUMBER

MAX_LETTERS = 48
MAX_VALUES = 20  # Of a column that is crossed with the styles; or twice as many as the styles.
MAX_TABLES = 8
IDENTIFIER = re.compile(
    r"(.+_)?(id|idx|index|uuid|guid|key|no|number|seed|match|game|session|run|trial|row|timestamp)"
    r"|(match|game|session|run|trial)_?(id|num)"
)


def metadata_tables(
    data: Trajectories, labels: np.ndarray, names: Sequence[str], players: str | None
) -> tuple[list[Table], Table | None]:
    """Tables of counts and means; and one of agreement. The column of `players` is left out."""
    crossed, means, spreads = [], [], []
    for name, given in data.metadata.items():
        values = without_folder(given)
        distinct = set(values)
        recurs = len(distinct) <= max(len(values) / 2, 2)
        if name == players or len(distinct) == 1:
            continue
        if len(distinct) > MAX_VALUES and _is_measured(name, distinct):
            means.append([name, *_means(values, labels, len(names))])
        if len(distinct) <= max(MAX_VALUES, 2 * len(names)) and recurs:
            agreement = adjusted_rand_index(np.array(values, object), labels, data.lengths)
            crossed.append((agreement, _crossed(name, values, labels, names, data.unit)))
            means = [row for row in means if row[0] != name]
        elif recurs and not _is_measured(name, distinct):
            spreads.append([name, f"{len(distinct):,}", share(_share_with_one(values, labels))])
    crossed.sort(key=lambda pair: -pair[0])
    tables = [table for _, table in crossed[:MAX_TABLES]]
    if means:
        tables.append(Table("Means", ["column", *names], means[:MAX_VALUES]))
    if spreads:
        header = ["column", "values", "with one style"]
        footnote = f"Of the values that several {data.unit}s share, those whose styles all agree."
        tables.append(Table("Columns with many values", header, spreads[:MAX_VALUES], footnote))
    rows = [[table.title, f"{agreement:.2f}"] for agreement, table in crossed[:MAX_TABLES]]
    footnote = "The adjusted Rand index is 1 for the same split, and 0 for chance."
    agreements = Table("Agreement with the metadata", ["column", "ARI"], rows, footnote)
    return tables, agreements if rows else None


def _is_measured(name: str, distinct: set[str]) -> bool:
    """Whether its mean has a meaning, which that of an id has not."""
    texts = distinct - {""}
    if IDENTIFIER.fullmatch(key_of(name)) or names_a_person(name):
        return False
    if not all(map(NUMBER.fullmatch, texts)):
        return False
    return not all(each.isdigit() and len(each) > 8 for each in texts)


def _means(values: Sequence[str], labels: np.ndarray, count: int) -> list[str]:
    numbers = np.array([each or "nan" for each in values], float)
    own = (numbers[(labels == style) & np.isfinite(numbers)] for style in range(count))
    return [number(each.mean()) if len(each) else "-" for each in own]


def _share_with_one(values: Sequence[str], labels: np.ndarray) -> float:
    styles = Counter(value for value, _ in set(zip(values, labels.tolist(), strict=True)))
    return float(np.mean([styles[value] == 1 for value, n in Counter(values).items() if n > 1]))


def _crossed(
    name: str, values: Sequence[str], labels: np.ndarray, names: Sequence[str], unit: str
) -> Table:
    cells: Mapping[tuple[str, int], int] = Counter(zip(values, labels.tolist(), strict=True))
    counts = {value: [cells[value, k] for k in range(len(names))] for value in sorted(set(values))}
    rows = [
        [shortened(value, MAX_LETTERS) or "(empty)", *(f"{n:,}" if n else "·" for n in own)]
        for value, own in sorted(counts.items(), key=lambda pair: np.argmax(pair[1]))
    ]
    return Table(name, ["value", *names], rows, f"Numbers of {unit}s.")


def without_folder(values: list[str]) -> list[str]:
    """Paths lose the folder that they share."""
    distinct = set(values)
    if len(distinct) < 2 or not all(each.startswith(os.sep) for each in distinct):
        return values
    shared = os.path.commonpath(list(distinct))
    return [each.removeprefix(shared).lstrip(os.sep) for each in values]
