"""TD3+BC (Fujimoto and Gu, 2021), and the parts of TD3 that it shares with SVR."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from unbraid.data.actions import ActionSpace
from unbraid.learners.baselines.per_style import Critics, PerStyleLearner, StyleJob, adam, q_values
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.mlp import MLP
from unbraid.training.loop import StepContext
from unbraid.training.setting_types import NonNegative
from unbraid.training.train_state import TrainState, deep_copy, polyak_update
from unbraid.training.transitions import Transitions

POLICY_DELAY = 2


class Batch(NamedTuple):
    states: Array
    actions: Array  # Scaled so that the recorded range is ±1.
    constants: Any  # The result of `TD3.prepare`.


class State(NamedTuple):
    actor: TrainState[Layers]
    critics: TrainState[Critics]
    targets: tuple[Layers, Critics]


class TD3(PerStyleLearner, frozen=True):
    """A deterministic actor with delayed updates, and several critics."""

    needs_continuous = True
    n_critics: ClassVar[int] = 2
    target_noise: ClassVar[float] = 0.0

    def train_style(self, job: StyleJob) -> MLP:
        width, constants = len(job.data.action_space.columns), self.prepare(job)
        actor = job.network(width)
        critics = tuple(job.network(1, width) for _ in range(self.n_critics))
        state = State(adam(actor), adam(critics), deep_copy((actor, critics)))
        return MLP(job.train(self, state, constants).actor.model, squashed=True)

    def update(
        self, space: ActionSpace, state: State, batch: Transitions, context: StepContext
    ) -> tuple[State, Array]:
        actions = jnp.asarray(space.to_unit(batch.actions))
        steps = Batch(jnp.asarray(batch.states), actions, context.constants)
        noise_key, regulariser_key = jax.random.split(context.key)
        noise = self.target_noise * jax.random.normal(noise_key, actions.shape)
        target_actor, target_critics = state.targets
        next_actions = act(target_actor, batch.next_states) + noise.clip(-0.5, 0.5)
        next_q = q_values(target_critics, batch.next_states, next_actions.clip(-1, 1)).min(0)
        td_targets = batch.rewards + batch.discounts * next_q

        def critic_loss(critics: Critics) -> Array:
            q = q_values(critics, steps.states, actions)
            penalty = self.regulariser(critics, state.actor.model, q, steps, regulariser_key)
            return ((q - td_targets) ** 2).mean(1).sum() + penalty

        critics, loss = state.critics.gradient_step(critic_loss, self.learning_rate)

        def update_actor() -> tuple[TrainState[Layers], tuple[Layers, Critics]]:
            actor, _ = state.actor.gradient_step(
                lambda layers: self.actor_loss(layers, critics.model, steps),
                self.actor_learning_rate(context.progress),
            )
            return actor, polyak_update((actor.model, critics.model), state.targets)

        is_due = context.step % POLICY_DELAY == POLICY_DELAY - 1
        actor, targets = jax.lax.cond(is_due, update_actor, lambda: (state.actor, state.targets))
        return State(actor, critics, targets), loss

    def prepare(self, job: StyleJob) -> Any:
        return None

    def regulariser(
        self, critics: Critics, actor: Layers, q: Array, batch: Batch, key: Array
    ) -> Array | float:
        return 0.0

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        raise NotImplementedError

    def actor_learning_rate(self, progress: Array) -> Array | float:
        return self.learning_rate


class TD3BC(TD3, frozen=True):
    """The actor maximises `alpha · Q(s, π(s)) / mean|Q| − (π(s) − a)²`."""

    name = "td3-bc"
    target_noise = 0.2

    alpha: NonNegative = 2.5

    def actor_loss(self, actor: Layers, critics: Critics, batch: Batch) -> Array:
        actions = act(actor, batch.states)
        q = normalised_mean(q_values(critics[:1], batch.states, actions), self.alpha)
        return ((actions - batch.actions) ** 2).mean() - q


def act(actor: Layers, states: Any) -> Array:
    return jnp.tanh(apply_layers(actor, states, jnp))


def normalised_mean(q: Array, weight: float) -> Array:
    """Divides the mean of Q by the mean of |Q|, so that the scale of rewards does not matter."""
    return weight * q.mean() / jax.lax.stop_gradient(jnp.abs(q).mean() + 1e-8)
