"""Situations in which a style departs from the others further than it does on the whole."""

from collections.abc import Iterator

import numpy as np

from unbraid.report.differences import Difference, EpisodeMeans
from unbraid.report.step_features import Columns
from unbraid.report.tables import rounded

CUTS = (0.2, 0.5, 0.8)
MIN_ROWS = 30
MIN_ADDED = 0.15  # Standard deviations of a step, beyond the difference on the whole.
TRIES = 4


class Conditions:
    """Each is a flag, or a threshold on one observation."""

    def __init__(self, situations: Columns, deeds: Columns) -> None:
        found = [("", -1, np.ones(len(deeds.values), bool))]
        for at, (name, values) in enumerate(
            zip(situations.names, situations.values.T, strict=True)
        ):
            if situations.flags[at]:
                found.append((name, at, values > 0))
                continue
            for cut in np.unique(np.quantile(values, CUTS, method="lower")):
                cut = rounded(cut, values.std())
                found.append((f"{name} is at most {cut:.10g}", at, values <= cut))
                found.append((f"{name} is above {cut:.10g}", at, values > cut))
        self._clauses, self._sources, holds = zip(*found, strict=True)
        self._holds, self._deeds = np.stack(holds), deeds
        standard = (deeds.values - deeds.values.mean(0)) / (deeds.values.std(0) + 1e-12)
        weighted = deeds.weights[:, None] * np.column_stack([standard, np.ones(len(standard))])
        # By style, [condition, deed]. The last column is the total weight.
        self._sums, self._counts = {}, {}
        for style in np.unique(deeds.styles).tolist():
            own = deeds.styles == style
            self._sums[style] = self._holds[:, own] @ weighted[own].astype(np.float32)
            self._counts[style] = self._holds[:, own].sum(1)

    def of(self, style: int, rival: int | None) -> Iterator[tuple[str, int, Difference, float]]:
        """A clause, the deed, how it differs there, and the share of the style's steps there."""
        others = [each for each in self._sums if each != style] if rival is None else [rival]
        ours, theirs = self._sums[style], np.sum([self._sums[each] for each in others], 0)
        counts = np.minimum(self._counts[style], sum(self._counts[each] for each in others))
        effects = np.subtract(*(s[:, :-1] / np.maximum(s[:, -1:], 1) for s in (ours, theirs)))
        added, shares = (effects - effects[0]) * np.sign(effects), ours[:, -1] / ours[0, -1]
        added *= (np.abs(effects) > np.abs(effects[0])) & (added > MIN_ADDED)
        merits = added * ((counts >= MIN_ROWS) * shares**0.25)[:, None]
        for _ in range(TRIES):
            when, deed = map(int, np.unravel_index(merits.argmax(), merits.shape))
            if not merits[when, deed]:
                return
            there = EpisodeMeans(self._deeds.only(self._holds[when], deed))
            merits[np.equal(self._sources, self._sources[when]), deed] = 0
            for difference in there.differences(style, rival, merits.size):
                yield self._clauses[when], deed, difference, float(shares[when])
                merits[:, deed], merits[np.equal(self._sources, self._sources[when])] = 0, 0
