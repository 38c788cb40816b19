"""A summary of each style in a few sentences, starting with its largest difference."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from unbraid.data.trajectories import Trajectories
from unbraid.report.differences import Conditions, Difference, EpisodeMeans
from unbraid.report.formatting import number, percent, quote, round_to, short_number
from unbraid.report.plane import is_redundant
from unbraid.report.step_features import Features, StepSample

MAX_SENTENCES = 6
MAX_REWARD_VALUES = 8
BLOCK_STEPS = 2**20
# The weight of weaker descriptions: states, rare actions, and actions under a condition.
MINOR = 0.7
OTHERS = "the others"
NO_DIFFERENCE = "No single action or observation clearly sets it apart from the others."

Wording = Callable[[Difference, str], str]  # The string says who the style is compared with.


class StyleSummary(NamedTuple):
    headline: str
    details: list[str]


class Topic(EpisodeMeans):
    """Features that share a wording. A summary mentions at most `limit` of them."""

    def __init__(self, features: Features, wording: Wording, limit: int, weight: float = 1) -> None:
        super().__init__(features)
        self._wording, self._limit, self._weight = wording, limit, weight

    def sentences(self, style: int, rival: int | None, others: str) -> list[tuple[float, str]]:
        """Returns pairs of a score and a sentence, best first."""
        candidates = []
        for diff in self.differences(style, rival):
            is_rare = diff.ours < diff.theirs and (diff.is_flag or self._wording is _event)
            score = self._weight * diff.effect * (MINOR if is_rare else 1)
            candidates.append((score, self._wording(diff, others), diff.column))
        x = self.features.values.T
        kept: dict[int, tuple[float, str]] = {}
        for score, text, i in sorted(candidates, reverse=True):
            if len(kept) < self._limit and not any(is_redundant(x[i], x[k]) for k in kept):
                kept[i] = score, text
        return list(kept.values())


def summarise_styles(
    data: Trajectories, labels: np.ndarray, sample: StepSample, names: Sequence[str]
) -> Iterator[StyleSummary]:
    return map(_Writer(data, labels, sample, names).summary, range(len(names)))


class _Writer:
    def __init__(
        self, data: Trajectories, labels: np.ndarray, sample: StepSample, names: Sequence[str]
    ) -> None:
        self._data, self._labels, self._sample, self._names = data, labels, sample, names
        self._styles = np.unique(sample.styles).tolist()
        all_episodes = np.arange(data.episodes), labels, np.ones(data.episodes)
        outcomes = {f"Its {data.unit}s take {{}} steps": data.lengths}
        outcomes |= {} if data.returns is None else {"It receives {} reward": data.returns}
        events = _count_events(data, sample.reward_events)
        self._events = Topic(Features.of(events, *all_episodes), _event, 2)
        self._outcomes = Topic(Features.of(outcomes, *all_episodes), _outcome, 1)
        self._topics = [
            self._events,
            Topic(sample.actions, _action, 3),
            Topic(sample.states, _state, 2, MINOR),
            Topic(sample.changes, _state, 1, MINOR),
            Topic(sample.endings, _ending, 1, MINOR),
        ]
        self._conditions = Conditions(sample.states, sample.actions)
        plane = sample.plane
        self._regions = EpisodeMeans(sample.actions.with_flags(plane.regions())) if plane else None

    def summary(self, style: int) -> StyleSummary:
        averages = self._averages(style)
        if style not in self._styles:
            return StyleSummary("None of its actions were recorded.", [averages])
        if len(self._styles) == 1:
            return StyleSummary(averages, [*self._habits(style), *self._location(style)])
        sentences = self._differences(style, None, OTHERS)[:MAX_SENTENCES]
        outcomes = [text for _, text in self._outcomes.sentences(style, None, OTHERS)]
        headline, *details = sentences or outcomes or [NO_DIFFERENCE]
        details += [text for text in self._location(style) if text not in sentences]
        details += self._nearest(style)
        repeats_headline = headline in outcomes and self._data.returns is None
        return StyleSummary(headline, details if repeats_headline else [*details, averages])

    def _differences(self, style: int, rival: int | None, others: str) -> list[str]:
        scored = [pair for topic in self._topics for pair in topic.sentences(style, rival, others)]
        if (plane := self._sample.plane) and (region := self._favourite_region(style, rival)):
            # A seldom-visited region describes a style poorly, even if no other style visits it.
            score = region.effect * region.ours**0.5 * (1 if plane.is_position else MINOR)
            scored.append((score, _region(region, others)))
        for clause, diff, fraction in islice(self._conditions.search(style, rival), 2):
            text = f"When {clause}, {_uncapitalise(_action(diff, others))}"
            scored.append((MINOR * diff.effect * fraction**0.25, text))
        return [text for _, text in sorted(scored, reverse=True)]

    def _favourite_region(self, style: int, rival: int | None) -> Difference | None:
        regions = self._regions.differences(style, rival) if self._regions else []
        return next((diff for diff in regions if diff.ours > diff.theirs), None)

    def _location(self, style: int) -> Iterator[str]:
        """Says where the style is more often than the others, or else where it is most often."""
        if region := self._favourite_region(style, None):
            yield _region(region, OTHERS)
        elif self._regions:
            regions = self._regions.features
            times = regions.means(regions.styles == style)[:9]  # These nine have equal areas.
            yield f"It spends {percent(times.max())} of its time {regions.names[times.argmax()]}."

    def _nearest(self, style: int) -> Iterator[str]:
        """Compares the style with its nearest neighbour, as a mean of many can be misleading."""
        if len(self._styles) < 3:
            return
        topics = [*self._topics[1:3], *filter(None, [self._regions])]
        scales = np.concatenate([topic.features.values.std(0) + 1e-12 for topic in topics])
        means = {k: np.concatenate([topic.by_style[k] for topic in topics]) for k in self._styles}
        ours = means.pop(style)
        rival = min(means, key=lambda k: float(np.linalg.norm((means[k] - ours) / scales)))
        name = quote(self._names[rival])
        for text in self._differences(style, rival, name)[:1]:
            yield f"It is most like {name}, but {_uncapitalise(text)}"

    def _averages(self, style: int) -> str:
        data, members = self._data, self._labels == style

        def mean(values: np.ndarray, unit: str = "") -> str:
            if not members.any():
                return f"0{unit}"
            rest = "" if members.all() else f" ({OTHERS}: {short_number(values[~members].mean())})"
            return f"{short_number(values[members].mean())}{unit}{rest}"

        returns = "" if data.returns is None else f" and return {mean(data.returns)}"
        return f"On average its {data.unit}s last {mean(data.lengths, ' steps')}{returns}."

    def _habits(self, style: int) -> Iterator[str]:
        """Describes the rewards and actions of a style that has no others to compare with."""
        events, actions = self._events, self._sample.actions
        for name, count in zip(events.features.names, events.by_style[style], strict=True):
            yield f"It {name.format(often=f', on average {short_number(count)}')}."
        means = actions.values.mean(0)
        for i in np.argsort(np.where(actions.is_flag, -means, 0), kind="stable")[:3]:
            if actions.is_flag[i]:
                yield f"It {actions.names[i]} in {percent(means[i])} of its steps."
            else:
                low, high = map(number, np.quantile(actions.values[:, i], [0.1, 0.9]))
                yield f"Mostly {actions.names[i]} lies between {low} and {high}."


def _count_events(data: Trajectories, names: Mapping[float, str]) -> dict[str, np.ndarray]:
    """Counts how often each episode received each reward, if rewards take only a few values.

    The keys are format strings with the field `often`.
    """
    counts: dict[float, np.ndarray] = defaultdict(lambda: np.zeros(data.episodes, int))
    for start in range(0, data.steps if data.has_rewards else 0, BLOCK_STEPS):
        rewards = data.step_rewards(slice(start, start + BLOCK_STEPS))
        for value in np.unique(rewards[rewards != 0]):
            np.add.at(counts[value], data.episode_of(start + np.flatnonzero(rewards == value)), 1)
            if len(counts) > MAX_REWARD_VALUES:
                return {}
    rate = "{often} times " + ("an episode" if data.unit == "episode" else "a segment")
    return {
        names.get(value, f"receives a reward of {value:.4g}") + rate: counts[value]
        for value in sorted(counts, reverse=True)
        if counts[value].sum() < data.steps / 2
    }


def _event(diff: Difference, others: str) -> str:
    often = f" {_often(diff)}: {short_number(diff.ours)}"
    return f"It {diff.name.format(often=often)} ({others}: {short_number(diff.theirs)})."


def _outcome(diff: Difference, others: str) -> str:
    more = "more" if diff.ours > diff.theirs else "fewer" if "steps" in diff.name else "less"
    return _compare(diff, others, f"{diff.name.format(more)}: on average ")


def _action(diff: Difference, others: str) -> str:
    return _state(diff, others, "it " if diff.is_flag else "")


def _state(diff: Difference, others: str, subject: str = "") -> str:
    name = subject + diff.name
    name = name[0].upper() + name[1:]  # A quoted name keeps its case, as it starts with `OPEN`.
    if diff.is_flag:
        return _compare(diff, others, f"{name} {_often(diff)}: in ", " of its steps")
    level = "higher" if diff.ours > diff.theirs else "lower"
    return _compare(diff, others, f"{name} is {level}: on average ")


def _ending(diff: Difference, others: str) -> str:
    if diff.is_flag:
        return _compare(diff, others, "In ", f" of its endings {diff.name}")
    return _compare(diff, others, f"It ends elsewhere: at its last step {diff.name} averages ")


def _region(diff: Difference, others: str) -> str:
    return _compare(diff, others, "It spends ", f" of its time {diff.name}")


def _compare(diff: Difference, others: str, before: str, after: str = "") -> str:
    """Builds a sentence around the style's value, and ends it with the others' value."""
    ours, theirs = (
        percent(x) if diff.is_flag else f"{round_to(x, abs(diff.ours - diff.theirs)):.10g}"
        for x in (diff.ours, diff.theirs)
    )
    return f"{before}{ours}{after} ({others}: {theirs})."


def _often(diff: Difference) -> str:
    return "more often" if diff.ours > diff.theirs else "less often"


def _uncapitalise(text: str) -> str:
    return text[0].lower() + text[1:]
