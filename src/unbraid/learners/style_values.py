"""What each style earns from a state on, if others may take over later."""

from collections.abc import Callable
from functools import partial

import numpy as np

from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp import MultiHeadMLP, init_layers, outputs_of
from unbraid.policy.layers import Layers
from unbraid.training.loop import Sizes, batched_map
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import resampling_table
from unbraid.training.transitions import Lookahead
from unbraid.training.value_fitting import ValueFunction, fit_values

ROUNDS = 10
TD_LAMBDA = 0.9
LEARNING_RATE = 3e-3


def default_discount_and_n_step(data: Trajectories) -> tuple[float, int]:
    """A discount, and the steps that one target looks ahead, from the length of an episode."""
    length = float(np.average(data.lengths / data.episode_fractions, weights=data.lengths))
    return 1 - 1 / min(max(2 * length, 20), 1000), min(max(int(length // 60), 1), 16)


def fit_style_values(
    states: np.ndarray,
    labels: np.ndarray,
    takers: np.ndarray,
    counted: np.ndarray,
    transitions: Lookahead,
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
    steps, styles = len(targets), takers.shape[1]

    def evaluate(fitted: ValueFunction) -> np.ndarray:
        outputs = batched_map(partial(outputs_of, fitted.model.layers), states)
        return fitted.centre + fitted.scale * outputs

    def lambda_returns(fitted: ValueFunction) -> np.ndarray:
        values = evaluate(fitted)
        own = values[np.arange(len(labels)), labels]
        # A switch must gain more than the values' TD error. Otherwise noise would be counted as a
        # gain at every step.
        offers = np.where(takers, values, -np.inf).max(1) - transitions.td_error(own)
        return trace_returns(transitions, own, offers, TD_LAMBDA)

    def rows_for(targets_at: Callable[[slice], np.ndarray]) -> tuple[np.ndarray, ...]:
        return states[:steps], labels[:steps], targets_at(slice(None))

    model = MultiHeadMLP(init_layers((states.shape[1], *sizes.hidden, styles), rng), styles)
    sampler = resampling_table(counted / np.bincount(labels[:steps])[labels[:steps]])
    problem = model, targets, lambda_returns, rows_for, sampler
    fitted = fit_values(
        "fitting style values", *problem, sizes, ROUNDS, LEARNING_RATE, rng, monitor
    )
    return evaluate(fitted), fitted.model.layers


def trace_returns(
    transitions: Lookahead, values: np.ndarray, offers: np.ndarray, td_lambda: float
) -> np.ndarray:
    """λ-returns that leave the recorded episode wherever an offer beats the state's own value."""
    steps, after = len(transitions.rewards), transitions.next_rows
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
