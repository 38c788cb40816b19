"""What the page says about single episodes, and about their metadata."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from unbraid.clustering.visits import embed, random_frequencies
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.agreement import adjusted_rand_index
from unbraid.evaluation.craft import MEASURES, craft_of, ranks_of
from unbraid.evaluation.signs import signs_of
from unbraid.report.readings import shortened
from unbraid.report.tables import Table, cell, number
from unbraid.run import Run
from unbraid.storage.episodes import NUMBER

MOST_EPISODES = 10_000
MOST_BYTES = 1_500_000
MOST_LETTERS = 48
MOST_VALUES = 20
MOST_TABLES = 8
NAMED = 3


class Episodes:
    """`shown` are all of them or, of too many, some of each style."""

    def __init__(
        self, run: Run, data: Trajectories, acted: Trajectories, judged: np.ndarray
    ) -> None:
        """The last two are `data.acted_part()`."""
        self._acted, self._judged = acted, judged
        self._run, self._data, self._labels = run, data, run.styles.labels
        self._origins = run.styles.timeline_in(data).segments.episode
        order = np.random.default_rng(0).permutation(data.episodes)
        turns = np.empty(data.episodes)
        for style in np.unique(self._labels):
            own = order[self._labels[order] == style]
            turns[own] = np.arange(len(own)) / len(own)
        self.shown = np.sort(np.argsort(turns, kind="stable")[:MOST_EPISODES])
        self._kept = np.flatnonzero(np.isin(judged, self.shown))
        self._oddness = np.full(data.episodes, np.nan)
        self._craft = craft_of(data, self.shown, self._labels[self.shown], run.styles.clones)
        for style, norm in enumerate(run.norms):
            own = self._kept[self._labels[judged[self._kept]] == style]
            if norm and len(own):
                embeddings = embed(acted, own, run.styles.frequencies)
                signs = signs_of(acted, own, embeddings, norm.clone, norm.centre)
                self._oddness[judged[own]] = norm.oddness(signs, acted.lengths[own])

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The shown episodes on the two main axes of their states and actions; and their styles."""
        acted, judged, kept = self._acted, self._judged, self._kept
        width = acted.state_size + sum(acted.action_space.output_sizes[1:])
        frequencies = random_frequencies(width, np.random.default_rng(0))
        embeddings = embed(acted, kept, frequencies, with_actions=True)
        # Short episodes scatter widely, and would take the axes for their noise.
        weights = np.sqrt(acted.lengths[kept])
        centred = embeddings - np.average(embeddings, 0, weights**2)
        axes = randomized_svd(centred * weights[:, None], 2, random_state=0)[2].T
        return centred @ np.pad(axes, ((0, 0), (0, 2 - axes.shape[1]))), self._labels[judged[kept]]

    def typical_and_odd(self, style: int) -> tuple[list[str], list[str]]:
        own = np.flatnonzero((self._labels == style) & np.isfinite(self._oddness))
        lengths, returns = self._data.lengths[own], self._data.returns
        outcome = lengths if returns is None else returns[own]
        if not len(own):
            return [], []
        # Typical in how it went, too.
        away = sum(
            np.abs(each - np.median(each)) / (each.std() or 1) for each in (lengths, outcome)
        )
        count = min(NAMED, len(own) // 2)
        odd = own[np.argsort(-self._oddness[own])[:count]]
        usual = np.where(np.isin(own, odd), np.inf, np.maximum(self._oddness[own], 0) + away / 4)
        return list(map(self._name, own[np.argsort(usual)[:count]])), list(map(self._name, odd))

    def _name(self, episode: int) -> str:
        data = self._data
        earned = "" if data.returns is None else f", return {number(data.returns[episode])}"
        name = shortened(data.episode_ids[episode], MOST_LETTERS)
        origin = self._origins[episode]
        place = "" if name.partition("[")[0] == str(origin) else f"no. {origin}, "
        return f"{name} ({place}{data.lengths[episode]:,} steps{earned})"

    def ranking(self) -> Table:
        """Of the styles, by their median episodes."""
        labels = self._labels[self.shown]
        styles = np.unique(labels)
        own = (np.ma.masked_invalid(self._craft[labels == style]) for style in styles)
        medians = np.array([np.ma.median(each, 0).filled(np.nan) for each in own])
        ranks = ranks_of(medians)
        rows = [
            [str(styles[at]), str(ranks[at]), *map(cell, _rounded(medians[at], 4))]
            for at in np.argsort(ranks, kind="stable")
        ]
        footnote = (
            f"Of each style's median {self._data.unit}. Duration is in steps. Jerk: how sharply "
            "its actions bend, or how often a choice changes. Idle: the share of steps in which "
            "hardly anything moves. Consistency: how well the style's clone foresees it, up to 1. "
            "The rank favours the short, smooth, busy and consistent, and cannot see whether a "
            "task was done."
        )
        return Table("Ranked without rewards", ["style", "rank", *MEASURES], rows, footnote)

    def table(self) -> tuple[dict[str, list[Any]], list[str]]:
        """Columns of numbers or of text; and the names of those that there was no room for."""
        data, shown = self._data, self.shown
        columns: dict[str, list[Any]] = {
            "episode": self._origins[shown].tolist(),
            "id": self._cells(data.episode_ids),
            "style": self._labels[shown].tolist(),
            "confidence": self._run.styles.posterior[shown].max(1).round(3).tolist(),
            "oddness": _rounded(self._oddness[shown]),
            "length": data.lengths[shown].tolist(),
        }
        if data.returns is not None:
            columns["return"] = [float(f"{each:.6g}") for each in data.returns[shown]]
        columns["rank"] = ranks_of(self._craft).tolist()
        for name, measured in list(zip(MEASURES, self._craft.T, strict=True))[1:]:
            columns[name] = _rounded(measured, 3)
        size, left_out = len(json.dumps(columns)), []
        for name, values in data.metadata.items():
            cells = self._cells(_without_folder(values))
            # On the page, a character such as < takes six.
            needed = len(text := json.dumps(cells)) + 5 * sum(map(text.count, "<>&'"))
            if size + needed > MOST_BYTES:
                left_out.append(name)
            else:
                columns[f"meta_{name}" if name in columns else name], size = cells, size + needed
        return columns, left_out

    def _cells(self, values: list[str]) -> list[str]:
        return [shortened(values[at], MOST_LETTERS) for at in self.shown]


def _rounded(values: np.ndarray, digits: int = 2) -> list[float | None]:
    return [None if np.isnan(each) else round(each, digits) for each in values.tolist()]


def metadata_tables(data: Trajectories, labels: np.ndarray) -> list[Table]:
    """The styles against each column that groups episodes, the most telling first; then means."""
    found = sorted(_crossed(data, labels), key=lambda pair: -pair[0])
    tables, styles = [table for _, table in found[:MOST_TABLES]], range(labels.max() + 1)
    means = []
    for name, values in data.metadata.items():
        if len(set(values)) > MOST_VALUES and all(NUMBER.fullmatch(v) or not v for v in values):
            numbers = np.array([each or "nan" for each in values], float)
            own = (numbers[(labels == style) & np.isfinite(numbers)] for style in styles)
            means.append([name, *(number(each.mean()) if len(each) else "-" for each in own)])
    header = ["column", *(f"style {style}" for style in styles)]
    return tables + ([Table("Means", header, means[:MOST_VALUES])] if means else [])


def _crossed(data: Trajectories, labels: np.ndarray) -> Iterator[tuple[float, Table]]:
    for name, given in data.metadata.items():
        values = _without_folder(given)
        counts = Counter(values)
        numeric = len(counts) > MOST_VALUES and all(map(NUMBER.fullmatch, filter(None, counts)))
        if (
            len(counts) == 1
            or len(counts) > max(len(values) / 2, 2)
            or (numeric and "." in "".join(counts))
        ):
            continue
        cells, styles = Counter(zip(values, labels.tolist(), strict=True)), range(labels.max() + 1)
        rows = [
            [shortened(value, MOST_LETTERS) or "(empty)", *(f"{cells[value, k]:,}" for k in styles)]
            for value, _ in counts.most_common(MOST_VALUES)
        ]
        agreement = adjusted_rand_index(np.array(values, object), labels, data.lengths)
        more = f" The commonest {len(rows)} of {len(counts):,} values." * (len(counts) > len(rows))
        footnote = f"{data.unit.title()}s. Agreement with the styles: ARI {agreement:.2f}.{more}"
        header = ["value", *(f"style {style}" for style in styles)]
        yield agreement, Table(name, header, rows, footnote)


def _without_folder(values: list[str]) -> list[str]:
    """Paths lose the folder that they share."""
    distinct = set(values)
    if len(distinct) < 2 or not all(each.startswith(os.sep) for each in distinct):
        return values
    shared = os.path.commonpath(list(distinct))
    return [each.removeprefix(shared).lstrip(os.sep) for each in values]
