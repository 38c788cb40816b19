"""A style in a few plain sentences, beginning with what most sets it apart."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from unbraid.data.trajectories import Trajectories
from unbraid.report.conditions import Conditions
from unbraid.report.differences import Difference, EpisodeMeans
from unbraid.report.positions import repeats
from unbraid.report.quoting import quoted
from unbraid.report.regions import regions_of
from unbraid.report.step_features import Columns, Readings
from unbraid.report.tables import figure, number, rounded, share

MAX_SENTENCES = 6
MAX_REWARDS = 8
BLOCK_STEPS = 2**20
# What a style does describes it better than what it does rarely, or only in some situations.
DISCOUNT = 0.7
NO_DIFFERENCE = "No single action or observation clearly sets it apart from the others."


@dataclass(frozen=True)
class StyleSummary:
    headline: str
    details: list[str]


# A column's name, whether it is a flag, the difference, and who the others are.
Wording = Callable[[str, bool, Difference, str], str]


class Topic:
    """Columns that are worded alike. A card tells at `most` so many of them."""

    def __init__(self, columns: Columns, wording: Wording, most: int, weight: float = 1) -> None:
        self.columns, self.means = columns, EpisodeMeans(columns)
        self._wording, self._most, self._weight = wording, most, weight

    def told(self, style: int, rival: int | None, others: str) -> list[tuple[float, str]]:
        found = []
        for each in self.means.differences(style, rival):
            name, flag = self.columns.names[each.column], self.columns.flags[each.column]
            rarely = each.ours < each.theirs and (flag or self._wording is _event)
            merit = self._weight * each.effect * (DISCOUNT if rarely else 1)
            found.append((merit, self._wording(name, flag, each, others), each.column))
        values = self.columns.values.T
        kept: dict[int, tuple[float, str]] = {}
        for merit, text, at in sorted(found, reverse=True):
            if len(kept) < self._most and not any(repeats(values[at], values[k]) for k in kept):
                kept[at] = merit, text
        return list(kept.values())


def summaries_of(
    data: Trajectories, labels: np.ndarray, readings: Readings, names: Sequence[str]
) -> Iterator[StyleSummary]:
    """One for each of `names`, which are what to call the styles."""
    return map(_Writer(data, labels, readings, names).summary, range(len(names)))


class _Writer:
    def __init__(
        self, data: Trajectories, labels: np.ndarray, readings: Readings, names: Sequence[str]
    ) -> None:
        self._data, self._labels, self._readings, self._names = data, labels, readings, names
        self._present = np.unique(readings.styles).tolist()
        everyone = np.arange(data.episodes), labels, np.ones(data.episodes)
        outcomes = {f"Its {data.unit}s take {{}} steps": data.lengths}
        outcomes |= {} if data.returns is None else {"It earns {} reward": data.returns}
        self._events = Topic(Columns.of(_events(data, readings.rewards), *everyone), _event, 2)
        self._outcomes = Topic(Columns.of(outcomes, *everyone), _result, 1)
        self._topics = [
            self._events,
            Topic(readings.deeds, _deed, 3),
            Topic(readings.situations, _situation, 2, DISCOUNT),
            Topic(readings.changes, _situation, 1, DISCOUNT),
            Topic(readings.endings, _ending, 1, DISCOUNT),
        ]
        self._conditions = Conditions(readings.situations, readings.deeds)
        regions = regions_of(readings.plane) if readings.plane else {}
        self._regions = Topic(readings.deeds.with_flags(regions), _region, 1) if regions else None

    def summary(self, style: int) -> StyleSummary:
        outcome = self._outcome(style)
        if style not in self._present:
            return StyleSummary("None of its actions were recorded.", [outcome])
        if len(self._present) == 1:
            habits = [*self._payments(style), *self._habits(), *self._whereabouts(style)]
            return StyleSummary(outcome, habits)
        found = self._differences(style, None, "the others")[:MAX_SENTENCES]
        results = [text for _, text in self._outcomes.told(style, None, "the others")]
        headline, *details = found or results or [NO_DIFFERENCE]
        details += [each for each in self._whereabouts(style) if each not in found]
        details += self._nearest(style)
        is_told = headline in results and self._data.returns is None
        return StyleSummary(headline, details if is_told else [*details, outcome])

    def _differences(self, style: int, rival: int | None, others: str) -> list[str]:
        found = [each for topic in self._topics for each in topic.told(style, rival, others)]
        if self._regions and (places := self._frequented(style, rival)):
            place, position = places[0], self._readings.plane and self._readings.plane.is_position
            text = _region(self._regions.columns.names[place.column], True, place, others)
            # A place where it seldom is describes it poorly, even if nobody else goes there.
            found.append((place.effect * place.ours**0.5 * (1 if position else DISCOUNT), text))
        deeds = self._readings.deeds
        for clause, deed, each, often in islice(self._conditions.of(style, rival), 2):
            told = _deed(deeds.names[deed], deeds.flags[deed], each, others)
            merit = DISCOUNT * each.effect * often**0.25
            found.append((merit, f"When {clause}, {told[0].lower()}{told[1:]}"))
        return [text for _, text in sorted(found, reverse=True)]

    def _frequented(self, style: int, rival: int | None) -> list[Difference]:
        assert self._regions
        found = self._regions.means.differences(style, rival)
        return [each for each in found if each.ours > each.theirs]

    def _whereabouts(self, style: int) -> Iterator[str]:
        """Where it is more than the others are or, failing that, where it is most."""
        if not self._regions:
            return
        columns = self._regions.columns
        if places := self._frequented(style, None):
            yield _region(columns.names[places[0].column], True, places[0], "the others")
            return
        ours = columns.means(columns.styles == style)
        at = int(ours[:9].argmax())  # The first nine are of one size.
        yield f"It spends {share(ours[at])} of its time {columns.names[at]}."

    def _nearest(self, style: int) -> Iterator[str]:
        """Among many styles, the mean of the others resembles none of them."""
        if len(self._present) < 3:
            return
        topics = [*self._topics[1:3], *filter(None, [self._regions])]
        scales = np.concatenate([each.columns.values.std(0) + 1e-12 for each in topics])
        means = {k: np.concatenate([each.means.of(k) for each in topics]) for k in self._present}
        own = means.pop(style)
        rival = min(means, key=lambda k: float(np.linalg.norm((means[k] - own) / scales)))
        name = self._names[rival]
        for text in self._differences(style, rival, quoted(name))[:1]:
            yield f"It is most like {quoted(name)}, but {text[0].lower()}{text[1:]}"

    def _outcome(self, style: int) -> str:
        lengths, returns = self._data.lengths, self._data.returns
        earned = "" if returns is None else f" and return {self._against(returns, style)}"
        lasting = self._against(lengths, style, " steps")
        return f"On average its {self._data.unit}s last {lasting}{earned}."

    def _against(self, values: np.ndarray, style: int, unit: str = "") -> str:
        own = self._labels == style
        if not own.any():
            return f"0{unit}"
        others = "" if own.all() else f" (the others: {figure(values[~own].mean())})"
        return f"{figure(values[own].mean())}{unit}{others}"

    def _payments(self, style: int) -> Iterator[str]:
        for name, often in zip(
            self._events.columns.names, self._events.means.of(style), strict=True
        ):
            yield f"It {name.format(often=f', on average {figure(often)}')}."

    def _habits(self) -> Iterator[str]:
        deeds = self._readings.deeds
        means = deeds.values.mean(0)
        for at in np.argsort(np.where(deeds.flags, -means, 0), kind="stable")[:3]:
            low, high = map(number, np.quantile(deeds.values[:, at], [0.1, 0.9]))
            yield (
                f"It {deeds.names[at]} in {share(means[at])} of its steps."
                if deeds.flags[at]
                else f"Mostly {deeds.names[at]} lies between {low} and {high}."
            )


def _events(data: Trajectories, named: Mapping[float, str]) -> dict[str, np.ndarray]:
    """Where rewards come in a few sizes: how often each episode earned each.

    A name has a place for how `often`.
    """
    counts: dict[float, np.ndarray] = defaultdict(lambda: np.zeros(data.episodes, int))
    for start in range(0, data.steps if data.has_rewards else 0, BLOCK_STEPS):
        rewards = data.step_rewards(slice(start, start + BLOCK_STEPS))
        for size in np.unique(rewards[rewards != 0]):
            np.add.at(counts[size], data.episode_of(start + np.flatnonzero(rewards == size)), 1)
            if len(counts) > MAX_REWARDS:
                return {}
    each = "an episode" if data.unit == "episode" else "a segment"
    return {
        f"{named.get(size, f'earns a reward of {size:.4g}')}{{often}} times {each}": counts[size]
        for size in sorted(counts, reverse=True)
        if counts[size].sum() < data.steps / 2
    }


def _event(name: str, _: bool, found: Difference, others: str) -> str:
    often = f" {_often(found)}: {figure(found.ours)}"
    return f"It {name.format(often=often)} ({others}: {figure(found.theirs)})."


def _result(name: str, _: bool, found: Difference, others: str) -> str:
    amount = "more" if found.ours > found.theirs else "fewer" if "steps" in name else "less"
    ours, theirs = _told_apart(found)
    return f"{name.format(amount)}: on average {ours} ({others}: {theirs})."


def _deed(name: str, flag: bool, found: Difference, others: str) -> str:
    return _situation(f"it {name}" if flag else name, flag, found, others)


def _situation(name: str, flag: bool, found: Difference, others: str) -> str:
    if flag:
        ours, theirs = share(found.ours), share(found.theirs)
        text = f"{name} {_often(found)}: in {ours} of its steps ({others}: {theirs})."
    else:
        ours, theirs = _told_apart(found)
        level = "higher" if found.ours > found.theirs else "lower"
        text = f"{name} is {level}: on average {ours} ({others}: {theirs})."
    # A quoted name keeps its case, since it begins with a mark.
    return text[0].upper() + text[1:]


def _ending(name: str, flag: bool, found: Difference, others: str) -> str:
    if flag:
        return f"In {share(found.ours)} of its endings {name} ({others}: {share(found.theirs)})."
    ours, theirs = _told_apart(found)
    return f"It ends elsewhere: at its last step {name} averages {ours} ({others}: {theirs})."


def _region(name: str, _: bool, found: Difference, others: str) -> str:
    return f"It spends {share(found.ours)} of its time {name} ({others}: {share(found.theirs)})."


def _often(found: Difference) -> str:
    return "more often" if found.ours > found.theirs else "less often"


def _told_apart(found: Difference) -> list[str]:
    gap = abs(found.ours - found.theirs)
    return [f"{rounded(each, gap):.10g}" for each in (found.ours, found.theirs)]
