"""The results of evaluation, from the logs and from rollouts. The manifest stores them."""

from typing import Literal

from msgspec import Struct, field, structs

PARALLEL = 16  # By default, this many copies of an environment run at once.


class Consistency(Struct, frozen=True):
    accuracy: float | None  # The mean over the discrete columns.
    explained_variance: float | None  # This covers the continuous columns.
    log_likelihood: float | None  # Nats per step, in the log's units. None without a density.

    @property
    def overall(self) -> float:
        scores = [score for score in (self.accuracy, self.explained_variance) if score is not None]
        return sum(scores) / len(scores)


# Why a return cannot be estimated. docs/evaluation.md explains each.
Obstacle = Literal[
    "unchecked",
    "images",
    "segments",
    "too large",
    "few episodes",
    "model fails",
    "fitted Q fails",
    "new actions",
    "new states",
    "no time limit",
    "methods disagree",
    "imprecise",
]


class Estimate(Struct, frozen=True):
    """A policy's return per episode, from the logs alone. It is a guess if `cannot_tell` is set."""

    mean_return: float
    interval: float | None  # Half the width of its interval. None if `cannot_tell` is set.
    mean_length: float
    outside: float  # The fraction of recorded states in which its action is unusual for the style.
    leaves_data: bool
    cannot_tell: Obstacle | None = "unchecked"  # Older runs store estimates that had no checks.
    stalls: float | None = None  # The fraction of rollouts in the learned dynamics that stall.

    def __post_init__(self) -> None:
        if self.cannot_tell:
            structs.force_setattr(self, "interval", None)


class Estimates(Struct, frozen=True):
    clones: tuple[Estimate, ...]
    policies: tuple[Estimate, ...]  # These equal `clones` if no learner ran.
    actor: Estimate | None

    @property
    def are_checked(self) -> bool:
        return all(estimate.cannot_tell != "unchecked" for estimate in self.policies)


class Doubt(Struct, frozen=True):
    """Styles that fail a test of docs/evaluation.md."""

    styles: tuple[int, ...]
    cause: Literal["too few", "no gap", "narrow gap", "act alike"]


class Confounder(Struct, frozen=True):
    """Something other than behaviour that predicts the styles."""

    column: str | None  # None for the episode's length.
    accuracy: float


class Verdict(Struct, frozen=True):
    real: bool | None  # None if there is one style.
    restart_agreement: float | None = None
    doubts: tuple[Doubt, ...] = ()
    confounders: tuple[Confounder, ...] = field(default=(), name="tracked")
    candidates: tuple[int, ...] = ()  # If it is unsure, the numbers of styles that may be right.
    separation: float | None = None  # The smallest between two styles, in standard deviations.

    @property
    def status(self) -> Literal["real", "unsure", "not real"] | None:
        """None if there is one style and no sign of more."""
        if self.candidates:
            return "unsure"
        return None if self.real is None else "real" if self.real else "not real"


class StyleFindings(Struct, frozen=True):
    return_interval: float | None  # The interval of the mean recorded return.
    held_out: Consistency | None  # Clones on held-out episodes. None with too few episodes.
    policy: Consistency | None  # The run's policy on its training episodes.


class Assessment(Struct, frozen=True):
    verdict: Verdict
    styles: tuple[StyleFindings, ...]
    transport: float | None
    discrimination: float | None
    estimates: Estimates | None = None


class Habits(Struct, frozen=True):
    mean_hold: float  # The mean number of steps for which an action is repeated.
    taps: float  # The fraction of holds that last one step.
    switch_rate: float  # The fraction of steps in which the action changes.
    idle: float  # The fraction of steps in which the state hardly changes.
    jerk: float | None  # The mean absolute second difference of standardised continuous actions.


class Likeness(Struct, frozen=True):
    players: Habits
    bot: Habits
    overlap: float  # How alike their distributions of states are, from 0 to 1.
    classifier_accuracy: float | None  # Chance is 0.5. None with too few episodes.
    frozen: float  # The fraction of rollouts in which the policy freezes.


class Score(Struct, frozen=True):
    style: int | None  # None for an actor, which combines all the styles.
    mean_return: float
    interval: float | None  # Half the width of the mean's 95% interval.
    mean_length: float
    info: dict[str, float]  # Per episode: the total of each number, the last value of each flag.
    likeness: Likeness | None = None  # None for an actor, or without the logs.


class Evaluation(Struct, frozen=True):
    env: str
    episodes: int
    sample: bool
    seed: int
    styles: tuple[Score, ...]
    actor: Score | None = None
    # The measures of diversity are None with one style, or with too few rollouts.
    skill: float | None = None
    components: tuple[str, ...] = ()  # The entries of `info` that add up to the reward.
    transport: float | None = None
    discrimination: float | None = None
