"""What each style earns from a state on, if others may take over later."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp import init_layers, outputs_of
from unbraid.policy.layers import Layers
from unbraid.training.loop import Sizes, StepContext, batched_map, train
from unbraid.training.monitor import Monitor
from unbraid.training.returns import Transitions, return_scale
from unbraid.training.samplers import resampling_table
from unbraid.training.train_state import TrainState, warmup_cosine

ROUNDS = 10
TD_LAMBDA = 0.9
LEARNING_RATE = 3e-3


class ValueRows(NamedTuple):
    states: np.ndarray
    labels: np.ndarray
    targets: np.ndarray


def default_discount_and_n_step(data: Trajectories) -> tuple[float, int]:
    """A discount, and the steps that one target looks ahead, from the length of an episode."""
    length = float(np.average(data.lengths / data.episode_fractions, weights=data.lengths))
    return 1 - 1 / min(max(2 * length, 20), 1000), min(max(int(length // 60), 1), 16)


def fit_style_values(
    states: np.ndarray,
    labels: np.ndarray,
    takers: np.ndarray,
    counted: np.ndarray,
    transitions: Transitions,
    targets: np.ndarray,
    sizes: Sizes,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[np.ndarray, Layers]:
    """[state, style] by TD(λ), and the network that gives them up to their scale.

    The first three arguments have a row for each of `all_states`. `takers` flags the styles that
    may take over there. Of each step, `counted` says if it is fitted and `targets` is the
    first estimate.
    """
    steps, centre, scale = len(targets), float(targets.mean()), return_scale(targets)
    network = TrainState.of(init_layers((states.shape[1], *sizes.hidden, takers.shape[1]), rng))
    sampler = resampling_table(counted / np.bincount(labels[:steps])[labels[:steps]])
    sizes = sizes._replace(steps=max(sizes.steps // ROUNDS, 1))
    with monitor.progress("valuing the styles", ROUNDS * sizes.steps) as advance:
        for _ in range(ROUNDS):
            standard = ((targets - centre) / scale).astype(np.float32)
            rows = ValueRows(states[:steps], labels[:steps], standard)
            stage = sizes.stage("valuing the styles", rng)
            network = train(stage, _value_step, network, rows, sampler, monitor, advance)
            values = centre + scale * batched_map(partial(outputs_of, network.model), states)
            own = values[np.arange(len(labels)), labels]
            # A switch must promise more than the values' own error, or noise would be taken
            # for gain, again and again.
            offers = np.where(takers, values, -np.inf).max(1) - transitions.error_of(own)
            targets = trace_returns(transitions, own, offers, TD_LAMBDA)
    return values, jax.device_get(network.model)


def trace_returns(
    transitions: Transitions, values: np.ndarray, offers: np.ndarray, td_lambda: float
) -> np.ndarray:
    """λ-returns that leave the recorded episode wherever an offer beats the state's own value."""
    steps, after = len(transitions.rewards), transitions.following
    stays = (after < steps) & (offers <= values)[after]
    carried = transitions.discounts * td_lambda * stays
    onward = np.maximum(values, offers)[after].astype(float)
    returns = transitions.rewards + (transitions.discounts - carried) * onward
    after = np.where(stays, after, 0)
    # Each pass doubles how far every row has looked ahead.
    while carried.max() > 1e-7:
        returns, carried = returns + carried * returns[after], carried * carried[after]
        after = after[after]
    return returns


def _value_step(
    state: TrainState[Layers], batch: ValueRows, context: StepContext
) -> tuple[TrainState[Layers], Array]:
    def loss(layers: Layers) -> Array:
        own = jnp.take_along_axis(outputs_of(layers, batch.states), batch.labels[:, None], 1)
        return jnp.mean((own[:, 0] - batch.targets) ** 2)

    return state.gradient_step(loss, warmup_cosine(LEARNING_RATE, context.progress))
