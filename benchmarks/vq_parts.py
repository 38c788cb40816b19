"""Measures the method `vq`, with the lower-bound paper's results beside Unbraid's."""

import time
from pathlib import Path
from typing import Any

from harness import Bench, each, spread, table, values
from locomotion_sets import SETS
from sklearn.metrics import normalized_mutual_info_score
from trials import Figures, agreement, labelled

import unbraid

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


def _named(settings: Settings) -> str:
    return ", ".join(f"`{key}={value}`" for key, value in settings.items())


PARTS = (codes, decoders)
