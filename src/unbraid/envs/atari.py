"""The Atari games of the Arcade Learning Environment (ALE), seen and played as in the logs."""

from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.errors import InputError
from unbraid.io.readers.decoding import ATARI_ACTIONS, ATARI_FRAME, ATARI_SCREEN, atari_frame

FRAME_SHAPES = (ATARI_FRAME, (*ATARI_FRAME, 1), (1, *ATARI_FRAME))
OBSERVATION_TYPES: dict[tuple[int, ...], str] = {ATARI_SCREEN[:2]: "grayscale", (128,): "ram"}


def is_atari(env_id: str) -> bool:
    """Imports ALE, which registers its games, only for an id that is not known without it."""
    name = env_id.removeprefix("ale_py:")
    if ":" in name:
        return False
    if name not in gymnasium.registry:
        if name.startswith("ALE/") or "NoFrameskip" in name or find_spec("ale_py"):
            _load_ale()
        name = next((each for each in gymnasium.registry if each.startswith(f"{name}-v")), name)
    spec = gymnasium.registry.get(name)
    return spec is not None and str(spec.entry_point).startswith("ale_py.")


def make_atari(env_id: str, shape: tuple[int, ...], **options: Any) -> gymnasium.Env:
    """With all 18 actions unless `options` differ. `shape` is that of the logs' observations."""
    _load_ale()
    options = {
        "full_action_space": True,
        "obs_type": OBSERVATION_TYPES.get(shape, "rgb"),
        **options,
    }
    env: gymnasium.Env = _WithoutCounters(gymnasium.make(env_id, **options))
    if shape not in FRAME_SHAPES:
        return env
    frames = gymnasium.spaces.Box(0, 255, shape, np.uint8)
    return gymnasium.wrappers.TransformObservation(
        env, lambda screen: atari_frame(screen).reshape(shape), frames
    )


def game_for(
    env_id: str, shape: tuple[int, ...], actions: ActionSpace, **options: Any
) -> gymnasium.Env:
    """By default Gymnasium numbers only a game's own actions, so a log's ids may mean either."""
    env = make_atari(env_id, shape, **options)
    if "full_action_space" in options or actions.kind != "discrete":
        return env
    (choice,) = actions.discrete.values()
    own = {action.value for action in env.get_wrapper_attr("ale").getMinimalActionSet()}
    ids = set(choice.offered or choice.values)
    # They all fit the short list, while in the full one some would be of no use.
    if ids <= set(range(len(own))) and not ids <= own:
        env.close()
        raise InputError(
            f"the logs' action ids seem to count the game's own {len(own)} actions, and not ALE's "
            f"{ATARI_ACTIONS}. If so, pass --env {env_id},full_action_space=false; else the same "
            "with true."
        )
    return env


def _load_ale() -> None:
    try:
        import ale_py
    except ImportError:
        raise InputError("Atari games need the atari extra: pip install 'unbraid[atari]'") from None
    # Or each copy of a game prints a banner.
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class _WithoutCounters(gymnasium.Wrapper):
    """Evaluation adds up the numbers in `info`, and a sum of frame numbers says nothing."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminal, timeout, _ = self.env.step(action)
        return observation, reward, terminal, timeout, {}
