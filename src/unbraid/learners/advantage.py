"""Advantage-weighted cloning of each style (SORL, Mao et al., 2024, section 4.2)."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta, field, structs

from unbraid.data.assignment import Assignment
from unbraid.data.chunks import map_episodes, steps_of
from unbraid.data.trajectories import Trajectories
from unbraid.learners.advantage_estimation import estimate_advantages
from unbraid.learners.bc import BC
from unbraid.training.budget import steps_for_epochs
from unbraid.training.loop import Sizes
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import Weights
from unbraid.training.setting_types import Discount, Positive, Steps

VALUE_EPOCHS = 10
VALUE_STEP_RANGE = (800, 6000)
# A weight nudges an amount, but overturns a choice once it passes the odds of the style's habit.
# At 20, a style adopts whatever paid when it was pressed by accident, and the styles converge.
MAX_WEIGHT_OF_AMOUNTS = 20.0
MAX_WEIGHT_OF_CHOICES = 4.0


class Advantage(BC, frozen=True):
    """Cloning, with each step weighted by `min(exp(advantage / temperature), max_weight)`.

    The advantage is the λ-return minus the state's value, standardised within each style.
    Fields: docs/settings.md.
    """

    name: ClassVar[str] = "advantage"
    needs_rewards: ClassVar[bool] = True

    advantage: Literal["shared", "per-style"] = "shared"
    temperature: Positive = 1.0
    max_weight: Annotated[float, Meta(ge=1, le=1e6)] | None = None
    discount: Discount = 0.995
    td_lambda: Annotated[float, Meta(ge=0, le=1)] = field(default=0.9, name="trace")
    value_steps: Steps | None = None

    def with_defaults(self, data: Trajectories) -> Self:
        steps = steps_for_epochs(data.steps, VALUE_EPOCHS, self.batch_size, *VALUE_STEP_RANGE)
        most = MAX_WEIGHT_OF_CHOICES if data.action_space.discrete else MAX_WEIGHT_OF_AMOUNTS
        return structs.replace(
            super().with_defaults(data),
            value_steps=self.value_steps or steps,
            max_weight=self.max_weight or most,
        )

    def step_weights(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> Weights:
        assert self.value_steps and self.max_weight
        if not rewards_differ(data):
            monitor.note("Every step earns the same, so no action is better: styles are cloned.")
            return np.ones_like
        shared = self.advantage == "shared"
        posterior = np.ones((data.episodes, 1)) if shared else styles.posterior
        sizes = Sizes(self.hidden, self.value_steps, self.batch_size)
        advantages = estimate_advantages(
            data, posterior, sizes, self.rank, self.discount, self.td_lambda, rng, monitor
        )
        labels, most = styles.labels, self.max_weight
        means, stds = moments(data, advantages, labels)

        def weights(rows: np.ndarray) -> np.ndarray:
            own = labels[data.episode_of(rows)]
            standard = (advantages[rows] - means[own]) / stds[own]
            return advantage_weights(standard, self.temperature, most)

        return weights


def rewards_differ(data: Trajectories) -> bool:
    rewards = data.step_rewards()
    return bool(np.ptp(rewards) or (rewards[0] and data.terminated.any()))


def moments(
    data: Trajectories, values: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation, or else 1, of the steps of each label's episodes."""
    sizes = np.bincount(labels, data.lengths)
    means = np.bincount(labels, np.add.reduceat(values, data.starts)) / sizes

    def squares(part: Trajectories, episodes: slice) -> np.ndarray:
        centred = values[steps_of(data, episodes)] - part.per_step(means[labels[episodes]])
        return np.add.reduceat(centred**2, part.starts)

    stds = np.sqrt(np.bincount(labels, map_episodes(data, squares)) / sizes)
    return means, np.where(stds > 0, stds, 1)


def advantage_weights(advantages: np.ndarray, temperature: float, most: float) -> np.ndarray:
    return np.exp(np.minimum(advantages / temperature, np.log(most)))
