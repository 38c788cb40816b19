"""A small log of each kind of observation and action, and policies that need no training."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

import unbraid
from unbraid.clustering.kernel_means import random_frequencies
from unbraid.policy.best_candidate import BestCandidate
from unbraid.policy.mlp import MLP

EPISODE = np.repeat(np.arange(6), 10)


def _arrays(observations, actions, **more):
    return unbraid.Trajectories.from_arrays(observations, actions, episode_id=EPISODE, **more)


def layers(rng, *sizes):
    shapes = pairwise(sizes)
    return tuple(
        (
            np.float32(rng.normal(0, shape[0] ** -0.5, shape)),
            np.float32(rng.normal(0, 0.1, shape[1])),
        )
        for shape in shapes
    )


def untrained(data, rng):
    seen, done = data.observation_space, data.action_space
    core = MLP(layers(rng, data.state_size, 16, sum(done.output_sizes)))
    return unbraid.Policy(seen, data.normaliser, core, done)


def untrained_best_candidate(data, rng, perturbed):
    """BCQ's kind of policy if `perturbed`, and otherwise BEAR's."""
    size, width = data.state_size, len(data.action_space.columns)
    noise, critic = np.float32(rng.normal(size=(7, width))), layers(rng, size + width, 8, 1)
    if perturbed:
        decoder, perturbation = (layers(rng, size + width, 8, width) for _ in range(2))
        network = BestCandidate(noise, decoder, critic, perturbation, 0.3)
    else:
        network = BestCandidate(noise, layers(rng, size, 8, 2 * width), critic)
    return unbraid.Policy.for_data(data, network)


def known_styles(data, labels=None):
    """Styles for a learner's test, made without clustering. Their clones are untrained."""
    labels = np.zeros(data.episodes, int) if labels is None else labels
    rng, count = np.random.default_rng(0), labels.max() + 1
    template = unbraid.load(Path(__file__).parent / "runs/version-3").styles
    return replace(
        template,
        posterior=np.eye(count)[labels],
        clones=(untrained(data, rng),) * count,
        frequencies=random_frequencies(data.state_size, rng),
        centres=np.zeros((count, template.centres.shape[1]), np.float32),
        fingerprint=data.fingerprint,
        options=data.options,
    )


def table(rng):
    """Words among the observations and the actions, and a coordinate far from zero."""
    return pa.table(
        {
            "episode": EPISODE,
            "east": 5e5 + rng.integers(0, 64, 60) / 4,
            "km/h": rng.normal(size=60),
            "ground": rng.choice(["ice", "mud", "sand"], 60),
            "action": rng.choice(["brake", "left", "right"], 60),
            "reward": rng.normal(size=60),
            "player": np.where(EPISODE < 3, "=1+1", "bo"),
        }
    )


def masked(rng, **more):
    """Ids 0, 2 and 3 of five."""
    actions = rng.choice([0, 2, 3], 60)
    legal = (rng.random((60, 5)) < 0.5) | (actions[:, None] == np.arange(5))
    return _arrays(rng.normal(size=(60, 3)), actions, action_mask=legal, **more)


def hybrid(rng, **more):
    actions = np.stack([rng.choice([-3, 2], 60), rng.uniform(0, 90, 60), rng.integers(0, 3, 60)], 1)
    return _arrays(rng.normal(size=(60, 3)), actions, **more)


def buttons(rng, **more):
    return _arrays(rng.normal(size=(60, 3)), rng.integers(0, 2, (60, 3)), **more)


KINDS = {
    "continuous": lambda rng: _arrays(rng.normal(5, 3, (60, 2, 2)), rng.uniform(-9, 30, (60, 2))),
    "discrete": lambda rng: _arrays(rng.normal(size=(60, 3)), rng.choice([-1, 4, 7], 60)),
    "buttons": buttons,
    "one-hot": lambda rng: _arrays(rng.normal(size=(60, 3)), np.eye(3)[rng.integers(0, 3, 60)]),
    "history": lambda rng: _arrays(rng.normal(size=(60, 2)), rng.normal(size=60), history=3),
    "words": lambda rng: unbraid.read(table(rng)),
    "masked": masked,
    "hybrid": hybrid,
}
