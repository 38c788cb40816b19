"""Tests which differences between a style and the others are worth reporting."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtr

from unbraid.report.formatting import round_to
from unbraid.report.step_features import Features

ERROR_RATE = 0.01  # The family-wise error rate for one table of features.
MIN_EFFECT = 0.4
# A floor on the episodes' standard deviation, as a fraction of the steps'. Without it, any
# difference between very repeatable episodes would be a huge effect.
MIN_STD = 0.25
# If another style shows the fraction `SHARED` of a difference, it gets `SHARED_WEIGHT`.
SHARED, SHARED_WEIGHT = 0.8, 0.6
THRESHOLD_QUANTILES = (0.2, 0.5, 0.8)
MIN_ROWS = 30
MIN_INCREASE = 0.15  # What a condition must add to a difference, in standard deviations of steps.
MAX_TRIES = 4


class Difference(NamedTuple):
    column: int
    name: str
    is_flag: bool
    ours: float
    theirs: float
    effect: float  # The absolute Cohen's d of the episodes' means, times any `SHARED_WEIGHT`.


class EpisodeMeans:
    """Compares styles by their episodes' means, since an episode's steps are not independent."""

    def __init__(self, features: Features) -> None:
        _, firsts, owners = np.unique(features.episodes, return_index=True, return_inverse=True)
        self.features, self._styles = features, features.styles[firsts]
        self._weights = np.bincount(owners, features.weights)
        fractions = features.weights / self._weights[owners]
        self._means = csr_array((fractions, (owners, np.arange(len(owners))))) @ features.values
        self._floor = MIN_STD * features.values.std(0)
        self._residuals, self.by_style = self._means.copy(), {}
        for style in np.unique(self._styles).tolist():
            self.by_style[style] = self._moments(self._styles == style)[0]
            self._residuals[self._styles == style] -= self.by_style[style]

    def differences(self, style: int, rival: int | None, tests: int = 0) -> list[Difference]:
        """Returns significant differences from `rival` (None means all others), largest first.

        If the features were selected from a larger set, `tests` is the size of that set.
        """
        members = self._styles == style
        others = ~members if rival is None else self._styles == rival
        if not members.any() or not others.any():
            return []
        ours, our_variance, our_count = self._moments(members)
        theirs, their_variance, their_count = self._moments(others)
        gaps = np.where(self._floor > 0, np.abs(ours - theirs), 0)
        effects = gaps / np.sqrt((our_variance + their_variance) / 2 + self._floor**2 + 1e-300)
        significant, both = effects >= MIN_EFFECT, members | others
        # The t-test is skipped if there are too few episodes for it.
        if (freedom := both.sum() - len(np.unique(self._styles[both]))) > 1:
            within = np.average(self._residuals[both] ** 2, 0, self._weights[both])
            variances = within * both.sum() / freedom * (1 / our_count + 1 / their_count)
            p_values = 2 * stdtr(freedom, -gaps / np.maximum(np.sqrt(variances), 1e-150))
            significant &= p_values * max(tests, len(gaps)) <= ERROR_RATE
        rest = np.array([self.by_style[other] for other in np.unique(self._styles[others])])
        shared = ((rest - theirs) * np.sign(ours - theirs) >= SHARED * gaps).any(0)
        effects *= np.where(shared, SHARED_WEIGHT, 1)
        names, is_flag = self.features.names, self.features.is_flag
        return [
            Difference(i, names[i], is_flag[i], float(ours[i]), float(theirs[i]), float(effects[i]))
            for i in np.argsort(-effects, kind="stable").tolist()
            if significant[i]
        ]

    def _moments(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns the mean, the variance, and the effective number of episodes."""
        weights = self._weights[mask] / self._weights[mask].sum()
        mean = weights @ self._means[mask]
        return mean, weights @ (self._means[mask] - mean) ** 2, 1 / float(weights @ weights)


class Conditions:
    """Finds conditions on one state feature under which actions differ more than overall."""

    def __init__(self, states: Features, actions: Features) -> None:
        # The first condition always holds, and gives the overall difference.
        conditions = [("", -1, np.ones(len(actions.values), bool))]
        for i, (name, values) in enumerate(zip(states.names, states.values.T, strict=True)):
            if states.is_flag[i]:
                conditions.append((name, i, values > 0))
                continue
            for cut in np.unique(np.quantile(values, THRESHOLD_QUANTILES, method="lower")):
                cut = round_to(cut, values.std())
                conditions.append((f"{name} is at most {cut:.10g}", i, values <= cut))
                conditions.append((f"{name} is above {cut:.10g}", i, values > cut))
        self._clauses, self._columns, masks = zip(*conditions, strict=True)
        self._masks, self._actions = np.stack(masks), actions
        z_scores = (actions.values - actions.values.mean(0)) / (actions.values.std(0) + 1e-12)
        weighted = actions.weights[:, None] * np.column_stack([z_scores, np.ones(len(z_scores))])
        # A style's sums are [condition, action feature], and the last column is the total weight.
        self._sums, self._counts = {}, {}
        for style in np.unique(actions.styles).tolist():
            members = actions.styles == style
            self._sums[style] = self._masks[:, members] @ weighted[members].astype(np.float32)
            self._counts[style] = self._masks[:, members].sum(1)

    def search(self, style: int, rival: int | None) -> Iterator[tuple[str, Difference, float]]:
        """Yields a condition, the difference under it, and the fraction of steps that meet it."""
        others = [other for other in self._sums if other != style] if rival is None else [rival]
        ours, theirs = self._sums[style], np.sum([self._sums[other] for other in others], 0)
        counts = np.minimum(self._counts[style], sum(self._counts[other] for other in others))
        effects = np.subtract(*(s[:, :-1] / np.maximum(s[:, -1:], 1) for s in (ours, theirs)))
        increase, fractions = (effects - effects[0]) * np.sign(effects), ours[:, -1] / ours[0, -1]
        increase *= (np.abs(effects) > np.abs(effects[0])) & (increase > MIN_INCREASE)
        scores = increase * ((counts >= MIN_ROWS) * fractions**0.25)[:, None]
        for _ in range(MAX_TRIES):
            condition, action = map(int, np.unravel_index(scores.argmax(), scores.shape))
            if not scores[condition, action]:
                return
            means = EpisodeMeans(self._actions.select(self._masks[condition], action))
            same_column = np.equal(self._columns, self._columns[condition])
            scores[same_column, action] = 0
            for difference in means.differences(style, rival, scores.size):
                yield self._clauses[condition], difference, float(fractions[condition])
                scores[:, action] = scores[same_column] = 0
