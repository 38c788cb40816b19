"""A style in a few plain sentences: what it does more and less than the others, and when."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from unbraid.data.trajectories import Trajectories
from unbraid.report.readings import Columns, Readings
from unbraid.report.tables import number

# A difference is told if it is this many deviations in both halves of the episodes,
LEAST_EFFECT = 0.15
LEAST_ERRORS = 3.0  # and this many standard errors.
LEAST_ROWS = 15
MOST_REWARDS = 4
BLOCK_STEPS = 2**20
CUTS = (0.2, 0.5, 0.8)


class Portraits:
    def __init__(self, data: Trajectories, labels: np.ndarray, readings: Readings) -> None:
        self._data, self._labels, self._readings = data, labels, readings

    def of(self, style: int) -> list[str]:
        readings, own = self._readings, self._readings.styles == style
        if own.all() or not own.any():
            return [self._outcome(style), *self._payments(style), *self._habits(own)]
        differences = [
            *self._contrasts(readings.deeds, own, "It"),
            *(self._situational(own) if readings.situations.names else ()),
            *(self._contrasts(readings.changes, own, "It", 1) if readings.changes else ()),
        ]
        return [
            *self._payments(style),
            *(differences or ["No action of it differs clearly from the others'."]),
            *self._contrasts(readings.situations, own, ""),
            self._outcome(style),
        ]

    def _outcome(self, style: int) -> str:
        lengths, returns = self._data.lengths, self._data.returns
        earned = "" if returns is None else f" and return {self._against(returns, style)}"
        lasting = self._against(lengths, style, " steps")
        return f"On average its {self._data.unit}s last {lasting}{earned}."

    def _against(self, values: np.ndarray, style: int, unit: str = "") -> str:
        own = self._labels == style
        others = "" if own.all() else f" (the others: {_mean(values[~own])})"
        return f"{_mean(values[own])}{unit}{others}"

    @cached_property
    def _events(self) -> dict[str, np.ndarray]:
        """Where rewards come in a few sizes: how often each episode earned each."""
        data, named = self._data, self._readings.rewards
        counts: dict[float, np.ndarray] = defaultdict(lambda: np.zeros(data.episodes, int))
        for start in range(0, data.steps if data.has_rewards else 0, BLOCK_STEPS):
            rewards = data.step_rewards(slice(start, start + BLOCK_STEPS))
            for size in np.unique(rewards[rewards != 0]):
                rows = start + np.flatnonzero(rewards == size)
                np.add.at(counts[size], np.searchsorted(data.starts, rows, "right") - 1, 1)
                if len(counts) > MOST_REWARDS:
                    return {}
        return {
            named.get(size, f"earns a reward of {size:.4g}"): counts[size]
            for size in sorted(counts, reverse=True)
            if counts[size].sum() < data.steps / 2
        }

    def _payments(self, style: int) -> Iterator[str]:
        own = self._labels == style

        def lead(name: str) -> float:
            return float(self._events[name][own].mean() / self._events[name].mean())

        for name in sorted(self._events, key=lead, reverse=True):
            often = " times an episode" if self._data.unit == "episode" else " times a segment"
            yield f"It {name} {self._against(self._events[name], style, often)}."

    def _habits(self, own: np.ndarray) -> Iterator[str]:
        deeds = self._readings.deeds
        if own.any():
            means = deeds.values[own].mean(0)
            for at in np.argsort(np.where(deeds.flags, -means, 0), kind="stable")[:3]:
                low, high = map(number, np.quantile(deeds.values[own, at], [0.1, 0.9]))
                yield (
                    f"It {deeds.names[at]} in {share(means[at])} of its steps."
                    if deeds.flags[at]
                    else f"Mostly {deeds.names[at]} lies between {low} and {high}."
                )

    def _contrasts(
        self, columns: Columns, own: np.ndarray, subject: str, most: int = 2
    ) -> Iterator[str]:
        """The largest difference of means, and the largest the other way; the upward one first."""
        everywhere = np.ones((len(own), 1), bool)
        effects = effects_of(columns.values, everywhere, own, self._readings.halves)[0]
        order = [at for at in np.argsort(-np.abs(effects)) if effects[at]]
        opposite = [at for at in order if effects[at] * effects[order[0]] < 0][:1]
        told = list(dict.fromkeys([*order[:1], *opposite, *order]))[:most]
        for at in sorted(told, key=lambda at: effects[at] < 0):
            name, ours, theirs = columns.names[at], *_means(columns.values[:, at], own)
            if columns.flags[at]:
                often = f"{'more' if ours > theirs else 'less'} often"
                figures = f"in {share(ours)} of its steps, against {share(theirs)}"
                yield _capitalised(f"{subject} {name} {often}: {figures}.".strip())
            else:
                level = "higher" if ours > theirs else "lower"
                figures = " against ".join(_told_apart(ours, theirs))
                yield _capitalised(f"{name} is {level} than for the others: on average {figures}.")

    @cached_property
    def _conditions(self) -> tuple[list[str], list[int], np.ndarray]:
        """Clauses, the column that each is about, and the rows in which it holds."""
        columns, found = self._readings.situations, []
        for at, (name, values) in enumerate(zip(columns.names, columns.values.T, strict=True)):
            if columns.flags[at]:
                found.append((name, at, values > 0))
                continue
            for cut in np.unique(np.quantile(values, CUTS, method="lower")):
                cut = _rounded(cut, values.std())
                found.append((f"{name} is at most {cut:.10g}", at, values <= cut))
                found.append((f"{name} is above {cut:.10g}", at, values > cut))
        clauses, sources, rows = zip(*found, strict=True)
        return list(clauses), list(sources), np.column_stack(rows)

    def _situational(self, own: np.ndarray) -> Iterator[str]:
        """Where a difference is clearly larger than it is on the whole."""
        (clauses, sources, holds), deeds = self._conditions, self._readings.deeds
        effects = effects_of(deeds.values, holds, own, self._readings.halves)
        overall = effects_of(deeds.values, np.ones((len(own), 1), bool), own, self._readings.halves)
        added = np.abs(effects - overall) * (effects * (effects - overall) > 0)
        merits = added * (added > LEAST_EFFECT) * holds[own].mean(0)[:, None] ** 0.25
        for _ in range(2):
            when, deed = np.unravel_index(merits.argmax(), merits.shape)
            if not merits[when, deed]:
                return
            there, name = holds[:, when], deeds.names[deed]
            ours, theirs = _means(deeds.values[there, deed], own[there])
            if deeds.flags[deed]:
                told = f"it {name} in {share(ours)} of its steps, and the others in {share(theirs)}"
            else:
                told = "{} averages {}, and for the others {}".format(
                    name, *_told_apart(ours, theirs)
                )
            yield f"When {clauses[when]}, {told}."
            merits[:, deed], merits[np.equal(sources, sources[when])] = 0, 0


def effects_of(
    values: np.ndarray, holds: np.ndarray, own: np.ndarray, halves: np.ndarray
) -> np.ndarray:
    """[condition, column]: own mean less the others', in deviations; 0 where it is in doubt."""
    standard = ((values - values.mean(0)) / (values.std(0) + 1e-12)).astype(np.float32)
    found = []
    for half in (0, 1):
        sides = [side & (halves == half) for side in (own, ~own)]
        counts = [np.maximum(holds[side].sum(0), 1)[:, None] for side in sides]
        ours, theirs = (
            holds[side].T.astype(np.float32) @ standard[side] / count
            for side, count in zip(sides, counts, strict=True)
        )
        error = np.sqrt(1 / counts[0] + 1 / counts[1])
        clear = np.abs(ours - theirs) >= np.maximum(LEAST_EFFECT, LEAST_ERRORS * error)
        found.append((ours - theirs) * clear * (np.minimum(*counts) >= LEAST_ROWS))
    return np.where(found[0] * found[1] > 0, (found[0] + found[1]) / 2, 0)


def share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.095 or value == 0 else f"{value:.1%}"


def _mean(values: np.ndarray) -> str:
    mean = float(values.mean())
    return f"{mean:.3g}" if 1 <= abs(mean) < 100 else number(mean)


def _means(values: np.ndarray, own: np.ndarray) -> tuple[float, float]:
    return float(values[own].mean()), float(values[~own].mean())


def _rounded(value: float, scale: float) -> float:
    """To two digits of `scale`."""
    return round(float(value), 1 - int(np.floor(np.log10(scale or 1)))) + 0.0


def _told_apart(ours: float, theirs: float) -> list[str]:
    return [f"{_rounded(each, abs(ours - theirs)):.10g}" for each in (ours, theirs)]


def _capitalised(text: str) -> str:
    """A quoted name keeps its case, since it begins with a mark."""
    return text[0].upper() + text[1:]
