"""Trials and their shared helpers. A trial takes a seed, and returns a dict of measurements."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from locomotion_sets import ENVS, normalised_score, task_of
from sklearn.cluster import KMeans

import unbraid
from unbraid.envs import GRID_SHOOTING
from unbraid.envs.datasets import DATASETS
from unbraid.evaluation.findings import Score
from unbraid.evaluation.rollouts import evaluate
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.training.monitor import Monitor

Figures = dict[str, float]

LOCOMOTION_EPISODES = 20
GRID_EPISODES = 1000
PENDULUM_EPISODES = 200


def locomotion(seed: int, path: Path, learn: bool) -> Figures:
    """Finds the styles. With `learn`, also scores the best policy and a clone of the whole log."""
    data, sources = labelled(path)
    styles = unbraid.cluster(data, seed=seed, progress=False)
    figures = agreement(styles, sources, data)
    if learn:
        name = path.stem
        means = np.bincount(sources, data.returns) / np.bincount(sources)
        figures["source"] = normalised_score(name, means.max())
        runs = {"best": unbraid.fit(data, styles=styles, seed=seed, progress=False)}
        runs["clone"] = one_clone(data, seed)
        for key, run in runs.items():
            score = played(run.policy("best"), ENVS[task_of(name)], LOCOMOTION_EPISODES, seed)
            figures[key] = normalised_score(name, score.mean_return)
    return figures


def count_given(seed: int, path: Path, settings: dict[str, str] | None = None) -> Figures:
    data, sources = labelled(path)
    count = len(np.unique(sources))
    styles = unbraid.cluster(data, styles=count, seed=seed, settings=settings, progress=False)
    steps = np.hstack([data.states(), data.encoded_actions()])
    means = np.add.reduceat(steps, data.starts) / data.lengths[:, None]
    peer = KMeans(count, n_init=10, random_state=seed).fit_predict(means)
    return agreement(styles, sources, data) | {
        "k-means": adjusted_rand_index(sources, peer, data.lengths)
    }


def grid(seed: int, learn: bool, settings: dict[str, str] | None = None) -> Figures:
    """Runs the job of `unbraid demo`, on the log that the demo generates with this seed."""
    arrays = DATASETS["grid"].record(DATASETS["grid"].episodes, seed)
    players, wins = arrays.pop("episode_label"), arrays.pop("episode_won")
    data = unbraid.Trajectories.from_arrays(**arrays)
    styles = unbraid.cluster(data, seed=seed, progress=False)
    figures = agreement(styles, players, data)
    if not learn:
        return figures
    run = unbraid.fit(data, styles=styles, seed=seed, settings=settings, progress=False)
    for player, name in enumerate(("hunter", "collector")):
        style = np.bincount(styles.labels[players == player]).argmax()
        own = styles.labels == style
        figures[f"{name} recorded return"] = data.returns[own].mean()
        figures[f"{name} recorded won"] = wins[own].mean()
        for manner in ("sampled", "greedy"):
            score = played(run.policy(style), GRID_SHOOTING, GRID_EPISODES, seed, manner)
            for key, value in (score.info | {"return": score.mean_return}).items():
                figures[f"{name} {manner} {key}"] = value
    return figures


def pendulum(seed: int) -> Figures:
    data = unbraid.read(sorted(Path(os.environ["UNBRAID_DATA"], "files").glob("pendulum-*.h5")))
    runs = {"best": unbraid.fit(data, seed=seed, progress=False), "clone": one_clone(data, seed)}
    return {"count": runs["best"].styles.count} | {
        key: played(run.policy("best"), "Pendulum-v1", PENDULUM_EPISODES, seed).mean_return
        for key, run in runs.items()
    }


def command_cost(*arguments: object, cached: bool = False) -> Figures:
    """Measures an `unbraid` command's time and memory. `cached` allows the compilation cache."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "unbraid", *arguments, "--out", out]
        return cost_of(command, os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str(cached)})


def cost_of(command: list[object], environment: dict[str, str] | None = None) -> Figures:
    """Runs a command, and returns its wall time in seconds and its peak memory in GB."""
    words, start = list(map(str, command)), time.perf_counter()
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    _, status, usage = os.wait4(subprocess.Popen(words, env=environment, **quiet).pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(words)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return {"seconds": time.perf_counter() - start, "GB": usage.ru_maxrss * unit / 1e9}


def labelled(path: Path) -> tuple[unbraid.Trajectories, np.ndarray]:
    arrays = dict(np.load(path))
    steps = {key: values for key, values in arrays.items() if not key.startswith("episode_")}
    data = unbraid.Trajectories.from_arrays(**steps)
    return data, arrays.get("episode_label", np.zeros(data.episodes, int))


def agreement(styles: unbraid.Styles, truth: np.ndarray, data: unbraid.Trajectories) -> Figures:
    return {
        "count": styles.count,
        "ARI": adjusted_rand_index(truth, styles.labels, data.lengths),
        "unweighted": adjusted_rand_index(truth, styles.labels, np.ones(data.episodes)),
    }


def one_clone(data: unbraid.Trajectories, seed: int) -> unbraid.Run:
    return unbraid.fit(data, styles=1, learner="bc", policy="mlp", seed=seed, progress=False)


def played(
    policy: unbraid.Policy, env: str, episodes: int, seed: int, manner: str = "greedy"
) -> Score:
    return evaluate([policy], env, episodes, manner == "sampled", seed, Monitor()).styles[0]
