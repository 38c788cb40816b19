"""Reproduces SORL's tables 1, 5, 6, 7 and 11 on the grid game, and tests SORL's posterior."""

from statistics import mean

import numpy as np
from harness import Bench, table, values
from trials import Figures, agreement

import unbraid
from unbraid.clustering.labelling import predict_posterior
from unbraid.data.conforming import conform_to_run
from unbraid.envs import GRID_SHOOTING
from unbraid.envs.datasets import DATASETS
from unbraid.evaluation.rollouts import evaluate
from unbraid.training.monitor import Monitor

EPISODES = 500
RANDOM = {"styles": 2, "em.start": "random"}
RUNS = {
    "SORL": {"styles": 2},
    "SORL without advantages": {"styles": 2, "learner": "bc"},
    "Off-RLPMM": {"styles": 2, "method": "hard-em", "learner": "bc"},
    "InfoGAIL": {"styles": 2, "method": "infogail", "learner": "bc"},
    "k-means": {"styles": 2, "method": "kmeans", "learner": "bc"},
    "random start, exact posterior": RANDOM,
    "random start, paper's posterior": RANDOM | {"em.posterior": "paper"},
    **{f"{count} styles": {"styles": count} for count in (3, 4, 5)},
    **{name.upper(): {"styles": 1, "learner": name} for name in ("bc", "awr", "iql", "cql")},
}


def _grid(episodes: int, seed: int) -> tuple[unbraid.Trajectories, np.ndarray]:
    arrays = DATASETS["grid"].record(episodes, seed)
    players, _ = arrays.pop("episode_label"), arrays.pop("episode_won")
    return unbraid.Trajectories.from_arrays(**arrays), players


def trial(seed: int, settings: dict[str, object]) -> Figures:
    """Rolls out each policy with sampled actions, as SORL does, and the best one greedily too."""
    data, players = _grid(DATASETS["grid"].episodes, seed)
    run = unbraid.fit(data, seed=seed, settings=settings, progress=False)
    shown = evaluate(run.policies, GRID_SHOOTING, EPISODES, True, seed, Monitor())
    (greedy,) = evaluate(
        [run.policy("best")], GRID_SHOOTING, EPISODES, False, seed, Monitor()
    ).styles
    figures = agreement(run.styles, players, data) | {
        "quality": mean(each.mean_return for each in shown.styles),
        "won": mean(each.info["won"] for each in shown.styles),
        "best sampled": shown.styles[run.best].mean_return,
        "best greedy": greedy.mean_return,
        "diversity": run.styles.diversity,
        "consistency": _consistency(run, data, _grid(EPISODES, seed + 1000)[0]),
        **{key: getattr(shown, key) or 0 for key in ("skill", "transport", "discrimination")},
    }
    for place, score in enumerate(sorted(shown.styles, key=lambda each: -each.info["shoot"])):
        figures |= {f"{key} {place + 1}": score.info[key] for key in ("shoot", "star", "won")}
    return figures


def _consistency(
    run: unbraid.Run, data: unbraid.Trajectories, fresh: unbraid.Trajectories
) -> float:
    """Returns the fraction of held-out actions that the greedy policy of their style predicts."""
    fresh, _ = conform_to_run(fresh, data.observation_space, data.action_space, data.normaliser)
    styles = fresh.per_step(predict_posterior(run.styles, fresh).argmax(1))
    chosen = np.hstack([each.act_encoded(fresh.observations()) for each in run.policies])
    return float(np.mean(chosen[np.arange(fresh.steps), styles] == fresh.encoded_actions()[:, 0]))


def sorl(bench: Bench) -> None:
    runs = {name: bench.start_few(trial, settings) for name, settings in RUNS.items()}

    def show(title: str, names: list[str], keys: list[str]) -> None:
        rows = ([name, *(f"{mean(values(runs[name], key)):.2f}" for key in keys)] for name in names)
        table(title, " | ".join(["run", *keys]), rows)

    names, axes = list(RUNS), ["quality", "won", "diversity", "consistency"]
    both = [f"{key} {place}" for place in (1, 2) for key in ("shoot", "star", "won")]
    show("Table 1: two styles", names[:5], [*both, "ARI"])
    show("Table 5: without advantages", names[:2], axes)
    show("Table 6: diversity", names[:5], ["diversity", "skill", "transport", "discrimination"])
    show("Table 7: offline RL", [names[0], *names[10:]], ["best sampled", "best greedy"])
    show("Table 11: the number of styles", [names[0], *names[7:10]], axes)
    show("The posterior", [names[0], *names[5:7]], ["ARI", *axes])


PARTS = (sorl,)
