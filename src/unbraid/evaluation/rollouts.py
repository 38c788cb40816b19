"""Playing policies in a Gymnasium environment, several episodes at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from unbraid.data.masks import encode_mask
from unbraid.data.normaliser import Normaliser
from unbraid.errors import InputError
from unbraid.evaluation import diversity
from unbraid.evaluation.environments import action_for, environments, mask_in
from unbraid.evaluation.intervals import interval
from unbraid.evaluation.scores import PARALLEL, Evaluation, Score
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor


@dataclass
class Episode:
    number: int
    earned: float = 0.0
    length: int = 0
    totals: dict[str, float] = field(default_factory=dict)  # Of each number in `info`.
    flags: dict[str, float] = field(default_factory=dict)  # The last value of each.
    states: list[np.ndarray] = field(default_factory=list)  # Kept for the first episodes only.
    actions: list[np.ndarray] = field(default_factory=list)

    def add(self, reward: float, info: Mapping[str, Any]) -> None:
        if not np.isfinite(reward):
            raise InputError(f"it paid a reward of {reward}.")
        self.earned += reward
        self.length += 1
        for name, value in info.items():
            if isinstance(value, bool | np.bool_):
                self.flags[str(name)] = float(value)
            elif isinstance(value, int | float | np.integer | np.floating):
                self.totals[str(name)] = self.totals.get(str(name), 0.0) + float(value)


class _Seat:
    """An environment, and the episode that is under way in it."""

    def __init__(self, policy: Policy, env: gymnasium.Env, number: int, start: int) -> None:
        self._policy, self.env, self.episode = policy, env, Episode(number)
        self.inputs, self.memory = np.zeros(0, np.float32), np.zeros(policy.memory_size, np.float32)
        self._see(*env.reset(seed=start))

    def step(self, state: np.ndarray, encoded: np.ndarray) -> bool:
        """Whether the episode goes on."""
        if self.episode.number < diversity.MAX_EPISODES:
            self.episode.states.append(state)
            self.episode.actions.append(encoded)
        action = action_for(self.env.action_space, self._policy.action_space.decode(encoded))
        observation, reward, terminal, timeout, info = self.env.step(action)
        self.episode.add(float(reward), info)
        if not (terminal or timeout):
            self._see(observation, info)
        return not (terminal or timeout)

    def _see(self, observation: Any, info: Mapping[str, Any]) -> None:
        space, actions = self._policy.observation_space, self._policy.action_space
        now = space.features(observation)
        before = self.inputs[len(now) :] if len(self.inputs) else np.tile(now, space.history - 1)
        self.inputs = np.concatenate([before, now])
        if actions.masked:
            mask = mask_in(observation, info)
            everything = np.ones(sum(actions.output_sizes[2:]), bool)
            self.legal = everything if mask is None else encode_mask(actions, mask, 1)[0]


def play(
    policy: Policy,
    envs: Sequence[gymnasium.Env],
    starts: Sequence[int],
    rng: np.random.Generator | None = None,
    witness: Normaliser | None = None,
) -> Iterator[Episode]:
    """An episode from each start, as they end. The policy acts for all `envs` in one batch.

    The first episodes keep the states that `witness` makes of their steps.
    """
    waiting = enumerate(starts)
    seats = [_Seat(policy, env, *start) for env, start in zip(envs, waiting, strict=False)]
    while seats:
        legal = np.stack([seat.legal for seat in seats]) if policy.action_space.masked else None
        inputs = np.stack([seat.inputs for seat in seats])
        memories = np.stack([seat.memory for seat in seats])
        actions, memories = policy.step(inputs, memories, legal, rng)
        states = witness(inputs) if witness else inputs[:, :0]
        playing, seats = seats, []
        for seat, state, action, memory in zip(playing, states, actions, memories, strict=True):
            seat.memory = memory
            if seat.step(state, action):
                seats.append(seat)
                continue
            yield seat.episode
            if start := next(waiting, None):
                seats.append(_Seat(policy, seat.env, *start))


def evaluate(
    policies: Sequence[Policy],
    env_id: str,
    episodes: int,
    sample: bool,
    seed: int,
    monitor: Monitor,
    actor: Policy | None = None,
    parallel: int = PARALLEL,
) -> Evaluation:
    """Every policy meets the same starts."""
    rng = np.random.default_rng(seed)
    starts = rng.integers(2**31, size=episodes).tolist()
    everyone, first = [*policies, *filter(None, [actor])], policies[0]
    spaces = first.observation_space, first.action_space
    with (
        environments(env_id, *spaces, min(parallel, episodes)) as envs,
        monitor.progress("playing", episodes * len(everyone)) as advance,
    ):
        # One witness for all: styles would be told apart by their own encoders alone.
        draws = rng if sample else None
        records = [
            _Record.of(each, play(each, envs, starts, draws, first.normaliser), advance)
            for each in everyone
        ]
    styles = records[: len(policies)]
    components = _components(styles) if len(styles) > 1 else ()
    rows = [each.rows for each in styles]
    return Evaluation(
        env_id,
        episodes,
        sample,
        seed,
        styles=tuple(record.score(style) for style, record in enumerate(styles)),
        actor=records[-1].score(None) if actor else None,
        skill=diversity.skill([each.totals(components) for each in styles]) if components else None,
        components=components,
        transport=diversity.transport(rows, len(first.normaliser.mean), rng),
        discrimination=diversity.discrimination(rows, rng),
    )


@dataclass(frozen=True)
class _Record:
    episodes: list[Episode]
    rows: list[np.ndarray]

    @classmethod
    def of(
        cls, policy: Policy, played: Iterator[Episode], advance: Callable[[int], None]
    ) -> "_Record":
        episodes, rows = [], []
        for episode in played:
            if episode.actions:
                states, actions = (
                    diversity.thinned(np.array(each)) for each in (episode.states, episode.actions)
                )
                vectors = policy.action_space.as_vectors(actions)
                rows.append(np.hstack([states, vectors]))
                episode.states, episode.actions = [], []
            episodes.append(episode)
            advance(1)
        return cls(sorted(episodes, key=lambda each: each.number), rows)

    def totals(self, names: Sequence[str]) -> np.ndarray:
        return np.array([[each.totals.get(name, 0) for name in names] for each in self.episodes])

    def score(self, style: int | None) -> Score:
        returns = np.array([each.earned for each in self.episodes])
        length = float(np.mean([each.length for each in self.episodes]))
        info: dict[str, float] = {}
        for episode in self.episodes:
            for name, value in (episode.totals | episode.flags).items():
                info[name] = info.get(name, 0.0) + value
        means = {name: value / len(returns) for name, value in info.items() if np.isfinite(value)}
        return Score(style, float(returns.mean()), interval(returns), length, means)


def _components(records: Sequence[_Record]) -> tuple[str, ...]:
    pooled = _Record([episode for each in records for episode in each.episodes], [])
    names = list(dict.fromkeys(name for each in pooled.episodes for name in each.totals))
    returns = np.array([each.earned for each in pooled.episodes])
    totals = dict(zip(names, pooled.totals(names).T, strict=True))
    return diversity.reward_components(returns, totals)
