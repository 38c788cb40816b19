"""TD3+BC (Fujimoto and Gu, 2021)."""

from typing import ClassVar

from jaxtyping import Array

from unbraid.learners.baselines.per_style import Critics, q_values
from unbraid.learners.baselines.td3 import TD3, Batch, actions_of, normalised_gain
from unbraid.policy.layers import Layers
from unbraid.training.setting_types import NonNegative


class TD3BC(TD3, frozen=True):
    """The actor maximises `alpha · Q(s, π(s)) / mean|Q| − (π(s) − a)²`."""

    name: ClassVar[str] = "td3-bc"
    target_noise: ClassVar[float] = 0.2

    alpha: NonNegative = 2.5

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        actions = actions_of(actor, batch.states)
        gain = normalised_gain(q_values(critics[:1], batch.states, actions), self.alpha)
        return ((actions - batch.actions) ** 2).mean() - gain
