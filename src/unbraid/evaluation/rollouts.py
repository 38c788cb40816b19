"""Rolls out policies in a Gymnasium environment, several episodes at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from unbraid.data.masks import encode_mask
from unbraid.data.normaliser import Normaliser
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.evaluation import diversity
from unbraid.evaluation.environments import Words, action_mask, environments, to_env_action
from unbraid.evaluation.findings import PARALLEL, Evaluation, Likeness, Score
from unbraid.evaluation.likeness import MAX_STEPS, Play, likeness, recorded_plays
from unbraid.evaluation.statistics import interval
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor


@dataclass
class Episode:
    number: int
    total_reward: float = 0.0
    length: int = 0
    totals: dict[str, float] = field(default_factory=dict)  # The total of each number in `info`.
    flags: dict[str, float] = field(default_factory=dict)  # The last value of each flag in `info`.
    states: list[np.ndarray] = field(default_factory=list)  # Only the first episodes keep these.
    actions: list[np.ndarray] = field(default_factory=list)

    def add(self, reward: float, info: Mapping[str, Any]) -> None:
        if not np.isfinite(reward):
            raise InputError(f"it gave a reward of {reward}.")
        self.total_reward += reward
        self.length += 1
        for name, value in info.items():
            if isinstance(value, bool | np.bool_):
                self.flags[str(name)] = float(value)
            elif isinstance(value, int | float | np.integer | np.floating):
                self.totals[str(name)] = self.totals.get(str(name), 0.0) + float(value)


class _Runner:
    """Runs one episode in one environment."""

    def __init__(self, policy: Policy, env: gymnasium.Env, number: int, seed: int) -> None:
        self._policy, self.env, self.episode = policy, env, Episode(number)
        self.inputs, self.memory = np.zeros(0, np.float32), np.zeros(policy.memory_size, np.float32)
        self._observe(*env.reset(seed=seed))

    def step(self, state: np.ndarray, encoded: np.ndarray) -> bool:
        """Returns whether the episode continues."""
        if self.episode.number < diversity.MAX_EPISODES:
            self.episode.states.append(state)
            self.episode.actions.append(encoded)
        action = to_env_action(self.env.action_space, self._policy.action_space.decode(encoded))
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.episode.add(float(reward), info)
        if continues := not (terminated or truncated):
            self._observe(observation, info)
        return continues

    def _observe(self, observation: Any, info: Mapping[str, Any]) -> None:
        space, actions = self._policy.observation_space, self._policy.action_space
        now = space.features(observation)
        before = self.inputs[len(now) :] if len(self.inputs) else np.tile(now, space.history - 1)
        self.inputs = np.concatenate([before, now])
        if actions.masked:
            mask = action_mask(observation, info)
            if mask is not None and isinstance(words := self.env.action_space, Words):
                mask = np.array(words.words)[np.asarray(mask, bool)]
            everything = np.ones(sum(actions.output_sizes[2:]), bool)
            self.legal = everything if mask is None else encode_mask(actions, mask, 1)[0]


def roll_out(
    policy: Policy,
    envs: Sequence[gymnasium.Env],
    seeds: Sequence[int],
    rng: np.random.Generator | None = None,
    normaliser: Normaliser | None = None,
) -> Iterator[Episode]:
    """Yields an episode for each seed, as they end. The policy acts for all `envs` in one batch.

    The first episodes keep their states, as `normaliser` computes them.
    """
    waiting = enumerate(seeds)
    runners = [_Runner(policy, env, *start) for env, start in zip(envs, waiting, strict=False)]
    while runners:
        legal = np.stack([x.legal for x in runners]) if policy.action_space.masked else None
        inputs = np.stack([runner.inputs for runner in runners])
        memories = np.stack([runner.memory for runner in runners])
        actions, memories = policy.step(inputs, memories, legal, rng)
        states = normaliser(inputs) if normaliser else inputs[:, :0]
        active, runners = runners, []
        for runner, state, action, memory in zip(active, states, actions, memories, strict=True):
            runner.memory = memory
            if runner.step(state, action):
                runners.append(runner)
                continue
            yield runner.episode
            if start := next(waiting, None):
                runners.append(_Runner(policy, runner.env, *start))


def evaluate(
    policies: Sequence[Policy],
    env_id: str,
    episodes: int,
    sample: bool,
    seed: int,
    monitor: Monitor,
    actor: Policy | None = None,
    parallel: int = PARALLEL,
    logs: tuple[Trajectories, np.ndarray] | None = None,
) -> Evaluation:
    """Rolls out every policy from the same initial states. `logs` includes the episodes' styles."""
    rng = np.random.default_rng(seed)
    seeds = rng.integers(2**31, size=episodes).tolist()
    all_policies, first = [*policies, *filter(None, [actor])], policies[0]
    # All share one normaliser, because a style's own image encoder would identify it.
    normaliser = logs[0].normaliser if logs else first.normaliser
    spaces = first.observation_space, first.action_space
    rollouts: list[list[Episode]] = [[] for _ in all_policies]
    steps: list[list[np.ndarray]] = [[] for _ in all_policies]
    likenesses: list[Likeness | None] = [None] * len(all_policies)
    with (
        environments(env_id, *spaces, min(parallel, episodes)) as envs,
        monitor.progress("rolling out", episodes * len(all_policies)) as advance,
    ):
        for style, policy in enumerate(all_policies):
            own_rng = np.random.default_rng(seed)
            players = recorded_plays(*logs, style, own_rng) if logs else []
            plays: list[Play] = []
            for episode in roll_out(policy, envs, seeds, rng if sample else None, normaliser):
                if episode.actions:
                    play = Play(np.array(episode.states), np.array(episode.actions))
                    episode.states, episode.actions = [], []
                    steps[style].append(_sample_steps(play, policy))
                    # Short episodes end first, so the order of ending must not select them.
                    has_room = sum(len(kept.states) for kept in plays) < 4 * MAX_STEPS
                    if has_room and episode.number < max(len(players), PARALLEL):
                        plays.append(_as_recorded(play, policy))
                rollouts[style].append(episode)
                advance(1)
            rollouts[style].sort(key=lambda episode: episode.number)
            likenesses[style] = likeness(policy.action_space, players, plays, own_rng)
    styles, steps = rollouts[: len(policies)], steps[: len(policies)]
    components = _reward_components(styles) if len(styles) > 1 else ()
    return Evaluation(
        env_id,
        episodes,
        sample,
        seed,
        styles=tuple(_score(x, style, likenesses[style]) for style, x in enumerate(styles)),
        actor=_score(rollouts[-1], None, None) if actor else None,
        skill=diversity.skill([_totals(x, components) for x in styles]) if components else None,
        components=components,
        transport=diversity.transport(steps, len(first.normaliser.mean), rng),
        discrimination=diversity.discrimination(steps, rng),
    )


