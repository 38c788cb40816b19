"""Measures the method `vq`, with the lower-bound paper's results beside Unbraid's."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import numpy as np
from harness import Bench, each, spread, table, values
from locomotion_sets import SETS
from people_sets import Labelled, game
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from trials import Figures, agreement, labelled
from whole_episodes import LONG_MEMORY, WholeEpisodeStep, encode_whole

import unbraid
from unbraid.clustering.vq.autoencoder import (
    Autoencoder,
    AutoencoderStep,
    SequenceBuffer,
    encode_episodes,
)
from unbraid.clustering.vq.method import VQ, WINDOWS_PER_BATCH
from unbraid.data.normaliser import Normaliser
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.models import s5
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor

Settings = dict[str, Any]
MIXTURES = [name for name in SETS if name.endswith(("-mixed", "-pair"))]
MEDIUM_SETS = [name for name in SETS if name.endswith("-medium")]


def trial(seed: int, path: Path, settings: Settings) -> Figures:
    data, sources = labelled(path)
    start = time.perf_counter()
    styles = unbraid.cluster(data, method="vq", seed=seed, settings=settings, progress=False)
    figures = agreement(styles, sources, data) | {"seconds": time.perf_counter() - start}
    return figures | {
        "NMI": normalized_mutual_info_score(*map(data.per_step, (sources, styles.labels)))
    }


def first_phase(seed: int, make: Callable[[], Labelled], whole: bool, weight: float) -> Figures:
    """Learns codes without the search, and scores them. Only codes that survive pruning count."""
    (data, truth), rng, vq = make(), np.random.default_rng(seed), VQ()
    rewards = Normaliser.of(data.step_rewards()[:, None]) if data.has_rewards else None
    buffer, rows = SequenceBuffer.of(data, rewards), np.arange(data.steps)
    # A batch must hold several episodes, so it is twice as large, and there are half as many.
    kind, encode, scale = (
        (WholeEpisodeStep, encode_whole, 2) if whole else (AutoencoderStep, encode_episodes, 1)
    )
    start = time.process_time()
    with patch.multiple(s5, **LONG_MEMORY) if whole else nullcontext():
        state = Autoencoder.create(data, vq.codebook_size, rng)
    step = kind(data.action_space, data.state_size, weight, 0.0, vq.commitment, restarts=True)
    stage = Stage("learning codes", vq.steps // scale, scale * WINDOWS_PER_BATCH, stage_seed(rng))
    state = train(stage, step, state, rows, rows, Monitor(), constants=buffer)
    labels = np.asarray(state.codebook.nearest(encode(state.networks.model.encoder, data, rewards)))
    shares = contingency_matrix(*map(data.per_step, (truth, labels))) / data.steps
    return {
        "seconds": time.process_time() - start,
        "count": int((shares.sum(0) >= vq.min_share).sum()),
        "ARI": adjusted_rand_index(truth, labels, data.lengths),
        "purity": shares.max(0).sum(),
    }


def codes(bench: Bench) -> None:
    runs = {name: bench.start(trial, bench.paths[name], {}) for name in MEDIUM_SETS + MIXTURES}
    table(
        "The quantised encoder, without --styles",
        "set | styles found | ARI | unweighted | NMI | most seconds",
        (
            [name, each(own, "count", 0)]
            + [spread(own, key) for key in ("ARI", "unweighted", "NMI")]
            + [f"{max(values(own, 'seconds')):.0f}"]
            for name, own in runs.items()
        ),
    )


def decoders(bench: Bench) -> None:
    """Reproduces the paper's table 4 on one seed, and adds a row for `vq.merge=false`."""
    papers = {(1, 0): "0.99", (0, 0): "0.98", (0, 1): "0.91", (1, 1): "0.86"}
    choices = [
        ({"vq.transition_weight": t, "vq.reward_weight": r}, papers[t, r]) for t, r in papers
    ]
    choices.append(({"vq.merge": False}, ""))
    runs = [
        [bench.pool.submit(trial, 0, bench.paths[name], settings) for name in MIXTURES]
        for settings, _ in choices
    ]
    table(
        "The decoders' weights",
        "setting | styles found | ARI | NMI | the paper's ARI",
        (
            [_named(settings), each(own, "count", 0), spread(own, "ARI"), spread(own, "NMI"), paper]
            for (settings, paper), own in zip(choices, runs, strict=True)
        ),
    )


def windows(bench: Bench) -> None:
    """Compares windows with whole episodes, with and without the transition decoder."""
    logs = {
        name: partial(labelled, bench.paths[name]) for name in ("hopper-mixed", "walker2d-pair")
    }
    logs["grid"] = partial(game, bench.data_seed, "grid")
    runs = {
        (name, reads, weight): bench.start_few(first_phase, make, reads == "episodes", weight)
        for name, make in logs.items()
        for reads in ("windows", "episodes")
        for weight in (1.0, 0.0)
    }
    table(
        "Windows and whole episodes",
        "set | the encoder reads | transition weight | codes | ARI | purity | least seconds",
        (
            [
                name,
                reads,
                f"{weight:g}",
                each(own, "count", 0),
                each(own, "ARI", 2),
                f"{mean(values(own, 'purity')):.3f}",
                f"{min(values(own, 'seconds')):.0f}",
            ]
            for (name, reads, weight), own in runs.items()
        ),
    )


def _named(settings: Settings) -> str:
    return ", ".join(f"`{key}={value}`" for key, value in settings.items())


PARTS = (codes, decoders, windows)
