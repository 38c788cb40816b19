"""An animation of a played episode.

It is drawn in a process of its own, which replays the actions: without a display, some renderers
end the process in place of raising an error.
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
from unbraid.evaluation.environments import action_for, environments, make
from unbraid.policy.policy import Policy

STARTS = range(5)
MAX_FRAMES = 100
MAX_PIXELS = 240
MAX_SECONDS = 120
BYTES_IN_ALL = 1_000_000


class Script(Struct):
    env: str
    observations: ObservationSpace
    space: ActionSpace
    episodes: list[tuple[int, list[list[float]]]]  # A start, and the encoded actions.


def animations(policies: Sequence[Policy], env_id: str) -> list[bytes]:
    """For each policy, as WebP, the median of a few greedy episodes. Empty without a renderer."""
    from unbraid.evaluation.rollouts import play

    script = Script(env_id, policies[0].observation_space, policies[0].action_space, [])
    with environments(env_id, script.observations, script.space) as envs:
        if "rgb_array" not in envs[0].metadata.get("render_modes", ()):
            return []
        for policy in policies:
            played = sorted(play(policy, envs, STARTS), key=lambda each: each.earned)
            median = played[len(played) // 2]
            script.episodes.append((STARTS[median.number], np.array(median.actions).tolist()))
    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run(
                [sys.executable, "-P", "-m", __name__, folder],
                input=msgspec.json.encode(script),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                capture_output=True,
                timeout=MAX_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").splitlines()
            cause = said[-1][:200] if said else type(error).__name__
            raise InputError(f"The environment {env_id} cannot be rendered: {cause}") from None
        return [Path(folder, f"{at}.webp").read_bytes() for at in range(len(policies))]


def _replay(script: Script, folder: Path) -> None:
    with make(script.env, script.observations, script.space, render_mode="rgb_array") as env:
        for at, (start, actions) in enumerate(script.episodes):
            env.reset(seed=start)
            frames, stride = [Image.fromarray(np.asarray(env.render()))], len(actions) / MAX_FRAMES
            for step, encoded in enumerate(np.array(actions), 1):
                _, _, *ends, _ = env.step(
                    action_for(env.action_space, script.space.decode(encoded))
                )
                if step >= stride * len(frames) or any(ends):
                    frames.append(Image.fromarray(np.asarray(env.render())))
                if any(ends):
                    break
            pause = np.clip(1000 * max(stride, 1) / env.metadata.get("render_fps", 20), 30, 200)
            content = _encoded(frames, int(pause), BYTES_IN_ALL // len(script.episodes))
            (folder / f"{at}.webp").write_bytes(content)


def _encoded(frames: list[Image.Image], pause: int, most_bytes: int) -> bytes:
    for frame in frames:
        frame.thumbnail((MAX_PIXELS, MAX_PIXELS))
    content, pauses = io.BytesIO(), [pause] * (len(frames) - 1) + [1000]
    frames[0].save(content, "webp", save_all=True, append_images=frames[1:], duration=pauses)
    if content.tell() > most_bytes and len(frames) > 1:
        return _encoded(frames[::2], 2 * pause, most_bytes)
    return content.getvalue()


if __name__ == "__main__":
    _replay(msgspec.json.decode(sys.stdin.buffer.read(), type=Script), Path(sys.argv[1]))
