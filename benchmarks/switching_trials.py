"""Trials of the method `switching`, the tracker, blends and the `switch` policy."""

import time
from pathlib import Path

import numpy as np
from trials import GRID_EPISODES, Figures, labelled, played

import unbraid
from unbraid.clustering.switching.forward_backward import forward_backward
from unbraid.clustering.switching.transition_matrix import estimate_transitions
from unbraid.data.conforming import conform_to_run
from unbraid.envs import GRID_SHOOTING, NAVIGATION
from unbraid.envs.datasets import DATASETS
from unbraid.envs.grid import switching_steps
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.training.cloning import layers_of, log_likelihood_table

NEAR = 10  # A detected switch is correct if it is within this many steps of a true one.
TRACKED_STEPS = 20
DIAL = (0, 0.2, 0.4, 0.6, 0.8, 1)
NAVIGATION_EPISODES = 20
BRIEFLY = {"learner": "bc", "steps": 2000, "progress": False}
POLICY_STEPS = 4000
ONE_IN = 10  # One episode in this many is held out.


def _split(arrays: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Returns the arrays of the training episodes, and those of the held-out episodes."""
    lasts = arrays["terminals"] | arrays["timeouts"]
    held = (lasts.cumsum() - lasts) % ONE_IN == ONE_IN - 1
    steps = {name: each for name, each in arrays.items() if len(each) == len(lasts)}
    return [{name: each[own] for name, each in steps.items()} for own in (~held, held)]


def _read(arrays: dict[str, np.ndarray]) -> tuple[unbraid.Trajectories, np.ndarray]:
    names = ("observations", "actions", "terminals", "timeouts")
    columns = {name: arrays[name] for name in names}
    return unbraid.Trajectories.from_arrays(**columns), arrays["step_label"]


def step_agreement(truth: np.ndarray, found: np.ndarray, data: unbraid.Trajectories) -> Figures:
    def switches(labels: np.ndarray) -> np.ndarray:
        return np.setdiff1d(np.flatnonzero(np.diff(labels)) + 1, data.starts)

    def near(these: np.ndarray, those: np.ndarray) -> float:
        after, before = (np.searchsorted(those, these + at) for at in (NEAR + 1, -NEAR))
        return float(np.mean(after > before)) if len(these) else 0.0

    real, placed = switches(truth), switches(found)
    return {
        "ARI": adjusted_rand_index(truth, found, np.ones(len(truth))),
        "placed": near(real, placed),
        "real": near(placed, real),
    }


def _arrays(path: Path | None, data_seed: int) -> dict[str, np.ndarray]:
    """Loads the log at `path`. Without a path, generates the dataset `grid-switching`."""
    grid = DATASETS["grid-switching"]
    return dict(np.load(path)) if path else grid.record(grid.episodes, data_seed)


def placed(seed: int, path: Path | None, data_seed: int) -> Figures:
    data, truth = _read(_arrays(path, data_seed))
    styles = unbraid.cluster(data, method="switching", seed=seed, progress=False)
    figures = {"count": styles.count} | step_agreement(truth, styles.step_posterior.argmax(1), data)
    if not path:
        chances = np.array([step.likelihoods for step in switching_steps(data.episodes, data_seed)])
        figures["oracle"] = _oracle(chances, truth, data)
    return figures


def segmented(seed: int, path: Path | None, data_seed: int) -> Figures:
    """Compares the held-out log-likelihood of policies after `switching` and after `em`."""
    fitted, held = _split(_arrays(path, data_seed))
    (data, truth), unseen, figures = _read(fitted), _read(held), {}
    run = unbraid.fit(data, method="switching", seed=seed, **BRIEFLY)
    # EM is given the number of styles. Otherwise it would find one, and the test would be unfair.
    em = unbraid.fit(data, styles=int(truth.max()) + 1, seed=seed, **BRIEFLY)
    for name, each in (("switching", run), ("em", em)):
        for source, value in enumerate(_closest(each, *unseen)):
            figures[f"{name} {source}"] = value
    return figures


def _oracle(chances: np.ndarray, truth: np.ndarray, data: unbraid.Trajectories) -> float:
    """Returns the ARI of an HMM that knows the true policies and each game's random-action rate."""
    counts, later = np.zeros((2, 2)), np.setdiff1d(np.arange(data.steps), data.starts)
    np.add.at(counts, (truth[later - 1], truth[later]), 1)
    found = forward_backward(
        np.log(chances), data.lengths, estimate_transitions(counts, 1)
    ).posterior
    return step_agreement(truth, found.argmax(1), data)["ARI"]


def _closest(run: unbraid.Run, data: unbraid.Trajectories, truth: np.ndarray) -> list[float]:
    """Returns the mean log-likelihood of each agent's steps, under the policy that fits it best."""
    first = run.policy(0)
    spaces = first.observation_space, first.action_space
    data, _ = conform_to_run(data, *spaces, first.normaliser, run.manifest.data.action_names)
    fits = log_likelihood_table(data, list(map(layers_of, run.policies)), np.arange(data.steps))
    return [float(fits[truth == source].mean(0).max()) for source in range(truth.max() + 1)]


def steady(seed: int, path: Path) -> Figures:
    data, sources = labelled(path)
    styles = unbraid.cluster(data, method="switching", seed=seed, progress=False)
    return {
        "count": styles.count,
        "whole": float(np.mean(np.bincount(styles.segments.episode) == 1)),
        "ARI": adjusted_rand_index(sources, styles.labels, data.lengths),
    }


def tracked(seed: int, path: Path) -> Figures:
    """Measures the tracker's accuracy on held-out episodes, from their start and their middle."""
    arrays = dict(np.load(path))
    lasts = arrays["terminals"] | arrays["timeouts"]
    arrays["step_label"] = arrays["episode_label"][lasts.cumsum() - lasts]
    fitted, held = _split(arrays)
    (data, truth), (unseen, sources) = _read(fitted), _read(held)
    run = unbraid.fit(data, learner="bc", steps=1, seed=seed, progress=False)
    named = [
        np.bincount(truth[data.starts][run.styles.labels == style]).argmax()
        for style in range(run.styles.count)
    ]
    tracker, figures, seconds = run.tracker(), {}, []
    for name, firsts in (("start", unseen.starts), ("middle", unseen.starts + unseen.lengths // 2)):
        right = []
        for first, stop in zip(firsts, unseen.starts + unseen.lengths, strict=True):
            tracker.reset()
            for row in range(first, min(first + TRACKED_STEPS, stop)):
                began = time.perf_counter()
                tracker.update(held["observations"][row], held["actions"][row])
                seconds.append(time.perf_counter() - began)
            right.append(named[tracker.probabilities.argmax()] == sources[first])
        figures[name] = float(np.mean(right))
    return figures | {"ms": 1000 * float(np.mean(seconds))}


def _fitted(name: str, seed: int) -> tuple[unbraid.Run, np.ndarray]:
    arrays = DATASETS[name].record(DATASETS[name].episodes, seed)
    steps = {key: each for key, each in arrays.items() if not key.startswith("episode_")}
    data = unbraid.Trajectories.from_arrays(**steps)
    run = unbraid.fit(data, styles=2, steps=POLICY_STEPS, seed=seed, progress=False)
    return run, arrays["episode_label"]


def switch_bot(seed: int) -> Figures:
    run, _ = _fitted("navigation", seed)
    return {
        str(style): played(run.policy(style), NAVIGATION, NAVIGATION_EPISODES, seed).mean_return
        for style in (*range(run.styles.count), "switch")
    }


def dial(seed: int) -> Figures:
    run, players = _fitted("grid", seed)
    hunter = int(np.bincount(run.styles.labels[players == 0]).argmax())
    return {
        f"{manner} {share}": played(
            run.blend({hunter: share, 1 - hunter: 1 - share}),
            GRID_SHOOTING,
            GRID_EPISODES // 2,
            seed,
            manner,
        ).info["shoot"]
        for manner in ("greedy", "sampled")
        for share in DIAL
    }
