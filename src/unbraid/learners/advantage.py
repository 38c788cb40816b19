"""Advantage-weighted cloning of each style (SORL, Mao et al., 2024, section 4.2)."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta, structs

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.learners.bc import BC
from unbraid.learners.values import Valuation
from unbraid.training.monitor import Monitor
from unbraid.training.optimiser import passes
from unbraid.training.options import Discount, Positive, Steps

VALUE_EPOCHS = 10
VALUE_STEP_RANGE = (800, 6000)
# A weight nudges an amount, but overturns a choice once it passes the odds of the style's habit.
# At 20, a style adopts whatever paid when it was pressed by accident, and the styles converge.
MAX_WEIGHT_OF_AMOUNTS = 20.0
MAX_WEIGHT_OF_CHOICES = 4.0


class Advantage(BC, frozen=True, forbid_unknown_fields=True):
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
    trace: Annotated[float, Meta(ge=0, le=1)] = 0.9
    value_steps: Steps | None = None

    def sized_for(self, data: Trajectories) -> Self:
        steps = passes(data, VALUE_EPOCHS, self.batch_size, *VALUE_STEP_RANGE)
        most = MAX_WEIGHT_OF_CHOICES if data.action_space.choices else MAX_WEIGHT_OF_AMOUNTS
        return structs.replace(
            super().sized_for(data),
            value_steps=self.value_steps or steps,
            max_weight=self.max_weight or most,
        )

    def step_weights(
        self, data: Trajectories, styles: Styles, rng: np.random.Generator, monitor: Monitor
    ) -> np.ndarray:
        assert self.value_steps and self.max_weight
        if not rewards_differ(data):
            monitor.note("Every step earns the same, so no action is better: styles are cloned.")
            return np.ones(data.steps)
        valuation = Valuation(
            self.hidden, self.rank, self.batch_size, self.value_steps, self.discount, self.trace
        )
        shared = self.advantage == "shared"
        posterior = np.ones((data.episodes, 1)) if shared else styles.posterior
        advantages = valuation.advantages(data, posterior, rng, monitor)
        standard = standardised(advantages, data.per_step(styles.labels))
        return advantage_weights(standard, self.temperature, self.max_weight)


def rewards_differ(data: Trajectories) -> bool:
    rewards = data.step_rewards()
    return bool(np.ptp(rewards) or (rewards[0] and data.terminated.any()))


def standardised(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sizes = np.bincount(groups)
    centred = values - (np.bincount(groups, values) / sizes)[groups]
    deviations = np.sqrt(np.bincount(groups, centred**2) / sizes)
    return centred / np.where(deviations > 0, deviations, 1)[groups]


def advantage_weights(advantages: np.ndarray, temperature: float, most: float) -> np.ndarray:
    return np.exp(np.minimum(advantages / temperature, np.log(most)))
