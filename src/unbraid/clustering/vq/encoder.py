"""The encoder: from an episode's states and rewards, never its actions, to a point on a sphere."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from unbraid.data.chunks import map_episodes
from unbraid.data.normaliser import Normaliser
from unbraid.data.trajectories import Trajectories
from unbraid.models.mlp import init_layers
from unbraid.models.s5 import S5
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.loop import batched_map

WIDTH = 48
STATES = 16
CODE_SIZE = 8
# The log is read in windows of this many rows, one episode after another with no padding.
WINDOW = 64


class Encoder(eqx.Module):
    before: Layers
    memory: S5
    after: Layers

    @classmethod
    def create(cls, inputs: int, rng: np.random.Generator) -> "Encoder":
        before = init_layers((inputs, WIDTH), rng, last_gain=1.0)
        after = init_layers((WIDTH, WIDTH, CODE_SIZE), rng, last_gain=1.0)
        return cls(before, S5.create(WIDTH, STATES, rng), after)

    def __call__(
        self, rows: Float[Array, "time window input"], firsts: Bool[Array, "time window"]
    ) -> Float[Array, "time window code"]:
        """Each step's vote, from that step and those before it. A prefix is its votes' sum."""
        hidden = jax.nn.relu(apply_layers(self.before, rows, jnp))
        return apply_layers(self.after, self.memory(hidden, firsts), jnp)


def encoder_inputs(data: Trajectories, rewards: Normaliser | None) -> np.ndarray:
    if rewards is None:
        return data.states()
    paid = data.step_rewards()[:, None].astype(np.float32)
    return np.hstack([data.states(), rewards(paid)])


def on_sphere(votes: Any) -> Any:
    return votes / ((votes**2).sum(-1, keepdims=True) + 1e-8) ** 0.5


def episode_points(encoder: Encoder, data: Trajectories, rewards: Normaliser | None) -> np.ndarray:
    def sums(part: Trajectories, _: slice) -> np.ndarray:
        firsts = np.zeros(part.steps, bool)
        firsts[part.starts] = True
        votes = batched_map(partial(_votes, encoder), encoder_inputs(part, rewards), firsts)
        return np.add.reduceat(votes, part.starts)

    return on_sphere(map_episodes(data, sums))


@jax.jit
def _votes(encoder: Encoder, rows: Array, firsts: Array) -> Array:
    windows = (each.reshape(-1, WINDOW, *each.shape[1:]).swapaxes(0, 1) for each in (rows, firsts))
    return encoder(*windows).swapaxes(0, 1).reshape(len(rows), -1)
