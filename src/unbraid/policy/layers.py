"""MLPs as tuples of weights and biases. The same code runs them in NumPy and in JAX."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count, takewhile
from types import ModuleType
from typing import Any

import numpy as np

Layers = tuple[tuple[Any, Any], ...]
Linears = Sequence[Callable[[Any], Any]]  # Layers as functions, which training can replace.


def apply_layers(layers: Layers, rows: Any, xp: ModuleType = np, layer_norm: bool = False) -> Any:
    """`layer_norm` adds layer normalisation, without learned gains, before each ReLU."""
    for weight, bias in layers[:-1]:
        rows = rows @ weight + bias
        if layer_norm:
            rows = rows - rows.mean(-1, keepdims=True)
            rows = rows * ((rows * rows).mean(-1, keepdims=True) + 1e-5) ** -0.5
        # `maximum` is much faster in NumPy, and `where` has the cheaper gradient in JAX.
        rows = np.maximum(rows, 0) if xp is np else xp.where(rows < 0, 0, rows)
    weight, bias = layers[-1]
    return rows @ weight + bias


def linears(layers: Layers) -> Linears:
    return [partial(apply_layers, (layer,)) for layer in layers]


def layer_tensors(layers: Layers, prefix: str = "") -> dict[str, np.ndarray]:
    return {
        f"{prefix}layer{index}/{name}": values
        for index, layer in enumerate(layers)
        for name, values in zip(("weight", "bias"), layer, strict=True)
    }


def restore_layers(tensors: Mapping[str, np.ndarray], prefix: str = "") -> Layers:
    names = (f"{prefix}layer{index}" for index in count())
    stored = takewhile(lambda name: name.endswith("layer0") or f"{name}/bias" in tensors, names)
    return tuple((tensors[f"{name}/weight"], tensors[f"{name}/bias"]) for name in stored)
