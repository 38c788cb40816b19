"""Linear-Gaussian policies in closed form. One pass over the steps serves any number of fits."""

import warnings
from collections.abc import Sequence
from threading import Lock

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from unbraid.clustering.sample import Sample
from unbraid.data.chunks import evenly_spaced_rows
from unbraid.data.indexing import max_rows_per_episode, stratified_folds

MAX_ROWS = 500_000
PROBE_ROWS = 20_000
MAX_INPUT_COLUMNS = 64
MAX_ACTION_COLUMNS = 32
MIN_VARIANCE = 1e-3
RIDGE = 1e-4
N_INIT = 2  # This many starts use the episodes' actions, and as many use their states.
FOLDS = 5
MAX_ITER = 15
Fold = tuple[np.ndarray, np.ndarray]  # A mask of episodes, and their flattened moments.
_WARNING_FILTERS = Lock()  # The filters are global, and two searches run at once.


class LinearPolicies:
    """Holds each sampled episode's second moments of `[1, observation, action]`."""

    def __init__(self, sample: Sample) -> None:
        self._data = data = sample.data
        budget = min(PROBE_ROWS, data.chunk_rows // 2)
        probe, _ = evenly_spaced_rows(
            data, sample.episodes, max_rows_per_episode(sample.lengths, budget, 2)
        )
        inputs, continuous, one_hots = self._blocks(probe)
        self._axes = (
            main_axes(inputs, MAX_INPUT_COLUMNS),
            main_axes(continuous, MAX_ACTION_COLUMNS),
            main_axes(one_hots, MAX_ACTION_COLUMNS),
        )
        self._inputs = 1 + self._axes[0].shape[1]
        binary = ((continuous == continuous.min(0)) | (continuous == continuous.max(0))).all(0)
        if len(binary) > MAX_ACTION_COLUMNS:
            binary = np.zeros(MAX_ACTION_COLUMNS, bool)
        self._binary = np.append(binary, np.ones(self._axes[2].shape[1], bool))
        cap = min(max_rows_per_episode(sample.lengths, MAX_ROWS, 2), data.chunk_rows)
        rows, counts = evenly_spaced_rows(data, sample.episodes, cap)
        tables = map(self._table, np.split(rows, counts.cumsum()[:-1]))
        self._moments = np.stack([table.T @ table / len(table) for table in tables])
        self._lengths, self._steps = sample.lengths, sample.steps
        self._pooled = np.tensordot(self._steps / self._steps.sum(), self._moments, 1)
        self._pooled_map, self._pooled_variance = self._regress(self._pooled)
        self._probe = probe[~np.isin(probe, data.starts)]
        self._probe_owners = np.searchsorted(data.starts[sample.episodes], self._probe, "right") - 1

    def cluster(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns the labels of the best of a few runs of held-out EM. Some may be unused."""
        rms, runs = np.diagonal(self._moments, 0, 1, 2) ** 0.5, []
        for points in N_INIT * (self._fisher_scores(), np.hstack([self._moments[:, 0], rms])):
            labels = k_means(points, count, self._steps, rng)
            folds = stratified_folds(labels, FOLDS, rng)
            masks = [folds == fold for fold in np.unique(folds)]
            parts = [(mask, self._moments[mask].reshape(mask.sum(), -1)) for mask in masks]
            for _ in range(MAX_ITER):
                members = labels[:, None] == np.arange(count)
                scores = np.where(members.any(0), self._cross_validate(members, parts), -np.inf)
                labels, previous = scores.argmax(1), labels
                if (labels == previous).all():
                    break
            runs.append((self._steps / self._lengths @ scores.max(1), labels))
        return max(runs, key=lambda run: run[0])[1]

    def _cross_validate(self, members: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
        """Returns held-out log-likelihoods, as [episode, style]."""
        weights = members * self._steps[:, None]
        fold_totals = [weights[mask].T @ flat for mask, flat in folds]
        # A prior of one step of the pooled policy for each input regularises small clusters.
        total = sum(fold_totals) + self._inputs * self._pooled.ravel()
        scores = np.empty(members.shape)
        for (mask, flat), fold_total in zip(folds, fold_totals, strict=True):
            moments = (total - fold_total).reshape(-1, *self._pooled.shape)
            residual_map, variance = self._regress(moments / moments[:, :1, :1])
            # Binary actions use the pooled variance, or a cluster would gain by never taking one.
            variance[:, self._binary] = self._pooled_variance[self._binary]
            form = residual_map / variance[:, None] @ residual_map.mT
            squares = flat @ form.reshape(len(form), -1).T
            scores[mask] = -(squares + np.log(variance).sum(1)) / 2
        return scores * self._lengths[:, None]

    def _fisher_scores(self) -> np.ndarray:
        """Returns each episode's whitened Fisher score per step, under the pooled policy."""
        variances, axes = np.linalg.eigh(self._pooled[: self._inputs, : self._inputs])
        whitening = axes / np.sqrt(np.maximum(variances, 0) + 1e-2)
        residual_map = self._pooled_map / np.sqrt(self._pooled_variance)
        scores = whitening.T @ self._moments[:, : self._inputs] @ residual_map
        return scores.reshape(len(scores), -1)

    def _regress(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the map from a row of `_table` to its residuals, and their variances."""
        inputs = self._inputs
        gram = moments[..., :inputs, :inputs] + RIDGE * np.eye(inputs)
        slopes = np.linalg.solve(gram, moments[..., :inputs, inputs:])
        outputs = slopes.shape[-1]
        identity = np.broadcast_to(np.eye(outputs), (*slopes.shape[:-2], outputs, outputs))
        residual_map = np.concatenate([-slopes, identity], axis=-2)
        variance = (residual_map * (moments @ residual_map)).sum(-2)
        return residual_map, np.maximum(variance, 0) + MIN_VARIANCE

    def tempering(self, labels: np.ndarray) -> float:
        """Returns `(1 - r) / (1 + r)`, where r is the lag-1 autocorrelation of the residuals.

        Each cluster has its own policy, or a constant difference would look like autocorrelation.
        """
        now, before = np.empty((2, len(self._probe), len(self._pooled_variance)))
        for label in np.unique(labels):
            moments = np.tensordot(self._steps * (labels == label), self._moments, 1)
            moments += self._inputs * self._pooled
            residual_map, variance = self._regress(moments / moments[0, 0])
            mask = labels[self._probe_owners] == label
            for residuals, rows in ((now, self._probe[mask]), (before, self._probe[mask] - 1)):
                residuals[mask] = self._table(rows) @ (residual_map / np.sqrt(variance))
        correlation = 2 * (now * before).sum() / ((now**2).sum() + (before**2).sum() + 1e-9)
        correlation = float(np.clip(correlation, 0, 0.99))
        return (1 - correlation) / (1 + correlation)

    def _blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        space = self._data.action_space
        actions = space.as_vectors(self._data.encoded_actions(rows))
        # The mask is an input, so that different legal actions are not mistaken for styles.
        inputs = np.hstack([self._data.states(rows), self._data.legal_actions(rows)])
        return [inputs, *np.hsplit(actions, [len(space.continuous)])]

    def _table(self, rows: np.ndarray) -> np.ndarray:
        blocks = map(np.matmul, self._blocks(rows), self._axes)
        return np.hstack([np.ones((len(rows), 1)), *blocks])


def k_means(
    points: np.ndarray, count: int, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    # Many small clusters have many local optima, and few episodes make a restart cheap.
    restarts = int(np.clip(3000 // len(points), 3, 30))
    model = KMeans(count, n_init=restarts, random_state=int(rng.integers(2**31)))
    # Identical episodes give fewer clusters than were asked for. Callers allow for that.
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit_predict(points, sample_weight=weights)


def main_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Returns a projection onto `count` columns, or the identity if the rows have no more."""
    if rows.shape[1] <= count:
        return np.eye(rows.shape[1], dtype=np.float32)
    axes = randomized_svd(rows, count, random_state=0)[2].T
    return np.pad(axes, ((0, 0), (0, count - axes.shape[1])))
