"""Falls: endings that cut short an episode which was earning rewards."""

import numpy as np

from unbraid.data.indexing import ragged_arange
from unbraid.data.trajectories import Trajectories
from unbraid.learners.style_selector import ValueData

LOST_STEPS = 900


def fall_cost(data: Trajectories) -> float:
    """Returns the reward of `LOST_STEPS` typical steps, or 0 if no episode ends in a fall.

    Discounted values see only the first of the steps that a fall loses. Without this cost, an
    actor trades its safety for a little speed.
    """
    typical = float(np.median(data.step_rewards()))
    return LOST_STEPS * typical if typical > 0 and _endings_are_losses(data) else 0.0


def _endings_are_losses(data: Trajectories) -> bool:
    """A terminal state is no loss if it is a goal, or a time limit that was recorded as one."""
    ended, returns, rewards = data.terminated, np.asarray(data.returns), data.step_rewards()
    if not ended.any() or np.median(data.lengths[ended]) == data.lengths.max():
        return False
    lasts = data.lengths.cumsum() - 1
    pays = np.median(rewards[lasts[ended]]) > np.quantile(np.delete(rewards, lasts), 0.99)
    return not pays and bool(ended.all() or returns[ended].mean() < returns[~ended].mean())


def charge_falls(
    log: ValueData, data: Trajectories, discount: float, reward_weight: float = 1.0
) -> ValueData:
    """Scales the rewards, and subtracts `fall_cost` from the last of each episode that falls."""
    steps_after = data.per_step(data.lengths) - 1 - ragged_arange(data.lengths)
    charges = fall_cost(data) * data.per_step(data.terminated) * discount**steps_after
    ahead = log.lookahead
    rewards = reward_weight * ahead.rewards - charges * (ahead.next_rows >= data.steps)
    return log._replace(
        lookahead=ahead._replace(rewards=rewards.astype(np.float32)),
        returns=reward_weight * log.returns - charges,
    )
