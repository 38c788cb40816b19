"""The third stage: a critic held to the bound outside the support, and the residual actor."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from unbraid.data.actions import ActionSpace
from unbraid.learners.lower_bound.bound import expected_distance, lower_bound
from unbraid.learners.lower_bound.support_cache import SupportCache
from unbraid.models.mlp import init_layers
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.residual_actor import residual_moves
from unbraid.policy.support import z_scores
from unbraid.training.loop import StepContext
from unbraid.training.train_state import TrainState, warmup_cosine
from unbraid.training.transitions import Lookahead

POLYAK = 0.005
ACTOR_PACE = 0.3  # Of the critics' learning rate.
LEVELLING = 0.1
MAX_DEPARTURE = 6.0
Critics = tuple[Layers, ...]


class Scales(NamedTuple):
    """In units of return."""

    unit: float  # What 1 is worth in a critic's output.
    centre: float
    floor: float
    ceiling: float
    reward_span: float
    discounted_slope: float


class Known(NamedTuple):
    cache: SupportCache
    scales: Scales


class Steps(NamedTuple):
    transitions: Lookahead
    actions: np.ndarray


class Networks(NamedTuple):
    critics: Critics
    residual: Layers


class ActorCritic(NamedTuple):
    critics: TrainState[Critics]
    residual: TrainState[Layers]
    targets: Networks

    @property
    def networks(self) -> Networks:
        return Networks(self.critics.model, self.residual.model)


@dataclass(frozen=True)
class ActorCriticStep:
    """`radius` is None in the paper's form, which also has one plain critic."""

    space: ActionSpace
    threshold: float
    radius: float | None
    penalty: float
    residual_penalty: float
    learning_rate: float

    def new(self, inputs: int, hidden: tuple[int, ...], rng: np.random.Generator) -> ActorCritic:
        width = len(self.space.columns)
        count, views = (1, 1) if self.radius is None else (2, 3)
        critics = tuple(
            init_layers((inputs + views * width, *hidden, 1), rng) for _ in range(count)
        )
        residual = init_layers((inputs, *hidden, 2 * width), rng)
        targets = jax.tree.map(jnp.copy, Networks(critics, residual))
        return ActorCritic(TrainState.of(critics), TrainState.of(residual), targets)

    def __call__(
        self, state: ActorCritic, batch: Steps, context: StepContext
    ) -> tuple[ActorCritic, Array]:
        (cache, scales), moves = context.constants, batch.transitions
        here, there = cache.at(moves.rows), cache.at(moves.next_rows)
        noise = jax.random.normal(context.key, (3, *batch.actions.shape))
        rate = warmup_cosine(self.learning_rate, context.progress)

        onward, _ = self.act(state.targets, there, scales, noise[0])
        onward = self.values(state.targets.critics, there, scales, onward).min(0)
        targets = jnp.clip(moves.rewards + moves.discounts * onward, scales.floor, scales.ceiling)

        # Half of the probes are the policy's; half the chosen style's, twice as wide.
        own, chosen = self.act(state.networks, here, scales, noise[1])
        rows = jnp.arange(len(own))
        wide = here.means[rows, chosen] + 2 * here.stds[rows, chosen] * noise[2]
        probes = jnp.where(rows[:, None] % 2, own, wide.clip(*self.space.bounds))
        outside = self.outside(here, probes)
        # The bound holds about any policy's values, and the actor's rise above the styles'.
        rise = 0.0 if self.radius is None else (targets - here.values[:, 0]).mean()
        bounds = self.bounds(here._replace(values=here.values + rise), scales, probes)

        def critic_loss(critics: Critics) -> tuple[Array, Array]:
            errors = (self.values(critics, here, scales, batch.actions) - targets) / scales.unit
            # Our critics' common level is set apart, by `_levelled`.
            level = 0 if self.radius is None else errors.mean(1, keepdims=True)
            total = ((errors - level) ** 2).mean()
            if self.penalty:
                misses = (self.values(critics, here, scales, probes) - bounds) / scales.unit
                misses -= level
                total += self.penalty * (outside * misses**2).mean()
            return total, errors

        (loss, errors), gradient = jax.value_and_grad(critic_loss, has_aux=True)(
            state.critics.model
        )
        critics = state.critics.apply_gradients(gradient, rate)
        if self.radius is not None:
            critics = TrainState(tuple(map(_levelled, critics.model, errors)), critics.moments)

        def actor_loss(residual: Layers) -> Array:
            actions, _ = self.act(Networks(critics.model, residual), here, scales, noise[1])
            gain = self.values(critics.model, here, scales, actions).mean() / scales.unit
            if self.radius is None:
                return -gain
            # A move is paid for in the critics' own error, so it is bold only where they are sure.
            outputs = apply_layers(residual, here.states, jnp)
            lengths = (residual_moves(outputs, 0.0, 1.0, self.radius, jnp) ** 2).sum(-1)
            return self.residual_penalty * errors.std() * lengths.mean() / 2 - gain

        residual, _ = state.residual.gradient_step(actor_loss, ACTOR_PACE * rate)
        latest = Networks(critics.model, residual.model)
        followed = optax.incremental_update(latest, state.targets, POLYAK)
        return ActorCritic(critics, residual, followed), loss

    def values(
        self, critics: Critics, at: SupportCache, scales: Scales, actions: ArrayLike
    ) -> Array:
        """[critic, row]. Ours learn only what an action adds to the switching value."""
        inputs: list[ArrayLike] = [at.states, actions]
        baselines: ArrayLike = scales.centre
        if self.radius is not None:
            steps = z_scores(actions, at.means[:, 0], at.stds[:, 0], self.space, jnp)
            steps = steps.clip(-MAX_DEPARTURE, MAX_DEPARTURE)
            # With the squares, the region's edge is a plane, and a peak within it is smooth.
            inputs += [steps, steps**2 / 2 - 1]
            baselines = at.values[:, 0]
        run = partial(apply_layers, rows=jnp.hstack(inputs), xp=jnp, normed=self.radius is not None)
        return scales.unit * jnp.stack([run(each)[:, 0] for each in critics]) + baselines

    def act(
        self, networks: Networks, at: SupportCache, scales: Scales, noise: Array | float
    ) -> tuple[Array, Array]:
        """The actions, and which candidate each is of."""
        outputs = apply_layers(networks.residual, at.states, jnp)
        moves = residual_moves(outputs, noise, at.stds[:, :1], self.radius, jnp)
        candidates = jnp.clip(at.anchors + moves, *self.space.bounds)
        if candidates.shape[1] == 1:
            return candidates[:, 0], jnp.zeros(len(candidates), int)
        judge = jax.vmap(lambda each: self.values(networks.critics, at, scales, each)[0], 1, 1)
        chosen = jnp.where(at.credible, judge(candidates), -jnp.inf).argmax(1)
        return candidates[jnp.arange(len(chosen)), chosen], chosen

    def outside(self, at: SupportCache, actions: Array) -> Array:
        steps = z_scores(actions[:, None], at.means, at.stds, self.space, jnp)
        return ~(at.credible & ((steps**2).sum(-1) <= self.threshold)).any(1)

    def bounds(self, at: SupportCache, scales: Scales, actions: Array) -> Array:
        distances = expected_distance(actions[:, None], at.means, at.stds, *self.space.bounds)
        return lower_bound(
            at.values,
            distances,
            at.credible,
            scales.reward_span,
            scales.discounted_slope,
            scales.floor,
        )


def _levelled(critic: Layers, errors: Array) -> Layers:
    """As the policy improves, all of Q rises. The last bias follows, and spares the weights."""
    *hidden, (weight, bias) = critic
    return (*hidden, (weight, bias - LEVELLING * errors.mean()))


@partial(jax.jit, static_argnums=0)
def diagnostics(
    step: ActorCriticStep, at: SupportCache, scales: Scales, state: ActorCritic
) -> dict[str, Array]:
    """What the greedy policy does in some recorded states, and what the critics expect of it."""
    actions, _ = step.act(state.networks, at, scales, 0.0)
    values = step.values(state.critics.model, at, scales, actions).min(0)
    return {
        "outside_support": step.outside(at, actions).mean(),
        "mean_q": values.mean(),
        "largest_q": values.max(),
        "largest_return": jnp.asarray(scales.ceiling),
    }
