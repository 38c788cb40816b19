"""Each policy's return per episode, estimated from the logs alone."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from unbraid.clustering.styles import Styles
from unbraid.data.chunks import map_episodes, subsample
from unbraid.data.indexing import positions
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.consistency import greedy_actions
from unbraid.evaluation.findings import Estimate, Estimates
from unbraid.evaluation.intervals import jackknife_interval
from unbraid.evaluation.off_policy.features import BLOCK_ROWS, Features
from unbraid.evaluation.off_policy.fitted_q import Sums, gains, traces_of, within_horizon
from unbraid.models.policy_model import StepBatch
from unbraid.policy.policy import Policy
from unbraid.training.cloning import layers_of
from unbraid.training.likelihoods import step_log_likelihoods
from unbraid.training.monitor import Monitor

MAX_STEPS = 200_000  # Of a style.
MAX_FITTED_STEPS = 2**21  # More than the features' training draws.
GROUPS = 8
MAIN_AXES = 96
STEPS_PER_AXIS = 100
TIME_KNOTS = (0.0, 0.25, 0.5, 0.75)
PROBED_STEPS = 8192
# An action is outside a style if it is this much less likely than the style's likeliest, and
# less likely than 99% of the recorded ones.
OUTSIDE_NATS = np.log(20)
MAX_OUTSIDE = 0.05
# The jackknife misses the features' own error, which grows with the change that is foreseen.
METHOD_ERROR = 0.5


def estimate_returns(
    data: Trajectories,
    styles: Styles,
    policies: Sequence[Policy],
    actor: tuple[Policy, int] | None,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Estimates:
    """A style's policies are judged on its episodes, and the actor on those of the style named."""
    most = min(data.chunk_rows, MAX_FITTED_STEPS)
    sample, sampled = subsample(data, most, styles.labels, rng)
    features = Features.of(sample, styles.labels[sampled], rng, monitor)
    found = []
    for style, (clone, policy) in enumerate(zip(styles.clones, policies, strict=True)):
        subjects = [clone, policy, *(actor[:1] if actor and actor[1] == style else ())]
        episodes = _Episodes(data, np.flatnonzero(styles.labels == style), features, rng)
        found.append(episodes.estimates(subjects, clone))
    clones, improved = (tuple(each[at] for each in found) for at in (0, 1))
    return Estimates(clones, improved, found[actor[1]][2] if actor else None)


