"""Trains one of d3rlpy's algorithms. It runs in d3rlpy's own environment, without Unbraid.

It saves the weights and biases of the final greedy policy, and the gradient steps per second.
"""

import argparse
import os
import time
from pathlib import Path

import d3rlpy
import numpy as np
import torch

EPOCH_STEPS = 50  # d3rlpy averages all of an epoch's losses repeatedly, so long epochs are slow.


def configured(name: str, steps: int) -> d3rlpy.base.LearnableConfig:
    """Returns the settings of d3rlpy's own reproductions, but with two hidden layers of 256."""
    shared = {
        "batch_size": 256,
        "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(),
    }
    if name == "bc":
        return d3rlpy.algos.BCConfig(**shared)
    if name == "td3-bc":
        return d3rlpy.algos.TD3PlusBCConfig(**shared)
    if name == "cql":
        return d3rlpy.algos.CQLConfig(alpha_learning_rate=0.0, **shared)
    cosine = d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=steps)
    return d3rlpy.algos.IQLConfig(
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=cosine),
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        **shared,
    )


def gather_batches(dataset: d3rlpy.dataset.MDPDataset) -> None:
    """Speeds up untimed runs with a uniform sampler that needs no Python call for each row."""
    picked = [dataset.transition_picker(*each) for each in dataset.buffer]
    whole = d3rlpy.dataset.TransitionMiniBatch.from_transitions(picked)
    columns = {name: values for name, values in vars(whole).items() if name != "transitions"}
    rng = np.random.default_rng(torch.initial_seed())

    def batch(size: int) -> d3rlpy.dataset.TransitionMiniBatch:
        rows = rng.integers(len(picked), size=size)
        own = {name: values[rows] for name, values in columns.items()}
        return d3rlpy.dataset.TransitionMiniBatch(**own, transitions=[])

    dataset.sample_transition_batch = batch


def greedy_layers(algorithm: d3rlpy.algos.QLearningAlgoBase, probes: np.ndarray) -> list:
    """Returns the layers of a network on raw observations. The action is tanh of its output."""
    network = getattr(algorithm.impl.modules, "imitator", None) or algorithm.impl.policy
    layers = [
        (layer.weight.detach().numpy().T.astype(float), layer.bias.detach().numpy().astype(float))
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Linear) and "logstd" not in name
    ]
    scaler, (weight, bias) = algorithm.config.observation_scaler, layers[0]
    gain = 1 / (scaler.std + scaler.eps)
    layers[0] = gain[:, None] * weight, bias - (scaler.mean * gain) @ weight
    hidden = probes
    for weight, bias in layers:
        outputs = hidden @ weight + bias
        hidden = np.maximum(outputs, 0)
    np.testing.assert_allclose(np.tanh(outputs), algorithm.predict(probes), atol=1e-3)
    return [np.float32(array) for layer in layers for array in layer]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=("bc", "td3-bc", "iql", "cql"))
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, required=True, help="a multiple of 50")
    parser.add_argument("--untimed", action="store_true")
    options = parser.parse_args()

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    d3rlpy.seed(options.seed)
    arrays = dict(np.load(options.data))
    dataset = d3rlpy.dataset.MDPDataset(
        *(arrays[key] for key in ("observations", "actions", "rewards")),
        terminals=arrays["terminals"],
        timeouts=arrays["timeouts"] & ~arrays["terminals"],
    )
    if options.untimed:
        gather_batches(dataset)
    algorithm = configured(options.algorithm, options.steps).create()
    clock = []
    algorithm.fit(
        dataset,
        n_steps=options.steps,
        n_steps_per_epoch=EPOCH_STEPS,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda *_: clock.append(time.perf_counter()),
    )
    warm = clock[len(clock) // 5 :]
    layers = greedy_layers(algorithm, arrays["observations"][:64])
    partial = options.out.with_suffix(".partial.npz")
    np.savez(partial, *layers, rate=(len(warm) - 1) / (warm[-1] - warm[0]))
    partial.replace(options.out)


if __name__ == "__main__":
    main()
