"""Making a Gymnasium environment, and fitting a policy's spaces to it."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from math import prod
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import unbraid.envs  # noqa: F401
from unbraid.data.actions import ActionSpace, Choice
from unbraid.data.observations import ObservationSpace
from unbraid.errors import InputError, naming

# For environments that set no limit of their own, where a greedy policy can circle for ever.
MOST_STEPS = 10_000


def make(env_id: str, **options: Any) -> gymnasium.Env:
    if ":" in env_id and "" not in sys.path:
        # The user's own module is often in the working folder. Last, so that it hides no library.
        sys.path.append("")
    try:
        env = gymnasium.make(env_id, **options)
    except Exception as error:
        raise InputError(f"The environment {env_id!r} cannot be made: {error}") from None
    if env.spec is None or env.spec.max_episode_steps is None:
        env = gymnasium.wrappers.TimeLimit(env, MOST_STEPS)
    return env


@contextmanager
def environments(
    env_id: str, observations: ObservationSpace, actions: ActionSpace, most: int = 1
) -> Iterator[list[gymnasium.Env]]:
    """Copies of an environment that fits the data. Its faults become `InputError`s."""
    envs = [make(env_id)]
    try:
        with ExitStack() as opened, naming(f"The environment {env_id}"):
            _require_fit(opened.enter_context(envs[0]), observations, actions)
            # One that holds a port or a device may exist only once.
            with suppress(InputError):
                while len(envs) < most:
                    envs.append(opened.enter_context(make(env_id)))
            yield envs
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The environment {env_id} failed: {error!r}.") from error


def try_out(env_id: str, observations: ObservationSpace, actions: ActionSpace) -> None:
    """One step, so that a broken environment is found before training and not after it."""
    with environments(env_id, observations, actions) as (env,):
        observation, info = env.reset(seed=0)
        flags = (
            mask_in(observation, info) if isinstance(env.action_space, spaces.Discrete) else None
        )
        env.action_space.seed(0)
        _, _, _, _, _ = env.step(env.action_space.sample(None if flags is None else np.int8(flags)))


def mask_in(observation: Any, info: Mapping[str, Any]) -> Any:
    """The legal actions, from where Gymnasium and PettingZoo put them."""
    holder = observation if isinstance(observation, Mapping) else {}
    return holder.get("action_mask", info.get("action_mask"))


def action_for(space: gymnasium.Space, action: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: action_for(part, action[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(action_for(*pair) for pair in zip(space, action, strict=True))
    if isinstance(space, spaces.Discrete):
        return int(np.reshape(action, ()))
    action = np.reshape(action, space.shape or ()).astype(space.dtype)
    return action.clip(space.low, space.high) if isinstance(space, spaces.Box) else action


def _require_fit(env: gymnasium.Env, observations: ObservationSpace, actions: ActionSpace) -> None:
    first, _ = env.reset(seed=0)
    try:
        fault = "" if observations.features(first).ndim == 1 else "It has too many values."
    except InputError as error:
        fault = str(error)
    if fault:
        raise InputError(
            f"it does not fit the data. It observes {env.observation_space}, but the data has "
            f"{observations.describe()}. {fault}"
        )
    if not _accepts(env.action_space, actions):
        raise InputError(
            f"it does not fit the data. It takes actions from {env.action_space}, but the data's "
            f"are {actions.describe()}."
        )


def _accepts(space: gymnasium.Space, actions: ActionSpace) -> bool:
    """Whether the lowest and the highest action can both be played."""
    if actions.ranges and isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return False
    if not actions.entries and prod(space.shape or ()) != prod(actions.shape):
        return False
    highest = [len(each.values) - 1 if isinstance(each, Choice) else 0 for each in actions.columns]
    try:
        ends = (np.zeros(len(highest)), np.array(highest))
        return all(space.contains(action_for(space, actions.decode(end))) for end in ends)
    except (LookupError, TypeError, ValueError):
        return False