class _Episodes:
    """One style's. However an episode ended, it counts as over, as in its recorded return."""

    def __init__(
        self, data: Trajectories, own: np.ndarray, features: Features, rng: np.random.Generator
    ) -> None:
        assert data.returns is not None
        self._data, self._features, self._longest = data, features, float(data.lengths.max())
        self._own = own = rng.permutation(own)
        self._totals = np.column_stack([data.returns[own], data.lengths[own]])
        enough = int(np.searchsorted(data.lengths[own].cumsum(), MAX_STEPS)) + 1
        self._used = min(max(enough, GROUPS), len(own))
        rows, _ = self._rows(own[: self._used])
        self._probe = rng.permutation(rows[data.action_known[rows]])[:PROBED_STEPS]
        hidden = features.of_states(data.states(self._probe)).astype(float)
        self._centre = hidden.mean(0)
        spreads, axes = np.linalg.eigh((hidden - self._centre).T @ (hidden - self._centre))
        scales = np.sqrt((spreads + 1e-3 * spreads.mean()) / len(hidden) + 1e-6)
        count = min(MAIN_AXES, len(rows) // STEPS_PER_AXIS + 1)
        self._axes = (axes / scales)[:, ::-1][:, :count]

    def estimates(self, policies: Sequence[Policy], clone: Policy) -> list[Estimate]:
        count = min(GROUPS, self._used)
        groups = np.arange(len(self._own)) % count
        used = np.arange(len(self._own)) < self._used
        parts = [self._sums(self._own[used & (groups == at)], policies) for at in range(count)]

        def without(group: int) -> np.ndarray:
            kept = Sums.total(parts[:group] + parts[group + 1 :])
            recorded = self._totals[groups != group].mean(0)
            totals = recorded + gains(kept) / (used & (groups != group)).sum()
            return np.array(
                [self._bounded(earned, length, recorded[1]) for earned, length in totals]
            )

        whole = without(count)
        left_out = np.array([without(at) for at in range(count)] if count > 1 else [whole])
        low, high = np.min(self._totals[:, 0]), np.max(self._totals[:, 0])
        # From what one segment earns to what an episode of such segments would.
        estimates, scale = [], 1 / float(self._data.episode_fractions[self._own].mean())
        for at, (earned, length) in enumerate(whole.tolist()):
            outside = self._outside(policies[at], clone)
            rounding = 1e-3 * max(abs(low), abs(high))
            leaves = outside > MAX_OUTSIDE or not low - rounding <= earned <= high + rounding
            interval = jackknife_interval(left_out[:, at, 0])
            if interval is not None:
                interval += METHOD_ERROR * abs(earned - float(self._totals[:, 0].mean()))
                interval *= scale
            estimates.append(
                Estimate(earned * scale, interval, length * scale, outside, bool(leaves))
            )
        return estimates

    def _rows(self, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """And each one's step within its episode."""
        lengths = self._data.lengths[episodes]
        steps = positions(lengths)
        return np.repeat(self._data.starts[episodes], lengths) + steps, steps

    def _state_features(self, states: np.ndarray, steps: np.ndarray) -> np.ndarray:
        main = (self._features.of_states(states) - self._centre) @ self._axes
        time = steps[:, None] / self._longest
        timed = main[:, : -(-main.shape[1] // 3)] * (1 - 2 * time)
        columns = [np.ones_like(time), np.maximum(time - TIME_KNOTS, 0), main, timed]
        return np.hstack(columns, dtype=np.float32)

    def _sums(self, episodes: np.ndarray, policies: Sequence[Policy]) -> Sums:
        data, (rows, steps) = self._data, self._rows(episodes)
        lasts = np.append(steps[1:] == 0, True)
        cut = lasts & np.repeat(~data.terminated[episodes], data.lengths[episodes])
        parts = []
        for start in range(0, len(rows), BLOCK_ROWS):
            block, wider = (slice(start, start + BLOCK_ROWS + more) for more in (0, 1))
            own, states = rows[block], data.states(rows[wider])
            features = self._state_features(states, steps[wider])
            following = np.roll(features, -1, 0)[: len(own)] * ~lasts[block, None]
            states, features = states[: len(own)], features[: len(own)]
            outcomes = np.column_stack([data.step_rewards(own), following - features])
            outcomes, acted = outcomes.astype(np.float32), data.action_known[own]
            done, *chosen = (
                self._features.of_actions(states, data.action_space.as_vectors(actions))
                for actions in (data.encoded_actions(own), *(self._act(p, own) for p in policies))
            )
            shifts = (np.array(chosen) - done) * acted[:, None]
            causes, ends = np.hstack([done, features]) * acted[:, None], cut[block]
            final, causes = causes[ends], causes * ~ends[:, None]
            fits = (
                causes.T @ causes,
                causes.T @ outcomes,
                final.T @ final,
                outcomes[ends, 0] @ final,
            )
            traces = traces_of(features, steps[block] == 0)
            traced = traces.sum(0), traces.T @ outcomes, shifts.sum(1, float), traces.T @ shifts
            part = (len(own), *fits, *traced)
            parts.append(Sums(*(np.asarray(each, float) for each in part)))
        return Sums.total(parts)

    def _act(self, policy: Policy, rows: np.ndarray) -> np.ndarray:
        return greedy_actions(policy, self._data, rows)

    def _bounded(self, earned: float, length: float, recorded: float) -> tuple[float, float]:
        lasting = within_horizon(length, recorded, self._longest)
        earned *= lasting / length if length > lasting else 1
        return float(np.clip(earned, *self._possible)), max(lasting, 1.0)

    @cached_property
    def _possible(self) -> tuple[float, float]:
        """The least and the most that an episode could earn from the rewards in the logs."""
        ranges = map_episodes(self._data, _reward_ranges)
        before = ranges[:, :2] * (self._longest - 1)
        return before.min() + ranges[:, 2:].min(), before.max() + ranges[:, 2:].max()

    def _outside(self, policy: Policy, clone: Policy) -> float:
        space, rows = self._data.action_space, self._probe
        states, recorded, legal = StepBatch.of(self._data, rows)
        usual, actual, own = (
            step_log_likelihoods(space, layers_of(clone), states, actions, legal)
            for actions in (self._act(clone, rows), recorded, self._act(policy, rows))
        )
        return float(np.mean(usual - own > max(OUTSIDE_NATS, np.quantile(usual - actual, 0.99))))


def _reward_ranges(data: Trajectories, _: slice) -> np.ndarray:
    """Each episode's least and most, with its last reward taken for 0, and then as it is."""
    rewards, before = data.step_rewards(), data.step_rewards().copy()
    before[data.lengths.cumsum() - 1] = 0
    ends = (np.minimum, np.maximum)
    return np.column_stack(
        [end.reduceat(r, data.starts) for r in (before, rewards) for end in ends]
    )
