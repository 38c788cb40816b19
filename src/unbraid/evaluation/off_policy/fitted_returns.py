"""Estimates a policy's return on the episodes of one style, by fitted Q evaluation."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unbraid.data.chunks import map_episodes
from unbraid.data.image_encoder import states_for
from unbraid.data.indexing import ragged_arange
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.consistency import greedy_actions
from unbraid.evaluation.off_policy.features import BLOCK_ROWS, Features
from unbraid.evaluation.off_policy.fitted_q import Sums, cap_length, eligibility_traces, gains
from unbraid.models.policy_model import StepBatch
from unbraid.policy.policy import Policy
from unbraid.training.cloning import layers_of, step_log_likelihoods

MAX_STYLE_STEPS = 100_000
MIN_EPISODES = 8
MAIN_AXES = 96
STEPS_PER_AXIS = 100
TIME_KNOTS = (0.0, 0.25, 0.5, 0.75)
PROBE_STEPS = 8192
# An action is outside a style if it is this much less likely than the clone's greedy action, and
# less likely than 99% of the recorded actions.
OUTSIDE_NATS = np.log(20)
MAX_OUTSIDE = 0.05


class FittedReturn(NamedTuple):
    mean_return: float
    mean_length: float
    outside: float
    leaves_data: bool

    def scaled(self, factor: float) -> "FittedReturn":
        """Returns the estimate for episodes that are `factor` times as long."""
        return FittedReturn(factor * self.mean_return, factor * self.mean_length, *self[2:])


class FittedQ:
    """Uses one style's episodes. A truncated episode counts as over, as in its recorded return."""

    def __init__(
        self, data: Trajectories, episodes: np.ndarray, features: Features, rng: np.random.Generator
    ) -> None:
        assert data.returns is not None
        self._data, self._features, self._longest = data, features, float(data.lengths.max())
        self._rng = rng
        self._episodes = episodes = rng.permutation(episodes)
        self._totals = np.column_stack([data.returns[episodes], data.lengths[episodes]])
        enough = int(np.searchsorted(data.lengths[episodes].cumsum(), MAX_STYLE_STEPS)) + 1
        self._used = min(max(enough, MIN_EPISODES), len(episodes))
        rows, _ = self._rows(episodes[: self._used])
        self._probe = rng.permutation(rows[data.action_known[rows]])[:PROBE_STEPS]
        hidden = features.of_states(data.states(self._probe)).astype(float)
        self._centre = hidden.mean(0)
        squares, axes = np.linalg.eigh((hidden - self._centre).T @ (hidden - self._centre))
        scales = np.sqrt((squares + 1e-3 * squares.mean()) / len(hidden) + 1e-6)
        count = min(MAIN_AXES, len(rows) // STEPS_PER_AXIS + 1)
        self._axes = (axes / scales)[:, ::-1][:, :count]

    def estimate(self, policies: Sequence[Policy], clone: Policy) -> list[FittedReturn]:
        """Evaluates the sampled `clone`, and then each of `policies` as it plays by default."""
        players = [(clone, True), *((policy, policy.samples) for policy in policies)]
        sums = self._sums(self._episodes[: self._used], players)
        recorded, returns = self._totals.mean(0), self._totals[:, 0]
        low, high, tolerance = returns.min(), returns.max(), 1e-3 * np.abs(returns).max()
        # A segment's return is scaled up to that of a whole episode.
        estimates, scale = [], 1 / float(self._data.episode_fractions[self._episodes].mean())
        for (policy, _), gain in zip(players, gains(sums) / self._used, strict=True):
            value, length = (recorded + gain).tolist()
            value, length = self._clip(value, length, float(recorded[1]))
            outside = self._outside(policy, clone)
            leaves = outside > MAX_OUTSIDE or not low - tolerance <= value <= high + tolerance
            estimates.append(FittedReturn(value, length, outside, leaves).scaled(scale))
        return estimates

    def _rows(self, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the episodes' rows, and each row's step within its episode."""
        lengths = self._data.lengths[episodes]
        steps = ragged_arange(lengths)
        return np.repeat(self._data.starts[episodes], lengths) + steps, steps

    def _state_features(self, states: np.ndarray, steps: np.ndarray) -> np.ndarray:
        main = (self._features.of_states(states) - self._centre) @ self._axes
        time = steps[:, None] / self._longest
        timed = main[:, : -(-main.shape[1] // 3)] * (1 - 2 * time)
        columns = [np.ones_like(time), np.maximum(time - TIME_KNOTS, 0), main, timed]
        return np.hstack(columns, dtype=np.float32)

    def _sums(self, episodes: np.ndarray, players: Sequence[tuple[Policy, bool]]) -> Sums:
        data, (all_rows, steps) = self._data, self._rows(episodes)
        lasts = np.append(steps[1:] == 0, True)
        truncated = lasts & np.repeat(~data.terminated[episodes], data.lengths[episodes])
        parts = []
        for start in range(0, len(all_rows), BLOCK_ROWS):
            block, wider = (slice(start, start + BLOCK_ROWS + extra) for extra in (0, 1))
            rows, states = all_rows[block], data.states(all_rows[wider])
            features = self._state_features(states, steps[wider])
            following = np.roll(features, -1, 0)[: len(rows)] * ~lasts[block, None]
            states, features = states[: len(rows)], features[: len(rows)]
            outcomes = np.column_stack([data.step_rewards(rows), following - features])
            outcomes, known = outcomes.astype(np.float32), data.action_known[rows]
            actions = data.encoded_actions(rows), *(self._played(*each, rows) for each in players)
            vectors = map(data.action_space.as_vectors, actions)
            recorded, *chosen = (self._features.of_actions(states, x) for x in vectors)
            shifts = (np.array(chosen) - recorded) * known[:, None]
            inputs, ends = np.hstack([recorded, features]) * known[:, None], truncated[block]
            last, inputs = inputs[ends], inputs * ~ends[:, None]
            fits = inputs.T @ inputs, inputs.T @ outcomes, last.T @ last, outcomes[ends, 0] @ last
            traces = eligibility_traces(features, steps[block] == 0)
            traced = traces.sum(0), traces.T @ outcomes, shifts.sum(1, float), traces.T @ shifts
            parts.append(Sums(*(np.asarray(x, float) for x in (len(rows), *fits, *traced))))
        return Sums.total(parts)

    def _played(self, policy: Policy, sample: bool, rows: np.ndarray) -> np.ndarray:
        """Q is a function of the state, so it sees a policy without its memory."""
        data, space = self._data, self._data.action_space
        if not sample:
            return greedy_actions(policy, data, rows)
        states = states_for(policy.normaliser, data, rows)
        actions = policy.network.act(space, states, data.legal_actions(rows), self._rng)
        if continuous := list(space.continuous):
            actions[:, continuous] = actions[:, continuous].clip(*space.bounds)
        return actions

    def _clip(self, value: float, length: float, recorded_length: float) -> tuple[float, float]:
        capped = cap_length(length, recorded_length, self._longest)
        value *= capped / length if length > capped else 1
        return float(np.clip(value, *self._return_range)), max(capped, 1.0)

    @cached_property
    def _return_range(self) -> tuple[float, float]:
        """The lowest and highest return that the log's rewards allow."""
        ranges = map_episodes(self._data, _reward_ranges)
        before = ranges[:, :2] * (self._longest - 1)
        return before.min() + ranges[:, 2:].min(), before.max() + ranges[:, 2:].max()

    def _outside(self, policy: Policy, clone: Policy) -> float:
        data, rows = self._data, self._probe
        states, recorded, legal = StepBatch.of(data, rows)
        actions = greedy_actions(clone, data, rows), recorded, greedy_actions(policy, data, rows)
        best, actual, chosen = (
            step_log_likelihoods(data.action_space, layers_of(clone), states, x, legal)
            for x in actions
        )
        return float(np.mean(best - chosen > max(OUTSIDE_NATS, np.quantile(best - actual, 0.99))))


def _reward_ranges(data: Trajectories, _: slice) -> np.ndarray:
    """Returns each episode's minimum and maximum reward, first with the last reward set to 0."""
    rewards, before = data.step_rewards(), data.step_rewards().copy()
    before[data.lengths.cumsum() - 1] = 0
    pairs = ((values, end) for values in (before, rewards) for end in (np.minimum, np.maximum))
    return np.column_stack([end.reduceat(values, data.starts) for values, end in pairs])
