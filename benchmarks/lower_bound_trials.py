"""Trials of the learner `lower-bound` and its baselines."""

import json
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from locomotion_sets import ENVS, normalised_score, task_of
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from trials import LOCOMOTION_EPISODES, Figures, labelled, played

import unbraid
from unbraid.envs import NAVIGATION, ONE_STATE
from unbraid.envs.datasets import DATASETS
from unbraid.envs.navigation import GOAL, PENALTY_AREA

Settings = dict[str, Any]
LOWER_BOUND = {"learner": "lower-bound"}


def locomotion(seed: int, path: Path, settings: Settings, length: int = 1) -> Figures:
    """Fits a set and scores the best policy. `length` multiplies the actor's gradient steps.

    The result is kept beside the set, so that a long benchmark can resume.
    """
    words = [path.stem, seed, length, *(f"{key}={value}" for key, value in settings.items())]
    kept = path.parent / "lower-bound" / f"{'_'.join(map(str, words))}.json"
    if not kept.exists():
        if length > 1:
            settings = settings | {"steps": length * int(locomotion(seed, path, settings)["steps"])}
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(_fit_and_play(seed, path, settings)))
    return json.loads(kept.read_text())


def _fit_and_play(seed: int, path: Path, settings: Settings) -> Figures:
    (data, _), name, records, start = labelled(path), path.stem, [], time.perf_counter()
    run = unbraid.fit(data, seed=seed, settings=settings, progress=False, callback=records.append)
    steps = next(record["step"] for record in reversed(records) if "step" in record)
    figures = {"seconds": time.perf_counter() - start, "steps": steps}
    # The styles' own policies are those of the learner `advantage`.
    for key, which in ({"best": "best"} | ({"advantage": run.best} if run.actor else {})).items():
        score = played(run.policy(which), ENVS[task_of(name)], LOCOMOTION_EPISODES, seed)
        figures |= {key: normalised_score(name, score.mean_return)}
        figures |= {f"{key} return": score.mean_return, f"{key} length": score.mean_length}
    return figures


def navigation(seed: int, settings: Settings, picture: Path | None = None) -> Figures:
    data, routes = _generated("navigation", seed)
    policy = unbraid.fit(data, seed=seed, settings=settings, progress=False).policy("best")
    if picture and seed == 0:
        _draw(data, routes, policy, picture)
    score = played(policy, NAVIGATION, LOCOMOTION_EPISODES, seed)
    return {"return": score.mean_return, "arrived": score.info["arrived"]}


def one_state(seed: int, settings: Settings) -> Figures:
    run = unbraid.fit(
        _generated("one-state", seed)[0], seed=seed, settings=settings, progress=False
    )
    return played(run.policy("best"), ONE_STATE, 1, seed).info


def _generated(name: str, seed: int) -> tuple[unbraid.Trajectories, np.ndarray]:
    # The defaults were chosen on the data of seed 0, so the benchmarks skip that seed.
    arrays = DATASETS[name].record(DATASETS[name].episodes, seed + 1)
    labels = arrays.pop("episode_label")
    return unbraid.Trajectories.from_arrays(**arrays), labels


def _draw(
    data: unbraid.Trajectories, routes: np.ndarray, policy: unbraid.Policy, out: Path
) -> None:
    figure = Figure((6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    corner, far = np.array(PENALTY_AREA)
    axes.add_patch(Rectangle(tuple(corner), *(far - corner), color="#f6dcdc", label="double cost"))
    for route, width in ((0, 7), (1, 3.5)):
        episode = np.flatnonzero(routes == route)[0]
        rows = data.starts[episode] + np.arange(data.lengths[episode])
        label = f"route {route}: {np.asarray(data.returns)[routes == route].mean():.0f}"
        axes.plot(*data.observations(rows).T, linewidth=width, alpha=0.6, label=label)
    env, total, ended = gymnasium.make(NAVIGATION), 0.0, False
    path = [env.reset(seed=0)[0]]
    while not ended:
        position, reward, *flags, _ = env.step(policy.act(path[-1]))
        path.append(position)
        total, ended = total + float(reward), any(flags)
    axes.plot(*np.transpose(path), "k--", linewidth=1.5, label=f"learned: {total:.0f}")
    axes.scatter(*GOAL, marker="*", s=250, color="gold", edgecolors="black", zorder=3, label="goal")
    axes.set(aspect="equal", xlabel="x", ylabel="y", title="Navigation, with returns")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(out, dpi=100, metadata={"Software": None})
