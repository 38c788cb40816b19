"""Animations of rollouts.

A separate process replays the actions and renders them, because without a display some renderers
end the process instead of raising an error.
"""

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from PIL import Image

from unbraid.data.actions import ActionSpace
from unbraid.data.observations import ObservationSpace
from unbraid.errors import InputError
from unbraid.evaluation.environments import environments, make, to_env_action, with_module
from unbraid.policy.policy import Policy

STARTS = range(5)
MAX_FRAMES = 100
MAX_PIXELS = 240
MAX_SECONDS = 120
MAX_TOTAL_BYTES = 1_000_000


class Replay(Struct):
    env: str
    observations: ObservationSpace
    space: ActionSpace
    episodes: list[tuple[int, list[list[float]]]]  # A seed, and the encoded actions.


def animations(policies: Sequence[Policy], env_id: str) -> list[bytes]:
    """Returns each policy's median rollout as WebP, or nothing without a renderer."""
    from unbraid.evaluation.rollouts import roll_out  # The rendering process need not load it.

    replay = Replay(
        with_module(env_id), policies[0].observation_space, policies[0].action_space, []
    )
    with environments(env_id, replay.observations, replay.space) as envs:
        if "rgb_array" not in envs[0].metadata.get("render_modes", ()):
            return []
        for policy in policies:
            rng = np.random.default_rng(0) if policy.samples else None
            episodes = sorted(roll_out(policy, envs, STARTS, rng), key=lambda x: x.total_reward)
            median = episodes[len(episodes) // 2]
            replay.episodes.append((STARTS[median.number], np.array(median.actions).tolist()))
    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run(
                [sys.executable, "-P", "-m", __name__, folder],
                input=msgspec.json.encode(replay),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                capture_output=True,
                timeout=MAX_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            lines = (getattr(error, "stderr", None) or b"").decode(errors="replace").splitlines()
            cause = lines[-1][:200] if lines else type(error).__name__
            raise InputError(f"The environment {env_id} cannot be rendered: {cause}") from None
        return [Path(folder, f"{index}.webp").read_bytes() for index in range(len(policies))]


def _render(replay: Replay, folder: Path) -> None:
    with make(replay.env, replay.observations, replay.space, render_mode="rgb_array") as env:
        for index, (seed, actions) in enumerate(replay.episodes):
            env.reset(seed=seed)
            frames, stride = [Image.fromarray(np.asarray(env.render()))], len(actions) / MAX_FRAMES
            for step, encoded in enumerate(np.array(actions), 1):
                action = to_env_action(env.action_space, replay.space.decode(encoded))
                _, _, *ends, _ = env.step(action)
                if step >= stride * len(frames) or any(ends):
                    frames.append(Image.fromarray(np.asarray(env.render())))
                if any(ends):
                    break
            pause = np.clip(1000 * max(stride, 1) / env.metadata.get("render_fps", 20), 30, 200)
            content = _encode(frames, int(pause), MAX_TOTAL_BYTES // len(replay.episodes))
            (folder / f"{index}.webp").write_bytes(content)


def _encode(frames: list[Image.Image], pause: int, max_bytes: int) -> bytes:
    for frame in frames:
        frame.thumbnail((MAX_PIXELS, MAX_PIXELS))
    content, pauses = io.BytesIO(), [pause] * (len(frames) - 1) + [1000]
    frames[0].save(content, "webp", save_all=True, append_images=frames[1:], duration=pauses)
    if content.tell() > max_bytes and len(frames) > 1:
        return _encode(frames[::2], 2 * pause, max_bytes)
    return content.getvalue()


if __name__ == "__main__":
    _render(msgspec.json.decode(sys.stdin.buffer.read(), type=Replay), Path(sys.argv[1]))
