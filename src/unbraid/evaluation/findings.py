"""What the logs alone say about a run. The manifest keeps it."""

from typing import Literal

from msgspec import Struct


class Consistency(Struct, frozen=True):
    """How well a policy foresees recorded actions."""

    accuracy: float | None  # Of the discrete columns, on average.
    explained_variance: float | None  # Of the continuous ones.
    log_likelihood: float | None  # Nats a step, in the user's units. None if it has no density.

    @property
    def overall(self) -> float:
        parts = [each for each in (self.accuracy, self.explained_variance) if each is not None]
        return sum(parts) / len(parts)


class Estimate(Struct, frozen=True):
    """A greedy policy's return per episode, by fitted Q evaluation."""

    mean_return: float
    interval: float | None  # Half the width of its 95% interval.
    mean_length: float
    outside: float  # The share of recorded states in which it acts as the style would not.
    leaves_data: bool


class Estimates(Struct, frozen=True):
    clones: tuple[Estimate, ...]
    policies: tuple[Estimate, ...]  # The clones' again, where no learner ran.
    actor: Estimate | None


class Doubt(Struct, frozen=True):
    """Styles that do not stand the tests of docs/evaluation.md."""

    styles: tuple[int, ...]
    cause: Literal["too few", "no gap", "narrow gap", "act alike"]


class Tracked(Struct, frozen=True):
    """Something other than behaviour that gives the styles away."""

    column: str | None  # None for the episode's length.
    accuracy: float


class Verdict(Struct, frozen=True):
    real: bool | None  # None where there is one style.
    restart_agreement: float | None = None
    doubts: tuple[Doubt, ...] = ()
    tracked: tuple[Tracked, ...] = ()
    candidates: tuple[int, ...] = ()  # Where it is unsure: the numbers of styles that may be right.
    separation: float | None = None  # Of the two nearest styles, in standard deviations.

    @property
    def status(self) -> Literal["real", "unsure", "not real"] | None:
        """None where there is one style, and no sign of more."""
        if self.candidates:
            return "unsure"
        return None if self.real is None else "real" if self.real else "not real"


class StyleFindings(Struct, frozen=True):
    return_interval: float | None  # Of its recorded episodes' mean.
    held_out: Consistency | None  # Of clones that did not see the episodes. None with too few.
    policy: Consistency | None  # Of the run's policy, which did.


class Assessment(Struct, frozen=True):
    verdict: Verdict
    styles: tuple[StyleFindings, ...]
    transport: float | None
    discrimination: float | None
    estimates: Estimates | None = None
