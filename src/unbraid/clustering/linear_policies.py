"""Linear-Gaussian policies in closed form. One pass over the steps feeds any number of fits."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from unbraid.clustering.sample import Sample
from unbraid.data.indexing import deal_folds, rows_within, spread_rows

MAX_ROWS = 500_000
PROBED_ROWS = 20_000
MAX_OBSERVATION_COLUMNS = 64
MAX_ACTION_COLUMNS = 32
MIN_VARIANCE = 1e-3
RIDGE = 1e-4
STARTS = 2  # From how the episodes act, and as many from where they go.
FOLDS = 5
MAX_ROUNDS = 15


class LinearPolicies:
    """Holds each sampled episode's second moments of `[1, observation, action]`."""

    def __init__(self, sample: Sample) -> None:
        self._data = data = sample.data
        room = min(PROBED_ROWS, data.chunk_rows // 2)
        probe, _ = spread_rows(data, sample.episodes, rows_within(sample.lengths, room, 2))
        ranges = len(data.action_space.continuous)
        observations, amounts, one_hots = self._parts(probe)
        self._axes = (
            _main_axes(observations, MAX_OBSERVATION_COLUMNS),
            _main_axes(amounts, MAX_ACTION_COLUMNS),
            _main_axes(one_hots, MAX_ACTION_COLUMNS),
        )
        self._inputs = 1 + self._axes[0].shape[1]
        self._switches = np.ones(self._axes[1].shape[1] + self._axes[2].shape[1], bool)
        at_ends = (amounts == amounts.min(0)) | (amounts == amounts.max(0))
        self._switches[: min(ranges, MAX_ACTION_COLUMNS)] = (
            at_ends.all(0) if ranges <= MAX_ACTION_COLUMNS else False
        )
        most = min(rows_within(sample.lengths, MAX_ROWS, 2), data.chunk_rows)
        rows, counts = spread_rows(data, sample.episodes, most)
        tables = map(self._table, np.split(rows, counts.cumsum()[:-1]))
        self._moments = np.stack([table.T @ table / len(table) for table in tables])
        self._lengths, self._steps = sample.lengths, sample.steps
        self._pooled = np.tensordot(self._steps / self._steps.sum(), self._moments, 1)
        self._pooled_map, self._pooled_variance = self._regress(self._pooled)
        self._probe = probe[~np.isin(probe, data.starts)]
        self._probe_owners = np.searchsorted(data.starts[sample.episodes], self._probe, "right") - 1

    def clusters(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Labels by held-out EM, from the best of a few starts. Some may be unused."""
        spreads, found = np.diagonal(self._moments, 0, 1, 2) ** 0.5, []
        for view in STARTS * (self._departures(), np.hstack([self._moments[:, 0], spreads])):
            labels = k_means(view, count, self._steps, rng)
            folds = deal_folds(labels, FOLDS, rng)
            for _ in range(MAX_ROUNDS):
                members = labels[:, None] == np.arange(count)
                fits = np.where(members.any(0), self._held_out(members, folds), -np.inf)
                labels, before = fits.argmax(1), labels
                if (labels == before).all():
                    break
            found.append((self._steps / self._lengths @ fits.max(1), labels))
        return max(found, key=lambda each: each[0])[1]

    def _held_out(self, members: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """[episode, style], each under policies fitted to the other folds' `members`."""
        flat = self._moments.reshape(len(folds), -1)
        weights = members * self._steps[:, None]
        held_out = [folds == fold for fold in np.unique(folds)]
        parts = [weights[held].T @ flat[held] for held in held_out]
        # As many imagined steps of the pooled policy as there are inputs keep small fits sane.
        whole = sum(parts) + self._inputs * self._pooled.ravel()
        result = np.empty(members.shape)
        for held, part in zip(held_out, parts, strict=True):
            moments = (whole - part).reshape(-1, *self._pooled.shape)
            residual_map, variance = self._regress(moments / moments[:, :1, :1])
            # A one-hot's or a gripper's own variance would reward a cluster for never using it.
            variance[:, self._switches] = self._pooled_variance[self._switches]
            form = residual_map / variance[:, None] @ residual_map.mT
            squares = flat[held] @ form.reshape(len(form), -1).T
            result[held] = -(squares + np.log(variance).sum(1)) / 2
        return result * self._lengths[:, None]

    def _departures(self) -> np.ndarray:
        """How each episode would pull the pooled policy: its whitened Fisher score per step."""
        inputs = self._inputs
        spreads, axes = np.linalg.eigh(self._pooled[:inputs, :inputs])
        whitening = axes / np.sqrt(np.maximum(spreads, 0) + 1e-2)
        residual_map = self._pooled_map / np.sqrt(self._pooled_variance)
        scores = whitening.T @ self._moments[:, :inputs] @ residual_map
        return scores.reshape(len(scores), -1)

    def _regress(self, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The map from a row of the table to its residuals, and their variances."""
        inputs = self._inputs
        gram = moments[..., :inputs, :inputs] + RIDGE * np.eye(inputs)
        slopes = np.linalg.solve(gram, moments[..., :inputs, inputs:])
        outputs = slopes.shape[-1]
        identity = np.broadcast_to(np.eye(outputs), (*slopes.shape[:-2], outputs, outputs))
        residual_map = np.concatenate([-slopes, identity], axis=-2)
        variance = (residual_map * (moments @ residual_map)).sum(-2)
        return residual_map, np.maximum(variance, 0) + MIN_VARIANCE

    def tempering(self, labels: np.ndarray) -> float:
        """Effective steps per step, `(1 - r) / (1 + r)`, from the residuals' lag-1 correlation.

        They are those of each cluster's own policy: under a pooled one, a steady difference
        between styles would pass for correlation.
        """
        now, before = np.empty((2, len(self._probe), len(self._pooled_variance)))
        for label in np.unique(labels):
            moments = np.tensordot(self._steps * (labels == label), self._moments, 1)
            moments += self._inputs * self._pooled
            residual_map, variance = self._regress(moments / moments[0, 0])
            own = labels[self._probe_owners] == label
            for residuals, rows in ((now, self._probe[own]), (before, self._probe[own] - 1)):
                residuals[own] = self._table(rows) @ (residual_map / np.sqrt(variance))
        correlation = 2 * (now * before).sum() / ((now**2).sum() + (before**2).sum() + 1e-9)
        correlation = float(np.clip(correlation, 0, 0.99))
        return (1 - correlation) / (1 + correlation)

    def _parts(self, rows: np.ndarray) -> list[np.ndarray]:
        space = self._data.action_space
        actions = space.as_vectors(self._data.encoded_actions(rows))
        # What was legal explains actions as a state does. Without it, it would pass for a style.
        inputs = np.hstack([self._data.states(rows), self._data.legal_actions(rows)])
        return [inputs, *np.hsplit(actions, [len(space.continuous)])]

    def _table(self, rows: np.ndarray) -> np.ndarray:
        narrowed = (part @ axes for part, axes in zip(self._parts(rows), self._axes, strict=True))
        return np.hstack([np.ones((len(rows), 1)), *narrowed])


def k_means(
    view: np.ndarray, count: int, steps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    # Many small clusters have many local optima, and few episodes make a restart cheap.
    restarts = int(np.clip(3000 // len(view), 3, 30))
    search = KMeans(count, n_init=restarts, random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings():
        # Identical episodes give fewer clusters than were asked for, which callers allow for.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return search.fit_predict(view, sample_weight=steps)


def _main_axes(rows: np.ndarray, most: int) -> np.ndarray:
    """A projection onto at most `most` columns; none where the rows are that narrow already."""
    if rows.shape[1] <= most:
        return np.eye(rows.shape[1], dtype=np.float32)
    axes = randomized_svd(rows, most, random_state=0)[2].T
    return np.pad(axes, ((0, 0), (0, most - axes.shape[1])))
