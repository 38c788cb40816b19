"""Which differences between a style and the others are worth a sentence."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtr

from unbraid.report.step_features import Columns

ERROR_RATE = 0.01  # Of telling any chance difference among one set of columns.
MIN_EFFECT = 0.4
# Of a step's standard deviation. Without it, any gap between repeatable episodes would be vast.
MIN_SPREAD = 0.25
# A difference counts for less if some other style goes this share of the way too.
SHARED, SHARED_WEIGHT = 0.8, 0.6


@dataclass(frozen=True)
class Difference:
    column: int
    ours: float
    theirs: float
    effect: float  # Cohen's d between the episodes' means, unsigned; less if it is shared.


class EpisodeMeans:
    """An episode's steps are not independent, so evidence is counted in episodes."""

    def __init__(self, columns: Columns) -> None:
        _, firsts, places = np.unique(columns.episodes, return_index=True, return_inverse=True)
        self._styles, self._weights = columns.styles[firsts], np.bincount(places, columns.weights)
        shares = columns.weights / self._weights[places]
        self._means = csr_array((shares, (places, np.arange(len(places))))) @ columns.values
        self._floor = MIN_SPREAD * columns.values.std(0)
        self._residuals, self._centres = self._means.copy(), {}
        for style in np.unique(self._styles).tolist():
            self._centres[style] = self._moments(self._styles == style)[0]
            self._residuals[self._styles == style] -= self._centres[style]

    def of(self, style: int) -> np.ndarray:
        return self._centres[style]

    def differences(self, style: int, rival: int | None = None, tests: int = 0) -> list[Difference]:
        """From the `rival` style, or from all the others; the largest first.

        `tests` counts the candidates, where these columns were picked from among more.
        """
        own = self._styles == style
        others = ~own if rival is None else self._styles == rival
        if not own.any() or not others.any():
            return []
        (ours, our_variance, our_count) = self._moments(own)
        (theirs, their_variance, their_count) = self._moments(others)
        gaps = np.where(self._floor > 0, np.abs(ours - theirs), 0)
        effects = gaps / np.sqrt((our_variance + their_variance) / 2 + self._floor**2 + 1e-300)
        clear, both = effects >= MIN_EFFECT, own | others
        # A t-test. With an episode or two of each style there is nothing to test by.
        if (freedom := both.sum() - len(np.unique(self._styles[both]))) > 1:
            within = np.average(self._residuals[both] ** 2, 0, self._weights[both])
            variances = within * both.sum() / freedom * (1 / our_count + 1 / their_count)
            p_values = 2 * stdtr(freedom, -gaps / np.maximum(np.sqrt(variances), 1e-150))
            clear &= p_values * max(tests, len(gaps)) <= ERROR_RATE
        rest = np.array([self._centres[each] for each in np.unique(self._styles[others])])
        shared = ((rest - theirs) * np.sign(ours - theirs) >= SHARED * gaps).any(0)
        effects *= np.where(shared, SHARED_WEIGHT, 1)
        return [
            Difference(at, float(ours[at]), float(theirs[at]), float(effects[at]))
            for at in np.argsort(-effects, kind="stable").tolist()
            if clear[at]
        ]

    def _moments(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The mean, the variance, and the effective number of episodes."""
        shares = self._weights[chosen] / self._weights[chosen].sum()
        mean = shares @ self._means[chosen]
        return mean, shares @ (self._means[chosen] - mean) ** 2, 1 / float(shares @ shares)
