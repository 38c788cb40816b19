"""Playing policies in a Gymnasium environment."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.stats import t as student

import unbraid.envs  # noqa: F401
from unbraid.data.spaces import ActionSpace, ObservationSpace
from unbraid.errors import InputError
from unbraid.evaluation.scores import Evaluation, Score
from unbraid.policy.policy import Player, Policy
from unbraid.training.monitor import Monitor

# For environments that set no limit of their own, where a greedy policy can circle for ever.
MOST_STEPS = 10_000


@contextmanager
def environment(
    env_id: str, observations: ObservationSpace, actions: ActionSpace
) -> Iterator[gymnasium.Env]:
    """The environment, once its spaces are known to fit the data's."""
    if ":" in env_id and "" not in sys.path:
        # The user's own module is often in the working folder. Last, so that it hides no library.
        sys.path.append("")
    try:
        env = gymnasium.make(env_id)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(f"The environment {env_id!r} cannot be made: {error}") from None
    if env.spec is None or env.spec.max_episode_steps is None:
        env = gymnasium.wrappers.TimeLimit(env, MOST_STEPS)
    with env:
        shape = env.observation_space.shape
        if shape is None or (shape or (1,)) != observations.shape:
            raise InputError(
                f"{env_id} does not fit the data: it observes {env.observation_space}, but the "
                f"data's observations have {observations.describe()}."
            )
        if not _accepts(env.action_space, actions):
            raise InputError(
                f"{env_id} does not fit the data: it takes actions from {env.action_space}, but "
                f"the data's are {actions.describe()}."
            )
        yield env


def remembered_env(evaluations: Sequence[Evaluation]) -> str:
    """The environment that a run was played in, unless making it would import what it names."""
    if not evaluations:
        raise InputError("This run was fitted without an environment. Name one with --env.")
    if ":" in (env_id := evaluations[0].env):
        raise InputError(
            f"This run names the environment {env_id!r}, and a run folder never decides what is "
            "imported. If you trust that module, pass the name as --env."
        )
    return env_id


def _accepts(space: gymnasium.Space, actions: ActionSpace) -> bool:
    if space.shape is None or np.prod(space.shape) != len(actions.columns):
        return False
    if isinstance(space, spaces.Box):
        return True
    if actions.ranges:
        return False
    ends = np.array([(each.values[0], each.values[-1]) for each in actions.choices.values()]).T
    return all(space.contains(np.reshape(end, space.shape)) for end in ends)


def evaluate(
    policies: Sequence[Policy],
    env_id: str,
    episodes: int,
    sample: bool,
    seed: int,
    monitor: Monitor,
) -> Evaluation:
    """Every policy meets the same starts."""
    rng = np.random.default_rng(seed)
    starts = rng.integers(2**31, size=episodes).tolist()
    with (
        environment(env_id, policies[0].observation_space, policies[0].action_space) as env,
        monitor.progress("playing", episodes * len(policies)) as advance,
    ):
        players = (policy.player(sample=sample, seed=rng) for policy in policies)
        scores = [_score(style, each, env, starts, advance) for style, each in enumerate(players)]
    return Evaluation(env_id, episodes, sample, seed, tuple(scores))


def _score(
    style: int,
    player: Player,
    env: gymnasium.Env,
    starts: list[int],
    advance: Callable[[int], None],
) -> Score:
    episodes = len(starts)
    returns, lengths = np.zeros(episodes), np.zeros(episodes)
    totals: dict[str, float] = defaultdict(float)
    for episode, start in enumerate(starts):
        observation, _ = env.reset(seed=start)
        player.reset()
        seen: dict[str, float] = {}
        ended = False
        while not ended:
            action = _for(env.action_space, player.act(np.atleast_1d(observation)))
            observation, reward, terminal, timeout, info = env.step(action)
            returns[episode] += float(reward)
            lengths[episode] += 1
            _tally(seen, info)
            ended = terminal or timeout
        for name, value in seen.items():
            totals[name] += value
        advance(1)
    finite = {name: value / episodes for name, value in totals.items() if np.isfinite(value)}
    return Score(style, float(returns.mean()), interval(returns), float(lengths.mean()), finite)


def interval(values: np.ndarray) -> float | None:
    if len(values) < 2:
        return None
    return float(student.ppf(0.975, len(values) - 1) * values.std(ddof=1) / len(values) ** 0.5)


def _for(space: gymnasium.Space, action: Any) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(action)
    action = np.reshape(action, space.shape or ()).astype(space.dtype)
    return action.clip(space.low, space.high) if isinstance(space, spaces.Box) else action


def _tally(seen: dict[str, float], info: Mapping[str, Any]) -> None:
    for name, value in info.items():
        if isinstance(value, bool | np.bool_):
            seen[str(name)] = float(value)
        elif isinstance(value, int | float | np.integer | np.floating):
            seen[str(name)] = seen.get(str(name), 0.0) + float(value)
