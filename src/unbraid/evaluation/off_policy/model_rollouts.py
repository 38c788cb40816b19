"""Plays policies in the learned dynamics, and compares the rollouts with the recorded episodes."""

from typing import NamedTuple

import numpy as np

from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.likeness import FREEZE_FACTOR, IDLE_FRACTION, recorded_plays
from unbraid.evaluation.off_policy.dynamics import MEMBERS, Dynamics, model_states
from unbraid.policy.policy import Policy
from unbraid.training.budget import default_steps

MEMBER_STEPS = 24_000  # About this many steps of each policy are played in each member.
ROLLOUTS_RANGE = (16, 256)
REFERENCE_STATES = 2000
PROBES = 40  # A rollout's state is compared with the recorded ones at up to this many steps.
STRAY_FACTOR = 1.5
MIN_STALL = 5
MIN_LOST_FRACTION = 0.1  # A policy that hesitates, and then moves on, has not stalled.


class Rollouts(NamedTuple):
    returns: np.ndarray  # [member, rollout]
    stalled: float  # In every member, this fraction stops for far longer than the players do.
    mean_length: float
    unfinished: float  # The fraction of the rollouts that had not terminated at their limit.
    strayed: float  # The fraction of the steps that are far from every recorded state.

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())


class Simulator:
    """Starts rollouts where the episodes of one style started."""

    def __init__(
        self,
        data: Trajectories,
        labels: np.ndarray,
        style: int,
        dynamics: Dynamics,
        rng: np.random.Generator,
    ) -> None:
        self._data, self._dynamics, self._rng = data, dynamics, rng
        self._horizon = int(data.lengths.max())
        episodes = np.flatnonzero(labels == style)
        count = default_steps(int(MEMBER_STEPS / data.lengths[episodes].mean()), *ROLLOUTS_RANGE)
        self._episodes = np.resize(rng.permutation(episodes), MEMBERS * max(count, 2))

        plays = recorded_plays(data, labels, style, rng)
        moves = np.concatenate([np.zeros(0), *(play.moves for play in plays)])
        self._still = IDLE_FRACTION * moves.mean() if len(moves) else 0.0
        stop = max((longest_run(play.moves <= self._still) for play in plays), default=0)
        self._stall = max(min(FREEZE_FACTOR * stop, (stop + self._horizon) / 2), MIN_STALL)

        # Half of the reference is the style's own, so that a small style is covered too.
        own = np.vstack([data.states(data.starts[episodes[:1]]), *(play.states for play in plays)])
        rows = np.sort(rng.integers(data.steps, size=REFERENCE_STATES // 2))
        self._reference = np.vstack([data.states(rows), rng.choice(own, len(rows))])
        usual = np.quantile(self._distances(rng.choice(own, len(rows))), 0.99)
        self._far = STRAY_FACTOR * max(usual, 0.1)

    def play(self, policy: Policy, noise: float) -> Rollouts:
        """Plays as `Policy.player` does, for as long as the longest recorded episode."""
        limits = np.full(len(self._episodes), self._horizon)
        return self._roll_out(policy, policy.samples, limits, noise)

    def imitate(self, clone: Policy, noise: float) -> Rollouts:
        """Samples the clone's actions, and truncates each rollout where its episode was."""
        data, episodes = self._data, self._episodes
        limits = np.where(data.terminated[episodes], self._horizon, data.lengths[episodes])
        return self._roll_out(clone, True, limits, noise)

    def _roll_out(self, policy: Policy, sample: bool, limits: np.ndarray, noise: float) -> Rollouts:
        data, count, size = self._data, len(limits), self._data.state_size
        states = model_states(data, data.starts[self._episodes])
        active, memory = np.arange(count), np.zeros((count, policy.memory_size), np.float32)
        returns, lengths, stops, lost = np.zeros((4, count))
        terminated = np.zeros(count, bool)
        space, continuous, far = data.action_space, list(data.action_space.continuous), []
        bounds, rng = space.bounds if continuous else (0, 0), self._rng if sample else None
        for step in range(self._horizon):
            if step % -(-self._horizon // PROBES) == 0:
                far.append(self._distances(states[:, :size]) > self._far)
            legal = states[:, size:] > 0
            legal |= ~legal.any(1, keepdims=True)
            actions, memory = policy.network.step(space, states[:, :size], memory, legal, rng)
            actions[:, continuous] = actions[:, continuous].clip(*bounds)
            members = active * MEMBERS // count
            following, rewards, ends = self._dynamics.step(
                members, states, actions, noise, self._rng
            )
            moves = np.linalg.norm((following - states)[:, :size], axis=1)
            stops[active] = (stops[active] + 1) * (moves <= self._still)
            lost[active] += stops[active] > self._stall
            returns[active] += rewards
            lengths[active], terminated[active] = step + 1, ends
            going = ~ends & (step + 1 < limits[active])
            if not going.any():
                break
            active, states, memory = active[going], following[going], memory[going]
        # A robot that stands still and then falls has not stalled.
        stalled = (lost > MIN_LOST_FRACTION * lengths) & ~terminated
        stalls = float(stalled.reshape(MEMBERS, -1).mean(1).min())
        means = (float(x.mean()) for x in (lengths, ~terminated, np.concatenate(far)))
        return Rollouts(returns.reshape(MEMBERS, -1), stalls, *means)

    def _distances(self, states: np.ndarray) -> np.ndarray:
        """Returns the distance from each state to the nearest reference state."""
        squares = (self._reference**2).sum(1) - 2 * states @ self._reference.T
        return np.sqrt(np.maximum(squares.min(1) + (states**2).sum(1), 0))


def longest_run(flags: np.ndarray) -> int:
    return int(np.diff(np.flatnonzero(np.r_[True, ~flags, True])).max()) - 1
