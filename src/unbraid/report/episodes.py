"""What the page says about single episodes."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from unbraid.clustering.occupancy import embed
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.anomaly import signs_of
from unbraid.evaluation.motion_quality import MEASURES, motion_quality, ranks_of
from unbraid.report.metadata import without_folder
from unbraid.report.quoting import shortened
from unbraid.report.tables import Table, cell, counted, figure, style_label
from unbraid.storage.results import Results

MAX_EPISODES = 10_000
MAX_BYTES = 1_500_000
MAX_LETTERS = 48
NAMED = 3
# The tail of any large style passes 1, which is set by a quantile of its own episodes.
MIN_ODDNESS = 1.5


class Episodes:
    """`shown` are all of them or, of too many, some of each style."""

    def __init__(
        self, run: Results, data: Trajectories, acted: Trajectories, judged: np.ndarray
    ) -> None:
        """The last two are `data.with_known_actions()`."""
        self._run, self._data, self._labels = run, data, run.styles.labels
        self.origins = run.styles.timeline_in(data).segments.episode
        order = np.random.default_rng(0).permutation(data.episodes)
        turns = np.empty(data.episodes)
        for style in np.unique(self._labels):
            own = order[self._labels[order] == style]
            turns[own] = np.arange(len(own)) / len(own)
        self.shown = np.sort(np.argsort(turns, kind="stable")[:MAX_EPISODES])
        kept = np.flatnonzero(np.isin(judged, self.shown))
        self._oddness, self._distances = np.full((2, data.episodes), np.nan)
        self._motion_quality = motion_quality(
            data, self.shown, self._labels[self.shown], run.styles.clones
        )
        for style in np.unique(self._labels[judged[kept]]):
            own = kept[self._labels[judged[kept]] == style]
            embeddings = embed(acted, own, run.styles.frequencies)
            self._distances[judged[own]] = np.linalg.norm(embeddings - embeddings.mean(0), axis=1)
            if run.novelty_models and (norm := run.novelty_models[style]):
                signs = signs_of(acted, own, embeddings, norm.clone, norm.centre)
                self._oddness[judged[own]] = norm.anomaly_score(signs, acted.lengths[own])

    def typical(self, style: int) -> list[int]:
        """Those nearest to the style in where they go, how they act, their length and return."""
        own = np.flatnonzero((self._labels == style) & np.isfinite(self._distances))
        if not len(own):
            return []
        lengths, returns = self._data.lengths[own], self._data.returns
        outcome = lengths if returns is None else returns[own]
        away = sum(np.abs(v - np.median(v)) / (v.std() or 1) for v in (lengths, outcome))
        distances, anomaly_score = self._distances[own], np.nan_to_num(self._oddness[own])
        costs = distances / (distances.std() or 1) + away + 4 * np.maximum(anomaly_score, 0)
        return own[np.argsort(costs, kind="stable")[: min(NAMED, (len(own) + 1) // 2)]].tolist()

    def odd(self, style: int) -> list[int]:
        own = np.flatnonzero((self._labels == style) & (self._oddness > MIN_ODDNESS))
        return own[np.argsort(-self._oddness[own])[:NAMED]].tolist()

    def described(self, episode: int) -> dict[str, Any]:
        data, origin = self._data, int(self.origins[episode])
        earned = "" if data.returns is None else f", return {figure(data.returns[episode])}"
        name = shortened(data.episode_ids[episode], MAX_LETTERS)
        place = "" if name.partition("[")[0] == str(origin) else f"no. {origin}, "
        facts = f"{place}{counted(data.lengths[episode], 'step')}{earned}"
        return {"number": origin, "name": name, "facts": facts}

    def ranking(self) -> Table:
        """Of the styles, by their median episodes."""
        labels = self._labels[self.shown]
        styles = np.unique(labels)
        own = (np.ma.masked_invalid(self._motion_quality[labels == style]) for style in styles)
        medians = np.array([np.ma.median(each, 0).filled(np.nan) for each in own])
        ranks = ranks_of(medians)
        rows = [
            [
                style_label(self._run.styles.names, styles[at]),
                str(ranks[at]),
                *map(cell, _rounded(medians[at], 4)),
            ]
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

    def table(self, first: str | None) -> tuple[dict[str, list[Any]], list[str]]:
        """Columns of numbers or of text; and the names of those that there was no room for.

        The metadata called `first` has room before the rest.
        """
        data, shown = self._data, self.shown
        columns: dict[str, list[Any]] = {
            "episode": self.origins[shown].tolist(),
            "id": self._cells(data.episode_ids),
            "style": self._labels[shown].tolist(),
            "confidence": self._run.styles.posterior[shown].max(1).round(3).tolist(),
            "oddness": _rounded(self._oddness[shown]),
            "length": data.lengths[shown].tolist(),
        }
        if data.returns is not None:
            columns["return"] = [float(f"{each:.6g}") for each in data.returns[shown]]
        columns["rank"] = ranks_of(self._motion_quality).tolist()
        for name, measured in list(zip(MEASURES, self._motion_quality.T, strict=True))[1:]:
            columns[name] = _rounded(measured, 3)
        size, left_out = len(json.dumps(columns)), []
        for name in sorted(data.metadata, key=lambda name: name != first):
            cells = self._cells(without_folder(data.metadata[name]))
            # On the page, a character such as < takes six.
            needed = len(text := json.dumps(cells)) + 5 * sum(map(text.count, "<>&'"))
            if size + needed > MAX_BYTES and name != first:
                left_out.append(name)
            else:
                columns[f"meta_{name}" if name in columns else name], size = cells, size + needed
        return columns, left_out

    def _cells(self, values: Sequence[str]) -> list[str]:
        return [values[at] for at in self.shown]


def _rounded(values: np.ndarray, digits: int = 2) -> list[float | None]:
    return [None if np.isnan(each) else round(each, digits) for each in values.tolist()]
