"""The action distribution: a Gaussian per continuous column, and a softmax per discrete one."""

from collections.abc import Collection, Sequence
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from unbraid.data.actions import ActionSpace
from unbraid.policy import onnx_numpy
from unbraid.policy.network import Mask, OnnxOutputs, Random
from unbraid.policy.onnx_graph import Graph, Value

# In units of the column's standard deviation in the data. The lower limit keeps the likelihood of
# a scripted, noiseless controller finite.
LOG_STD_RANGE = (-3.5, 1.5)
ILLEGAL = -1e30  # The logit of a masked action. It is finite, so that gradients are too.


class Head(Protocol):
    """What the distribution needs to know about an `ActionSpace`."""

    @property
    def output_sizes(self) -> Sequence[int]: ...
    @property
    def continuous(self) -> Collection[int]: ...
    @property
    def discrete(self) -> Collection[int]: ...
    @property
    def bounds(self) -> tuple[Any, Any]: ...


def split_outputs(space: Head, outputs: Any, xp: ModuleType = np) -> tuple[Any, Any, list[Any]]:
    """Returns the means, the log standard deviations, and each discrete column's logits."""
    mean, raw_std, *logits = xp.split(outputs, np.cumsum(space.output_sizes)[:-1], axis=1)
    return mean, log_std_from(raw_std, xp), logits


def log_std_from(raw_std: Any, xp: ModuleType) -> Any:
    low, high = LOG_STD_RANGE
    return (low + high) / 2 + (high - low) / 2 * xp.tanh(raw_std / 2)


def masked(space: Head, outputs: Any, legal: Any, xp: ModuleType = np) -> Any:
    """Gives illegal actions no probability. `legal` may be None, or have no columns."""
    if legal is None or not legal.shape[1]:
        return outputs
    first_logit = 2 * len(space.continuous)
    return xp.hstack([outputs[:, :first_logit], xp.where(legal, outputs[:, first_logit:], ILLEGAL)])


def select_actions(space: ActionSpace, outputs: np.ndarray, legal: Mask, rng: Random) -> np.ndarray:
    """Returns the most likely encoded actions or, given `rng`, a sample."""
    mean, log_std, logits = split_outputs(space, masked(space, outputs, legal))
    actions = np.empty((len(outputs), len(space.columns)), np.float32)
    if rng is not None:
        mean = mean + np.exp(log_std) * rng.standard_normal(mean.shape)
        logits = [scores + rng.gumbel(size=scores.shape) for scores in logits]
    actions[:, list(space.continuous)] = mean
    for column, scores in zip(space.discrete, logits, strict=True):
        actions[:, column] = scores.argmax(1)
    return actions


def onnx_head(graph: Graph, space: ActionSpace, outputs: Value, sample: bool) -> OnnxOutputs:
    width = len(space.continuous)
    logits = range(2 * width, sum(space.output_sizes))
    mean = sampled = graph.columns(outputs, range(width)) if width else None
    if mean and sample:
        noise = graph("Mul", onnx_std(graph, outputs, width), graph("RandomNormalLike", mean))
        sampled = graph("Add", mean, noise)
    return OnnxOutputs(mean, sampled, graph.columns(outputs, logits) if logits else None)


def onnx_std(graph: Graph, outputs: Value, width: int) -> Value:
    """The standard deviations of `split_outputs`, for `width` continuous columns."""
    raw_std = onnx_numpy.Array(graph, outputs)[:, width : 2 * width]
    return onnx_numpy.exp(log_std_from(raw_std, onnx_numpy)).value


def onnx_squashed(graph: Graph, space: ActionSpace, outputs: Value) -> Value:
    """`space.from_unit(tanh(outputs))`"""
    low, high = space.bounds
    return graph("Add", graph("Mul", graph("Tanh", outputs), (high - low) / 2), (low + high) / 2)
