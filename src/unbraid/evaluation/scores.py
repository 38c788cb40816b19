"""What playing the policies showed."""

from msgspec import Struct

PARALLEL = 16  # Copies of an environment that play at once.


class Score(Struct, frozen=True):
    style: int | None  # None for an actor, which draws on all of them.
    mean_return: float
    interval: float | None  # Half the width of the mean's 95% interval.
    mean_length: float
    info: dict[str, float]  # Per episode: the total of each number, the last value of each flag.


class Evaluation(Struct, frozen=True):
    env: str
    episodes: int
    sample: bool
    seed: int
    styles: tuple[Score, ...]
    actor: Score | None = None
    # How unlike the styles' played episodes are. None with one style, or too few episodes.
    skill: float | None = None
    components: tuple[str, ...] = ()  # The entries of `info` that add up to the reward.
    transport: float | None = None
    discrimination: float | None = None
