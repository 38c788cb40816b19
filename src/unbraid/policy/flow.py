"""A policy that plans chunks of continuous actions by flow matching (Lipman et al., 2023)."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from unbraid.data.actions import ActionSpace
from unbraid.policy.layers import Layers, Linears, layer_tensors, linears, restore_layers
from unbraid.policy.network import Mask, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value
from unbraid.policy.stateful import StatefulNetwork

EULER_STEPS = 4
TIME_FREQUENCIES = np.pi * np.arange(1, 5, dtype="f")
# The noise that a chunk starts from, in standard deviations. Less than in training gives more
# typical chunks. A policy that has stalled starts from all of it, to try something else.
USUAL_NOISE, STALLED_NOISE = 0.5, 1.0
STALL_CHUNKS = 4  # A stall is measured over the time that this many chunks are played for.


class ChunkCoding(NamedTuple):
    """A flat chunk of encoded actions is `states @ anchors + centre + scale · code`."""

    anchors: np.ndarray  # Not zero where an action column is a target for a state column.
    centre: np.ndarray
    scale: np.ndarray

    def origin(self, states: Any) -> Any:
        return states[:, : len(self.anchors)] @ self.anchors + self.centre


def encode_states(layers: Linears, states: Any, xp: ModuleType) -> Any:
    return _gated_blocks(layers[1:], layers[0](states), xp)


def denoise(layers: Linears, features: Any, codes: Any, times: Any, xp: ModuleType) -> Any:
    """Predicts clean codes from ones that are a fraction `times` of the way from noise to them.

    To predict the velocity instead, a network would have to be as wide as a chunk.
    """
    inputs = xp.concatenate([codes, xp.cos(times * TIME_FREQUENCIES)], 1)
    hidden = _gated_blocks(layers[1:-1], features + layers[0](inputs), xp)
    return layers[-1](_rms_norm(hidden, xp))


def _gated_blocks(layers: Linears, rows: Any, xp: ModuleType) -> Any:
    """Residual ReGLU blocks (Shazeer, 2020). Their products can rotate an offset by an angle."""
    for gate, value, output in zip(layers[::3], layers[1::3], layers[2::3], strict=True):
        normalised = _rms_norm(rows, xp)
        rows = rows + output(xp.maximum(gate(normalised), 0) * value(normalised))
    return rows


def _rms_norm(rows: Any, xp: ModuleType) -> Any:
    return rows / xp.sqrt((rows * rows).mean(1, keepdims=True) + 1e-5)


def trail_rate(played: int) -> float:
    return 1 / (STALL_CHUNKS * played)


def progress(marks: Any, trail: Any) -> Any:
    """Returns the squared distance of a state from the moving average of the states before it.

    `marks` is a 1 followed by the state. `trail` is the moving average of the marks, which starts
    at zero. Its first column is therefore the average's weight, and a short trail counts as far.
    """
    gaps, youth = trail[:, :1] * marks[:, 1:] - trail[:, 1:], 1 - trail[:, :1]
    return (gaps * gaps).sum(1, keepdims=True) + youth * youth


@dataclass(frozen=True, eq=False)
class Flow(StatefulNetwork):
    """The memory is the number of steps left to play, the trail of states, and the chunk's rest."""

    class Description(Struct, frozen=True, tag="flow", tag_field="kind"):
        length: int  # The number of actions in a chunk.
        played: int  # The number of them that are played before the next chunk is planned.
        min_progress: float  # With less `progress`, the policy has stalled.

    layers: Layers  # They encode the state.
    denoiser: Layers
    coding: ChunkCoding
    timing: Description

    @property
    def noise_size(self) -> int:
        return len(self.coding.centre)

    @property
    def memory_size(self) -> int:
        return 2 + len(self.coding.anchors) + self.noise_size

    def act(self, space: ActionSpace, states: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
        return self.step(space, states, np.zeros((len(states), self.memory_size), "f"), None, rng)[
            0
        ]

    def play(
        self, space: ActionSpace, states: Any, memory: Any, legal: Any, noise: Any, xp: ModuleType
    ) -> tuple[Any, Any]:
        size, width, timing = len(self.coding.anchors), len(space.columns), self.timing
        left, trail = memory[:, :1], memory[:, 1 : size + 2]
        chunk = memory[:, size + 2 : self.memory_size]
        marks, is_due = xp.concatenate([0 * left + 1, states[:, :size]], 1), left < 0.5
        if xp is not np or is_due.any():
            stalled = (progress(marks, trail) < timing.min_progress).astype("f")
            noise = noise * (USUAL_NOISE + (STALLED_NOISE - USUAL_NOISE) * stalled)
            chunk = xp.where(is_due, self._plan(states, noise, xp), chunk)
            left = xp.where(is_due, timing.played + (timing.length - timing.played) * stalled, left)
        trail = trail + trail_rate(timing.played) * (marks - trail)
        actions = chunk[:, :width]
        return actions, xp.concatenate([left - 1, trail, chunk[:, width:], actions], 1)

    def _plan(self, states: Any, codes: Any, xp: ModuleType) -> Any:
        features, denoiser = encode_states(linears(self.layers), states, xp), linears(self.denoiser)
        for step in range(EULER_STEPS):
            clean = denoise(denoiser, features, codes, 0 * codes[:, :1] + step / EULER_STEPS, xp)
            codes = codes + (clean - codes) / (EULER_STEPS - step)
        return self.coding.origin(states) + self.coding.scale * codes

    def to_onnx(self, graph: Graph, space: ActionSpace, states: Value, sample: bool) -> OnnxOutputs:
        """The first action of a typical chunk. Only `play_in_onnx` samples."""
        memory, noise = (graph.zeros(states, size) for size in (self.memory_size, self.noise_size))
        return self.play_in_onnx(graph, space, states, memory, None, noise)._replace(memory=None)

    def description(self) -> Description:
        return self.timing

    def tensors(self) -> dict[str, np.ndarray]:
        coding = {f"coding/{name}": array for name, array in self.coding._asdict().items()}
        return layer_tensors(self.layers) | layer_tensors(self.denoiser, "denoiser/") | coding

    @classmethod
    def restore(
        cls, description: Description, tensors: Mapping[str, np.ndarray], space: ActionSpace
    ) -> "Flow":
        coding = ChunkCoding(*(tensors[f"coding/{name}"] for name in ChunkCoding._fields))
        chunk_size = description.length * len(space.continuous)
        if not 1 <= description.played <= description.length or chunk_size != len(coding.centre):
            raise ValueError("a chunk has another length")
        layers, denoiser = restore_layers(tensors), restore_layers(tensors, "denoiser/")
        return cls(layers, denoiser, coding, description)
