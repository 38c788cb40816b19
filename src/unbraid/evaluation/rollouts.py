"""Playing policies in a Gymnasium environment."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from scipy.stats import t as student

from unbraid.errors import InputError
from unbraid.evaluation.environments import action_for, environment, mask_in
from unbraid.evaluation.scores import Evaluation, Score
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor


def evaluate(
    policies: Sequence[Policy],
    env_id: str,
    episodes: int,
    sample: bool,
    seed: int,
    monitor: Monitor,
    actor: Policy | None = None,
) -> Evaluation:
    """Every policy meets the same starts."""
    rng = np.random.default_rng(seed)
    starts = rng.integers(2**31, size=episodes).tolist()
    named: dict[int | None, Policy] = dict(enumerate(policies))
    if actor:
        named[None] = actor
    with (
        environment(env_id, policies[0].observation_space, policies[0].action_space) as env,
        monitor.progress("playing", episodes * len(named)) as advance,
    ):
        scores = [
            _score(style, policy, rng if sample else None, env, starts, advance)
            for style, policy in named.items()
        ]
    return Evaluation(
        env_id,
        episodes,
        sample,
        seed,
        tuple(scores[: len(policies)]),
        scores[-1] if actor else None,
    )


def _score(
    style: int | None,
    policy: Policy,
    rng: np.random.Generator | None,
    env: gymnasium.Env,
    starts: list[int],
    advance: Callable[[int], None],
) -> Score:
    episodes, player = len(starts), policy.player(sample=rng is not None, seed=rng)
    returns, lengths = np.zeros(episodes), np.zeros(episodes)
    totals: dict[str, float] = defaultdict(float)
    for episode, start in enumerate(starts):
        observation, info = env.reset(seed=start)
        player.reset()
        seen: dict[str, float] = {}
        ended = False
        while not ended:
            mask = mask_in(observation, info) if policy.action_space.masked else None
            action = action_for(env.action_space, player.act(observation, mask=mask))
            observation, reward, terminal, timeout, info = env.step(action)
            if not np.isfinite(float(reward)):
                raise InputError(f"it paid a reward of {reward}.")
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


def _tally(seen: dict[str, float], info: Mapping[str, Any]) -> None:
    for name, value in info.items():
        if isinstance(value, bool | np.bool_):
            seen[str(name)] = float(value)
        elif isinstance(value, int | float | np.integer | np.floating):
            seen[str(name)] = seen.get(str(name), 0.0) + float(value)
