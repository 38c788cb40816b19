"""The report's table and map of episodes, and each style's typical and unusual ones."""

import json
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.utils.extmath import randomized_svd

from unbraid.clustering.kernel_means import embed, random_frequencies
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.anomaly import anomaly_features_of
from unbraid.evaluation.motion_quality import MEASURES, motion_quality, rank_by_quality
from unbraid.report.formatting import number, plural, short_number, shorten
from unbraid.report.metadata import strip_common_folder
from unbraid.report.tables import Table, style_label
from unbraid.storage.results import Results

MAX_EPISODES = 10_000
MAX_TABLE_BYTES = 1_500_000
MAX_EXAMPLES = 3
# About 0.5% of any style's own episodes score above 1, so the report uses a higher threshold.
MIN_ANOMALY_SCORE = 1.5
MAP_SIZE = 1000
NEIGHBOURS = 20


def shuffled_ranks(labels: np.ndarray) -> np.ndarray:
    """Returns each episode's position in a fixed random order of its style's episodes."""
    order, positions = np.random.default_rng(0).permutation(len(labels)), np.empty(len(labels), int)
    for style in np.unique(labels):
        members = order[labels[order] == style]
        positions[members] = np.arange(len(members))
    return positions


class Episodes:
    """Describes all the episodes, or a stratified sample if there are too many."""

    def __init__(
        self, run: Results, data: Trajectories, known: Trajectories, indices: np.ndarray
    ) -> None:
        """`known` and `indices` are the result of `data.with_known_actions()`."""
        labels = run.styles.labels
        self._run, self._data, self._labels, self._known = run, data, labels, known
        self.origins = run.styles.timeline_in(data).segments.episode
        quantiles = shuffled_ranks(labels) / np.bincount(labels)[labels]
        self._shown = shown = np.sort(np.argsort(quantiles, kind="stable")[:MAX_EPISODES])
        # The shown episodes that have actions, as indices into `known` and into `data`.
        self._in_known = np.flatnonzero(np.isin(indices, shown))
        self._in_data = indices[self._in_known]
        self._anomaly, self._distances = np.full((2, data.episodes), np.nan)
        self._quality = motion_quality(data, shown, labels[shown], run.styles.clones)
        for style in np.unique(labels[self._in_data]):
            members = self._in_known[labels[self._in_data] == style]
            vectors, targets = embed(known, members, run.styles.frequencies), indices[members]
            self._distances[targets] = np.linalg.norm(vectors - vectors.mean(0), axis=1)
            if run.novelty_models and (model := run.novelty_models[style]):
                signals = anomaly_features_of(known, members, vectors, model.clone, model.centre)
                self._anomaly[targets] = model.anomaly_score(signals, known.lengths[members])

    def typical(self, style: int) -> list[int]:
        """Returns the episodes nearest the style's centre in states, actions, length and return."""
        members = np.flatnonzero((self._labels == style) & np.isfinite(self._distances))
        if not len(members):
            return []
        lengths, returns = self._data.lengths[members], self._data.returns
        outcome = lengths if returns is None else returns[members]
        z_scores = sum(np.abs(v - np.median(v)) / (v.std() or 1) for v in (lengths, outcome))
        distances, anomaly = self._distances[members], np.nan_to_num(self._anomaly[members])
        costs = distances / (distances.std() or 1) + z_scores + 4 * np.maximum(anomaly, 0)
        count = min(MAX_EXAMPLES, (len(members) + 1) // 2)
        return members[np.argsort(costs, kind="stable")[:count]].tolist()

    def unusual(self, style: int) -> list[int]:
        members = np.flatnonzero((self._labels == style) & (self._anomaly > MIN_ANOMALY_SCORE))
        return members[np.argsort(-self._anomaly[members])[:MAX_EXAMPLES]].tolist()

    def link(self, episode: int) -> dict[str, Any]:
        data, origin = self._data, int(self.origins[episode])
        name = shorten(data.episode_ids[episode])
        facts = "" if name.partition("[")[0] == str(origin) else f"no. {origin}, "
        facts += plural(data.lengths[episode], "step")
        facts += "" if data.returns is None else f", return {short_number(data.returns[episode])}"
        return {"number": origin, "name": name, "facts": facts}

    def ranking(self) -> Table:
        """Ranks the styles by their median motion quality."""
        labels, names = self._labels[self._shown], self._run.styles.names
        styles, quality = np.unique(labels), np.ma.masked_invalid(self._quality)
        medians = np.array([np.ma.median(quality[labels == k], 0).filled(np.nan) for k in styles])
        places = rank_by_quality(medians)
        rows = [
            [style_label(names, styles[i]), str(places[i]), *map(number, _round(medians[i], 4))]
            for i in np.argsort(places, kind="stable")
        ]
        footnote = (
            f"Values are medians over a style's {self._data.unit}s. Duration is in steps. Jerk is "
            "how abruptly the actions change. Idle is the fraction of steps with almost no "
            "movement. Consistency is how well the style's clone predicts the actions, up to 1. "
            "Short, smooth, busy and consistent styles rank first, whether or not they succeed."
        )
        return Table("Ranked without rewards", ["style", "rank", *MEASURES], rows, footnote)

    def table(self, required: str | None) -> tuple[dict[str, list[Any]], list[str]]:
        """Returns the table's columns, and the names of the metadata columns that do not fit.

        The metadata column `required` is always included.
        """
        data, shown = self._data, self._shown
        columns: dict[str, list[Any]] = {
            "episode": self.origins[shown].tolist(),
            "id": [data.episode_ids[i] for i in shown],
            "style": self._labels[shown].tolist(),
            "confidence": self._run.styles.posterior[shown].max(1).round(3).tolist(),
            "anomaly score": _round(self._anomaly[shown], 2),
            "length": data.lengths[shown].tolist(),
        }
        if data.returns is not None:
            columns["return"] = [float(f"{value:.6g}") for value in data.returns[shown]]
        columns["rank"] = rank_by_quality(self._quality).tolist()
        for name, measured in list(zip(MEASURES, self._quality.T, strict=True))[1:]:
            columns[name] = _round(measured, 3)
        size, left_out = len(json.dumps(columns)), []
        for name in sorted(data.metadata, key=lambda name: name != required):
            values = strip_common_folder(data.metadata[name])
            text = json.dumps(cells := [values[i] for i in shown])
            # The page escapes each of these characters as six.
            needed = len(text) + 5 * sum(map(text.count, "<>&'"))
            if size + needed > MAX_TABLE_BYTES and name != required:
                left_out.append(name)
            else:
                columns[f"meta_{name}" if name in columns else name] = cells
                size += needed
        return columns, left_out

    def map_points(self) -> dict[str, list[int]]:
        """Returns the data for `map.js`: each point's row in the table, and its coordinates."""
        order = np.random.default_rng(0).permutation(len(self._in_data))
        episodes, points = self._in_data[order], self._project()[order]
        low, size = points.min(0), np.ptp(points, 0)
        points = np.where(size > 0, (points - low) / np.where(size > 0, size, 1), 0.5)
        x, y = (MAP_SIZE * points).round().astype(int).T.tolist()
        rows = np.searchsorted(self._shown, episodes).tolist()
        return {"row": rows, "x": x, "y": y, "anchors": _anchors(points, self._labels[episodes])}

    def _project(self) -> np.ndarray:
        """Projects episodes onto the styles' two best discriminants, or else by PCA."""
        known, episodes = self._known, self._in_known
        if discriminant := self._run.styles.discriminant:
            return discriminant.project(discriminant.embedder.embed_episodes(known, episodes))[
                :, :2
            ]
        width = known.state_size + sum(known.action_space.output_sizes[1:])
        frequencies = random_frequencies(width, np.random.default_rng(0))
        vectors = embed(known, episodes, frequencies, with_actions=True)
        # Without weights, the noise of short episodes would determine the axes.
        weights = np.sqrt(known.lengths[episodes])
        centred = vectors - np.average(vectors, 0, weights**2)
        axes = randomized_svd(centred * weights[:, None], 2, random_state=0)[2].T
        return centred @ np.pad(axes, ((0, 0), (0, 2 - axes.shape[1])))


def _anchors(points: np.ndarray, labels: np.ndarray) -> list[int]:
    """Picks a point to label for each style, where its points are least mixed and densest."""
    distances, nearest = KDTree(points).query(points, np.arange(min(NEIGHBOURS, len(points))) + 1)
    order = np.lexsort((distances[:, -1], (labels[nearest] != labels[:, None]).sum(1)))
    return order[np.unique(labels[order], return_index=True)[1]].tolist()


def _round(values: np.ndarray, digits: int) -> list[float | None]:
    return [None if np.isnan(value) else round(value, digits) for value in values.tolist()]
