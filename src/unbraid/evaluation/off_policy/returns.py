"""Estimates each policy's return per episode from the logs alone."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from unbraid.clustering.styles import Styles
from unbraid.data.chunks import map_episodes, subsample
from unbraid.data.indexing import ragged_arange
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.consistency import greedy_actions
from unbraid.evaluation.findings import Estimate, Estimates
from unbraid.evaluation.off_policy.features import BLOCK_ROWS, Features
from unbraid.evaluation.off_policy.fitted_q import Sums, cap_length, eligibility_traces, gains
from unbraid.evaluation.statistics import jackknife_interval
from unbraid.models.policy_model import StepBatch
from unbraid.policy.policy import Policy
from unbraid.training.cloning import layers_of, step_log_likelihoods
from unbraid.training.monitor import Monitor

MAX_STYLE_STEPS = 200_000
MAX_FITTED_STEPS = 2**21  # Training the features never uses more steps than this.
GROUPS = 8
MAIN_AXES = 96
STEPS_PER_AXIS = 100
TIME_KNOTS = (0.0, 0.25, 0.5, 0.75)
PROBE_STEPS = 8192
# An action is outside a style if it is this much less likely than the clone's greedy action, and
# less likely than 99% of the recorded actions.
OUTSIDE_NATS = np.log(20)
MAX_OUTSIDE = 0.05
METHOD_ERROR = 0.5  # The jackknife misses the features' error, which grows with the estimated gain.


def estimate_returns(
    data: Trajectories,
    styles: Styles,
    policies: Sequence[Policy],
    actor: tuple[Policy, int] | None,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Estimates:
    """Evaluates each policy on its style's episodes. `actor` is a policy and the style to use."""
    sample, sampled = subsample(data, min(data.chunk_rows, MAX_FITTED_STEPS), styles.labels, rng)
    features, results = Features.fit(sample, styles.labels[sampled], rng, monitor), []
    for style, (clone, policy) in enumerate(zip(styles.clones, policies, strict=True)):
        evaluated = [clone, policy, *(actor[:1] if actor and actor[1] == style else ())]
        estimator = _Estimator(data, np.flatnonzero(styles.labels == style), features, rng)
        results.append(estimator.estimate(evaluated, clone))
    clones, improved = (tuple(result[i] for result in results) for i in (0, 1))
    return Estimates(clones, improved, results[actor[1]][2] if actor else None)


class _Estimator:
    """Uses one style's episodes. A truncated episode counts as over, as in its recorded return."""

    def __init__(
        self, data: Trajectories, episodes: np.ndarray, features: Features, rng: np.random.Generator
    ) -> None:
        assert data.returns is not None
        self._data, self._features, self._longest = data, features, float(data.lengths.max())
        self._episodes = episodes = rng.permutation(episodes)
        self._totals = np.column_stack([data.returns[episodes], data.lengths[episodes]])
        enough = int(np.searchsorted(data.lengths[episodes].cumsum(), MAX_STYLE_STEPS)) + 1
        self._used = min(max(enough, GROUPS), len(episodes))
        rows, _ = self._rows(episodes[: self._used])
        self._probe = rng.permutation(rows[data.action_known[rows]])[:PROBE_STEPS]
        hidden = features.of_states(data.states(self._probe)).astype(float)
        self._centre = hidden.mean(0)
        squares, axes = np.linalg.eigh((hidden - self._centre).T @ (hidden - self._centre))
        scales = np.sqrt((squares + 1e-3 * squares.mean()) / len(hidden) + 1e-6)
        count = min(MAIN_AXES, len(rows) // STEPS_PER_AXIS + 1)
        self._axes = (axes / scales)[:, ::-1][:, :count]

    def estimate(self, policies: Sequence[Policy], clone: Policy) -> list[Estimate]:
        count, indices = min(GROUPS, self._used), np.arange(len(self._episodes))
        groups, used = indices % count, indices < self._used
        sums = [self._sums(self._episodes[used & (groups == i)], policies) for i in range(count)]

        def without(group: int) -> np.ndarray:
            kept = Sums.total(sums[:group] + sums[group + 1 :])
            recorded = self._totals[groups != group].mean(0)
            totals = recorded + gains(kept) / (used & (groups != group)).sum()
            return np.array([self._clip(value, length, recorded[1]) for value, length in totals])

        whole, returns = without(count), self._totals[:, 0]
        left_out = np.array([without(group) for group in range(count)] if count > 1 else [whole])
        low, high, tolerance = returns.min(), returns.max(), 1e-3 * np.abs(returns).max()
        # A segment's return is scaled up to that of a whole episode.
        estimates, scale = [], 1 / float(self._data.episode_fractions[self._episodes].mean())
        for i, (value, length) in enumerate(whole.tolist()):
            outside = self._outside(policies[i], clone)
            leaves = outside > MAX_OUTSIDE or not low - tolerance <= value <= high + tolerance
            interval = jackknife_interval(left_out[:, i, 0])
            if interval is not None:
                interval = (interval + METHOD_ERROR * abs(value - float(returns.mean()))) * scale
            estimates.append(Estimate(value * scale, interval, length * scale, outside, leaves))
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

    def _sums(self, episodes: np.ndarray, policies: Sequence[Policy]) -> Sums:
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
            actions = data.encoded_actions(rows), *(greedy_actions(p, data, rows) for p in policies)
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
