"""Creates Arcade Learning Environment (ALE) games whose observations and actions match a log."""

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
    """Returns whether the id is an ALE game. ALE is imported only if the id is not registered."""
    name = env_id.removeprefix("ale_py:")
    if ":" in name:
        return False
    if name not in gymnasium.registry:
        if name.startswith("ALE/") or "NoFrameskip" in name or find_spec("ale_py"):
            _load_ale()
        name = next((id_ for id_ in gymnasium.registry if id_.startswith(f"{name}-v")), name)
    spec = gymnasium.registry.get(name)
    return spec is not None and str(spec.entry_point).startswith("ale_py.")


def make_atari(env_id: str, shape: tuple[int, ...], **options: Any) -> gymnasium.Env:
    """Creates a game whose observations have `shape`. By default it has all 18 actions."""
    _load_ale()
    options.setdefault("full_action_space", True)
    options.setdefault("obs_type", OBSERVATION_TYPES.get(shape, "rgb"))
    env: gymnasium.Env = _DropInfo(gymnasium.make(env_id, **options))
    if shape not in FRAME_SHAPES:
        return env
    frames = gymnasium.spaces.Box(0, 255, shape, np.uint8)
    return gymnasium.wrappers.TransformObservation(
        env, lambda screen: atari_frame(screen).reshape(shape), frames
    )


def make_for_log(
    env_id: str, shape: tuple[int, ...], actions: ActionSpace, **options: Any
) -> gymnasium.Env:
    """Creates a game, but refuses a log whose ids seem to use the game's minimal action set."""
    env = make_atari(env_id, shape, **options)
    if "full_action_space" in options or actions.kind != "discrete":
        return env
    (column,) = actions.discrete.values()
    minimal = {action.value for action in env.get_wrapper_attr("ale").getMinimalActionSet()}
    ids = set(column.offered or column.values)
    # Every id exists in the minimal set, but in the full set some would be unused actions.
    if ids <= set(range(len(minimal))) and not ids <= minimal:
        env.close()
        raise InputError(
            f"the logs' action ids seem to number the game's own {len(minimal)} actions, and not "
            f"ALE's {ATARI_ACTIONS}. If so, pass --env {env_id},full_action_space=false. If not, "
            "set it to true."
        )
    return env


def _load_ale() -> None:
    try:
        import ale_py
    except ImportError:
        raise InputError("Atari games need the atari extra: pip install 'unbraid[atari]'") from None
    # Otherwise each copy of a game prints a banner.
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class _DropInfo(gymnasium.Wrapper):
    """Drops `info`, because evaluation would sum its frame counters."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return *self.env.step(action)[:4], {}