def _sample_steps(play: Play, policy: Policy) -> np.ndarray:
    states, actions = map(diversity.resample, play)
    return np.hstack([states, policy.action_space.as_vectors(actions)])


def _as_recorded(play: Play, policy: Policy) -> Play:
    """Cuts a rollout as `recorded_plays` would, and limits its actions as `decode` did."""
    space, (states, actions) = policy.action_space, (x[: MAX_STEPS // 10].copy() for x in play)
    if columns := list(space.continuous):
        actions[:, columns] = actions[:, columns].clip(*space.bounds)
    return Play(states, space.from_recorded(space.to_recorded(actions)))


def _totals(episodes: list[Episode], names: Sequence[str]) -> np.ndarray:
    return np.array([[episode.totals.get(name, 0) for name in names] for episode in episodes])


def _score(episodes: list[Episode], style: int | None, alike: Likeness | None) -> Score:
    returns = np.array([episode.total_reward for episode in episodes])
    length = float(np.mean([episode.length for episode in episodes]))
    info: dict[str, float] = {}
    for episode in episodes:
        for name, value in (episode.totals | episode.flags).items():
            info[name] = info.get(name, 0.0) + value
    means = {name: value / len(returns) for name, value in info.items() if np.isfinite(value)}
    return Score(style, float(returns.mean()), interval(returns), length, means, alike)


def _reward_components(styles: list[list[Episode]]) -> tuple[str, ...]:
    episodes = [episode for style in styles for episode in style]
    names = list(dict.fromkeys(name for episode in episodes for name in episode.totals))
    totals = dict(zip(names, _totals(episodes, names).T, strict=True))
    return diversity.reward_components(np.array([x.total_reward for x in episodes]), totals)
