"""Stage III of the lower-bound paper: the bound, the critics and the residual actor."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array, ArrayLike

from unbraid.data.actions import ActionSpace
from unbraid.learners.lower_bound.support import SupportCache
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.residual_actor import sample_residuals
from unbraid.policy.support import z_scores
from unbraid.training.loop import StepContext, Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.train_state import TrainState, deep_copy, polyak_update, warmup_cosine
from unbraid.training.transitions import Lookahead

ACTOR_RATE_FACTOR = 0.3
BIAS_RATE = 0.1
MAX_Z_SCORE = 6.0
MAX_OOD_FRACTION = 0.2
Critics = tuple[Layers, ...]
Values = Array | np.ndarray | float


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

    @property
    def networks(self) -> Networks:
        return Networks(self.critics.model, self.residual.model)


@dataclass(frozen=True)
class ActorCriticStep:
    """Minimises `TD loss + penalty · OOD loss` (the paper's equation 14), then the actor's loss."""

    space: ActionSpace
    threshold: float  # The squared Mahalanobis distance at the edge of a style's region.
    radius: float | None  # The residual's maximum length. None selects the paper's form.
    penalty: float
    residual_penalty: float
    learning_rate: float

    def init(self, state_size: int, trainer: Trainer) -> State:
        width = len(self.space.columns)
        count, action_features = (1, width) if self.radius is None else (2, 3 * width)
        critics = tuple(trainer.network(state_size + action_features, 1) for _ in range(count))
        residual = trainer.network(state_size, 2 * width)
        targets = deep_copy(Networks(critics, residual))
        return State(TrainState.of(critics), TrainState.of(residual), targets)

    def __call__(
        self, state: State, batch: tuple[Lookahead, Array], context: StepContext
    ) -> tuple[State, Array]:
        (cache, scale), (steps, actions) = context.constants, batch
        now, later = cache.take(steps.rows), cache.take(steps.next_rows)
        noise = jax.random.normal(context.key, (3, *actions.shape))
        rate = warmup_cosine(self.learning_rate, context.progress)

        next_actions, _ = self.act(state.targets, later, scale, noise[0])
        next_q = self.q_values(state.targets.critics, later, scale, next_actions).min(0)
        td_targets = jnp.clip(steps.rewards + steps.discounts * next_q, scale.floor, scale.ceiling)

        # Half of the samples come from the actor, and half from the chosen style with doubled stds.
        samples, chosen = self.act(state.networks, now, scale, noise[1])
        rows = jnp.arange(len(samples))
        wide = now.means[rows, chosen] + 2 * now.stds[rows, chosen] * noise[2]
        samples = jnp.where(rows[:, None] % 2, samples, wide.clip(*self.space.bounds))
        is_ood = self.is_ood(now, samples)
        # Q rises above the styles' values as the actor improves, so the bound is shifted with it.
        shift = 0.0 if self.radius is None else (td_targets - now.values[:, 0]).mean()
        values = now.values + shift
        distances = expected_distance(samples[:, None], now.means, now.stds, *self.space.bounds)
        bounds = lower_bound(
            values, distances, now.credible, scale.reward_span, scale.discounted_slope, scale.floor
        )

        def critic_loss(critics: Critics) -> tuple[Array, Array]:
            errors = (self.q_values(critics, now, scale, actions) - td_targets) / scale.unit
            # `_correct_bias` removes the mean error, so the gradient leaves it out.
            mean_error = 0 if self.radius is None else errors.mean(1, keepdims=True)
            total = ((errors - mean_error) ** 2).mean()
            if self.penalty:
                gaps = (self.q_values(critics, now, scale, samples) - bounds) / scale.unit
                total += self.penalty * (is_ood * (gaps - mean_error) ** 2).mean()
            return total, errors

        loss_and_gradient = jax.value_and_grad(critic_loss, has_aux=True)
        (loss, errors), gradient = loss_and_gradient(state.critics.model)
        critics = state.critics.apply_gradients(gradient, rate)
        if self.radius is not None:
            critics = TrainState(tuple(map(_correct_bias, critics.model, errors)), critics.moments)

        def actor_loss(residual: Layers) -> Array:
            actions, _ = self.act(Networks(critics.model, residual), now, scale, noise[1])
            q = self.q_values(critics.model, now, scale, actions).mean() / scale.unit
            if self.radius is None:
                return -q
            # This penalty keeps the residual small unless the critics are accurate.
            outputs = apply_layers(residual, now.states, jnp)
            squares = (sample_residuals(outputs, 0.0, 1.0, self.radius, jnp) ** 2).sum(-1)
            return self.residual_penalty * errors.std() * squares.mean() / 2 - q

        residual, _ = state.residual.gradient_step(actor_loss, ACTOR_RATE_FACTOR * rate)
        targets = polyak_update(Networks(critics.model, residual.model), state.targets)
        return State(critics, residual, targets), loss

    def q_values(
        self, critics: Critics, cache: SupportCache, scale: ValueScale, actions: ArrayLike
    ) -> Array:
        """Returns Q as [critic, row]. By default, critics learn Q minus the best style's value."""
        features: list[ArrayLike] = [cache.states, actions]
        baseline: ArrayLike = scale.centre
        if self.radius is not None:
            z = z_scores(actions, cache.means[:, 0], cache.stds[:, 0], self.space, jnp)
            z = z.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
            # The support's edge is linear in the squares, and they let Q have a smooth peak.
            features += [z, z**2 / 2 - 1]
            baseline = cache.values[:, 0]
        inputs, layer_norm = jnp.hstack(features), self.radius is not None
        outputs = [apply_layers(critic, inputs, jnp, layer_norm)[:, 0] for critic in critics]
        return scale.unit * jnp.stack(outputs) + baseline

    def act(
        self, networks: Networks, cache: SupportCache, scale: ValueScale, noise: Array | float
    ) -> tuple[Array, Array]:
        """Returns the actor's actions, and the index of the candidate that each comes from."""
        outputs = apply_layers(networks.residual, cache.states, jnp)
        residuals = sample_residuals(outputs, noise, cache.stds[:, :1], self.radius, jnp)
        candidates = jnp.clip(cache.anchors + residuals, *self.space.bounds)
        if candidates.shape[1] == 1:
            return candidates[:, 0], jnp.zeros(len(candidates), int)
        q_of = jax.vmap(lambda a: self.q_values(networks.critics, cache, scale, a)[0], 1, 1)
        chosen = jnp.where(cache.credible, q_of(candidates), -jnp.inf).argmax(1)
        return candidates[jnp.arange(len(chosen)), chosen], chosen

    def is_ood(self, cache: SupportCache, actions: Array) -> Array:
        """Flags the actions that are out of distribution (the paper's equation 1)."""
        z = z_scores(actions[:, None], cache.means, cache.stds, self.space, jnp)
        return ~(cache.credible & ((z**2).sum(-1) <= self.threshold)).any(1)

    @partial(jax.jit, static_argnums=0)
    def diagnostics(self, cache: SupportCache, scale: ValueScale, state: State) -> dict[str, Array]:
        """Evaluates the greedy actor in some recorded states."""
        actions, _ = self.act(state.networks, cache, scale, 0.0)
        q = self.q_values(state.critics.model, cache, scale, actions).min(0)
        return {
            "outside_support": self.is_ood(cache, actions).mean(),
            "mean_q": q.mean(),
            "largest_q": q.max(),
            "largest_return": jnp.asarray(scale.ceiling),
        }


def _correct_bias(critic: Layers, errors: Array) -> Layers:
    """All of Q rises as the actor improves. The last bias tracks this, so the weights need not."""
    *hidden, (weight, bias) = critic
    return (*hidden, (weight, bias - BIAS_RATE * errors.mean()))


def report_actor(diagnostics: Mapping[str, float], monitor: Monitor) -> None:
    outside, ceiling = diagnostics["outside_support"], diagnostics["largest_return"]
    monitor.note(
        f"{outside:.1%} of the actor's actions lie outside the support. Its Q averages "
        f"{diagnostics['mean_q']:.4g} and reaches {diagnostics['largest_q']:.4g}; no discounted "
        f"return can exceed {ceiling:.4g}."
    )
    if outside > MAX_OOD_FRACTION:
        monitor.note("Warning: too many are outside. Raise penalty, or lower max_residual.")
    if diagnostics["mean_q"] > ceiling + 0.01 * abs(ceiling) + 1e-3:
        monitor.note("Warning: Q is higher than is possible. Raise lipschitz or penalty.")


def lower_bound(
    values: Values, distances: Values, credible: Values, span: float, slope: float, floor: float
) -> Array:
    """Returns the maximum of the lower-bound paper's equation 7 over the credible styles.

    The arrays are [row, style]. `span` is `r_max − r_min`, and `slope` is `discount · K_V · K_P`.
    """
    bounds = values - span - slope * distances
    return jnp.maximum(jnp.where(credible, bounds, -jnp.inf).max(-1), floor)


def expected_distance(
    actions: Values, mean: Values, std: Values, low: Values, high: Values
) -> Array:
    """Returns `E‖a − a'‖₁` (proposition 14), for a Gaussian `a'` that is clipped to the bounds."""

    def excess(gap: Values) -> Array:
        """Returns `E max(a' − mean − gap, 0)`, without clipping."""
        z = jnp.minimum(gap / std, 6)
        density = jnp.exp(-(z**2) / 2) / jnp.sqrt(2 * jnp.pi)
        return jnp.multiply(std, density - z * (1 - erf(z / jnp.sqrt(2))) / 2)

    gap = jnp.abs(actions - mean)
    return jnp.sum(gap + 2 * excess(gap) - excess(high - mean) - excess(mean - low), -1)
