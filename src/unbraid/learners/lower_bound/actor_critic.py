"""Stages II and III of the lower-bound paper: the styles' values, the critics and the actor."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from unbraid.data.trajectories import Trajectories
from unbraid.learners.lower_bound.bound import expected_distance, lower_bound
from unbraid.learners.lower_bound.candidates import ACTOR_STAGE, NO_GAIN, Candidates
from unbraid.learners.lower_bound.falls import charge_falls, fall_cost
from unbraid.learners.style_selector import ValueData, fit_style_values
from unbraid.models.mlp import least
from unbraid.policy.critic_actor import CriticActor, sample_residuals
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.support import Support
from unbraid.training.loop import StepContext, Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.returns import return_range, return_scale
from unbraid.training.train_state import TrainState, deep_copy, warmup_cosine
from unbraid.training.transitions import Lookahead

CRITICS = 2
ACTOR_DELAY = 2
# Ten times the usual rate, so that values cross a long episode within a short training.
POLYAK_RATE = 0.05
BIAS_RATE = 0.03
TARGET_NOISE = 0.5  # In standard deviations of the chosen style.
EDGE_STEEPNESS = 10.0
ROWS_PER_SAMPLE = 4  # The penalty is estimated from one in this many rows of a batch.
EVALUATION_ROWS = 4096
MAX_OOD_FRACTION = 0.5
Critics = tuple[Layers, ...]


class ValueScale(NamedTuple):
    """Constants in units of return. The names of the fields are keys of `metrics.jsonl`."""

    unit: float  # A critic's output is multiplied by this.
    centre: float  # The mean return.
    floor: float  # The lowest possible return.
    ceiling: float
    reward_span: float
    discounted_slope: float  # The discount times the Lipschitz constant.


class Networks(NamedTuple):
    critics: Critics
    residual: Layers


class State(NamedTuple):
    critics: TrainState[Critics]
    residual: TrainState[Layers]
    targets: Networks


@dataclass(frozen=True)
class ActorCritic:
    """Minimises `TD loss + penalty · OOD loss` (the paper's equation 14), then the actor's loss."""

    steps: int
    discount: float
    n_step: int
    residual_penalty: float
    learning_rate: float
    penalty: float
    lipschitz: float | None
    only_floor: bool

    def train(
        self,
        data: Trajectories,
        labels: np.ndarray,
        support: Support,
        anchors: tuple[Layers, ...],
        trainer: Trainer,
    ) -> CriticActor:
        log = ValueData.of(data, labels, self.discount, self.n_step)
        log = charge_falls(log, data, self.discount)
        values, _ = fit_style_values(log, np.zeros((1, len(anchors)), bool), trainer)
        candidates, varies = Candidates.of(support, log.states, values), support.coordinates.varies
        stds = np.where(varies, candidates.stds, np.float32(1e-6))
        candidates = candidates._replace(means=candidates.means * varies, stds=stds)
        sampler, width = np.flatnonzero(data.action_known), len(data.action_space.columns)
        sample = candidates.take(trainer.rng.choice(sampler, EVALUATION_ROWS))
        scale = self._scale(data, log.returns, sample)
        trainer.monitor.record(ACTOR_STAGE, **scale._asdict())

        critics = tuple(trainer.network(data.state_size + width + 1, 1) for _ in range(CRITICS))
        residual = trainer.network(data.state_size, 2 * width)
        targets = deep_copy(Networks(critics, residual))
        state = State(TrainState.of(critics), TrainState.of(residual), targets)
        rows = log.lookahead, support.coordinates.transform(data.encoded_actions())
        critic = Critic(scale, support.region.threshold, varies)
        state = trainer._replace(steps=self.steps).train(
            ACTOR_STAGE,
            self.update,
            state,
            rows,
            sampler,
            constants=(candidates, critic),
            metrics=partial(_diagnostics, critic, sample),
        )
        report_actor(trainer.monitor.records[-1], trainer.monitor)
        ((weight, bias), *layers), residual = jax.device_get(
            (state.critics.model[0], state.residual.model)
        )
        # Acting compares actions inside the support, where the critic's last input is zero.
        return CriticActor(support, ((weight[:-1], bias), *layers), residual)

    def _scale(self, data: Trajectories, returns: np.ndarray, sample: Candidates) -> ValueScale:
        unit, slope = return_scale(returns), self.lipschitz
        if slope is None:
            # Between two typical actions of a style, the bound falls by the returns' spread.
            slope = unit / float(2 / np.sqrt(np.pi) * sample.stds[:, 0].sum(1).mean())
        # A huge reward span leaves only the floor of the bound.
        span = 1e30 if self.only_floor else float(np.ptp(data.step_rewards()))
        floor, ceiling = return_range(data, self.discount)
        floor -= fall_cost(data)
        return ValueScale(unit, float(returns.mean()), floor, ceiling, span, self.discount * slope)

    def update(
        self, state: State, batch: tuple[Lookahead, Array], context: StepContext
    ) -> tuple[State, Array]:
        (candidates, critic), (steps, actions) = context.constants, batch
        now, later = candidates.take(steps.rows), candidates.take(steps.next_rows)
        noise, scale = jax.random.normal(context.key, (4, *actions.shape)), critic.scale
        rate = warmup_cosine(self.learning_rate, context.progress)

        next_values = critic.next_values(state.targets, later, noise[0], noise[1])
        td_targets = steps.rewards + steps.discounts * next_values
        td_targets = td_targets.clip(scale.floor, scale.ceiling)
        few = slice(None, None, ROWS_PER_SAMPLE)
        networks, some = Networks(state.critics.model, state.residual.model), now.take(few)
        samples, bounds = critic.probe(networks, some, noise[2, few], noise[3, few])

        # One pass over both kinds of row is faster than two.
        both = jax.tree.map(lambda *x: jnp.concatenate(x), (now, actions), (some, samples))
        is_ood = critic.excess(some, samples) > 0

        def critic_loss(critics: Critics) -> tuple[Array, Array]:
            q, sampled_q = jnp.split(critic.q_values(critics, *both), [len(actions)], 1)
            errors, gaps = (q - td_targets) / scale.unit, (sampled_q - bounds) / scale.unit
            return (errors**2).mean() + self.penalty * (is_ood * gaps**2).mean(), errors

        loss_and_gradient = jax.value_and_grad(critic_loss, has_aux=True)
        (loss, errors), gradient = loss_and_gradient(state.critics.model)
        critics = state.critics.apply_gradients(gradient, rate)
        critics = TrainState(tuple(map(_correct_bias, critics.model, errors)), critics.moments)

        def actor_loss(residual: Layers) -> Array:
            actions, chosen = critic.act(Networks(critics.model, residual), now, noise[2])
            q = least(critic.q_values(critics.model, now, actions)).mean() / scale.unit
            # Where Q's slope is smaller than its errors, the style's own action should prevail.
            z = (actions - _pick(now.means, chosen)) / _pick(now.stds, chosen)
            return self.residual_penalty * jnp.abs(errors).mean() * (z**2).sum(1).mean() / 2 - q

        residual = jax.lax.cond(
            context.step % ACTOR_DELAY,
            lambda: state.residual,
            lambda: state.residual.gradient_step(actor_loss, rate)[0],
        )
        networks = Networks(critics.model, residual.model)
        targets = optax.incremental_update(networks, state.targets, POLYAK_RATE)
        return State(critics, residual, targets), loss


class Critic(NamedTuple):
    """How Q is computed and used. Actions are in the space of `atanh(action)`."""

    scale: ValueScale
    threshold: float  # The squared Mahalanobis distance at the edge of a style's region.
    varies: np.ndarray  # Flags the action columns that are not constant.

    def excess(self, rows: Candidates, actions: Array) -> Array:
        """Is 0 inside the support (the paper's equation 1), and rises towards 1 outside it."""
        squares = (((actions[:, None] - rows.means) / rows.stds) ** 2).sum(-1)
        nearest = least(jnp.where(rows.credible, squares, jnp.inf).T)
        beyond = EDGE_STEEPNESS * jnp.maximum(nearest / self.threshold - 1, 0)
        return beyond / (1 + beyond)

    def q_values(
        self, critics: Critics, rows: Candidates, actions: Array, jitter: ArrayLike = 0.0
    ) -> Array:
        """Returns Q as [critic, row].

        The critics are told the excess. Otherwise, to reach the bound outside the support, they
        would bend Q into a dome inside it, and the targets would count the dome's height as a gain.
        """
        played = (jnp.tanh(actions) + jitter).clip(-1, 1)
        inputs = jnp.hstack([rows.states, played, self.excess(rows, actions)[:, None]])
        outputs = [apply_layers(layers, inputs, jnp, layer_norm=True)[:, 0] for layers in critics]
        return self.scale.centre + self.scale.unit * jnp.stack(outputs)

    def act(self, networks: Networks, rows: Candidates, noise: ArrayLike) -> tuple[Array, Array]:
        """Returns the actor's actions, and the index of the candidate that each comes from."""
        residuals = sample_residuals(apply_layers(networks.residual, rows.states, jnp), noise, jnp)
        actions = rows.means + (residuals * self.varies)[:, None]
        if actions.shape[1] == 1:
            return actions[:, 0], jnp.zeros(len(actions), int)
        q = jax.vmap(lambda a: self.q_values(networks.critics[:1], rows, a)[0], 1, 1)(actions)
        chosen = jnp.where(rows.credible, q, -jnp.inf).argmax(1)
        return _pick(actions, chosen), chosen

    def next_values(
        self, networks: Networks, rows: Candidates, noise: Array, jitter: Array
    ) -> Array:
        """Values the actor's actions with jitter, so that narrow peaks of Q count for little."""
        actions, chosen = self.act(networks, rows, noise)
        means, stds = _pick(rows.means, chosen), _pick(rows.stds, chosen)
        spread = (jnp.tanh(means + stds) - jnp.tanh(means - stds)) / 2
        return self.q_values(networks.critics, rows, actions, TARGET_NOISE * spread * jitter).min(0)

    def probe(
        self, networks: Networks, rows: Candidates, noise: Array, wide_noise: Array
    ) -> tuple[Array, Array]:
        """Returns actions for the penalty, and their lower bounds.

        Half come from the actor, and half from the chosen style with its deviations doubled.
        """
        actions, chosen = self.act(networks, rows, noise)
        wide = _pick(rows.means, chosen) + 2 * _pick(rows.stds, chosen) * wide_noise
        actions = jnp.where(jnp.arange(len(actions))[:, None] % 2, actions, wide)
        distances, scale = expected_distance(actions[:, None], rows.means, rows.stds), self.scale
        constants = scale.reward_span, scale.discounted_slope, scale.floor
        return actions, lower_bound(rows.values, distances, rows.credible, *constants)


def _pick(options: ArrayLike, chosen: Array) -> Array:
    return jnp.asarray(options)[jnp.arange(len(chosen)), chosen]


def _correct_bias(critic: Layers, errors: Array) -> Layers:
    """All of Q rises as the actor improves. The last bias tracks this, so the weights need not."""
    *hidden, (weight, bias) = critic
    return (*hidden, (weight, bias - BIAS_RATE * errors.mean()))


@jax.jit
def _diagnostics(critic: Critic, rows: Candidates, state: State) -> dict[str, Array]:
    """Evaluates the greedy actor in some recorded states."""
    actions, _ = critic.act(Networks(state.critics.model, state.residual.model), rows, 0.0)
    q = critic.q_values(state.critics.model, rows, actions).min(0)
    return {
        "outside_support": (critic.excess(rows, actions) > 0).mean(),
        "mean_q": q.mean(),
        "largest_q": q.max(),
        "styles_value": rows.values[:, 0].mean(),
        "largest_return": jnp.asarray(critic.scale.ceiling),
    }


def report_actor(diagnostics: Mapping[str, float], monitor: Monitor) -> None:
    outside, ceiling = diagnostics["outside_support"], diagnostics["largest_return"]
    monitor.note(
        f"{outside:.1%} of the actor's actions lie outside the support. Its Q averages "
        f"{diagnostics['mean_q']:.4g} and reaches {diagnostics['largest_q']:.4g}; no discounted "
        f"return can exceed {ceiling:.4g}."
    )
    if diagnostics["mean_q"] <= diagnostics["styles_value"]:
        monitor.note(NO_GAIN)
    if outside > MAX_OOD_FRACTION:
        monitor.note("Warning: too many are outside. Raise penalty, or use form=anchored.")
    if diagnostics["mean_q"] > ceiling + 0.01 * abs(ceiling) + 1e-3:
        monitor.note("Warning: Q is higher than is possible. Raise lipschitz or penalty.")
