"""Prints the tables on the search for styles, for people's logs and for logs with one style."""

from collections.abc import Callable

import numpy as np
import people_sets as sets
from harness import Bench, each, table, values
from locomotion_sets import EXTREME_SETS, SETS, task_of
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix
from trials import Figures

import unbraid
from unbraid.evaluation.held_out import HeldOut
from unbraid.evaluation.second_search import SecondSearch
from unbraid.evaluation.verdict import verdict_on

GAMES = ("people", "race")
ROUTES = (24, 16, 12, 8, 6)
AGENTS = sorted(
    {
        (task_of(name), source)
        for name, sources in (SETS | EXTREME_SETS).items()
        for source in sources
    }
)


def searched(
    seed: int, data_seed: int, make: Callable[..., sets.Labelled], arguments: tuple, options: dict
) -> Figures:
    """Clusters without `--styles`. Each seed has its own log. The ARI weights episodes equally."""
    data, truth = make(100 * data_seed + seed, *arguments)
    styles = unbraid.cluster(data, seed=seed, progress=False, **options)
    counts = contingency_matrix(truth, styles.labels)
    figures = {
        "count": styles.count,
        "ARI": adjusted_rand_score(truth, styles.labels),
        "purity": counts.max(0).sum() / counts.sum(),
        "found": len(set(counts.argmax(0))),  # True styles that dominate a found style.
    }
    if styles.count > 1:
        rng = np.random.default_rng(seed)
        search = SecondSearch.of(data.replace(groups=styles.groups), seed)
        held_out = HeldOut(data, styles, search.units.sample, rng)
        figures["real"] = bool(verdict_on(styles, data, held_out, search).real)
    return figures


def k_means(seed: int, data_seed: int, name: str) -> Figures:
    arrays = sets.game_arrays(100 * data_seed + seed, name)
    truth, features = arrays["episode_label"], sets.hand_picked_features(arrays, name)
    labels = KMeans(len(set(truth)), n_init=10, random_state=seed).fit_predict(features)
    return {"ARI": adjusted_rand_score(truth, labels)}


def _start(bench: Bench, make: Callable, *arguments: object, **options: str) -> list:
    return bench.start_few(searched, bench.data_seed, make, arguments, options)


def _row(name: str, runs: list) -> list[str]:
    real = f"{sum(values(runs, 'real'))} of {len(runs)}"
    counts = (each(runs, key, 0) for key in ("count", "found"))
    return [name, *counts, *(each(runs, key, 2) for key in ("ARI", "purity")), real]


def people(bench: Bench) -> None:
    runs = {f"avoiding, {n} routes": _start(bench, sets.avoiding, n) for n in ROUTES}
    runs["PushT, half of it bent"] = _start(bench, sets.bent_pusht)
    for name in GAMES:
        runs[f"{name}, by player"] = _start(bench, sets.game, name, group="player")
        runs[f"{name}, by match"] = _start(bench, sets.game, name)
    runs["idle openings"] = _start(bench, sets.idle_openings)
    header = "log | styles | true ones among them | ARI | purity | real"
    table("People's logs", header, (_row(*item) for item in runs.items()))
    peers = {name: bench.start_few(k_means, bench.data_seed, name) for name in GAMES}
    rows = ([name, each(own, "ARI", 2)] for name, own in peers.items())
    table("k-means on hand-picked features of each match, with the count", "game | ARI", rows)


def forks(bench: Bench) -> None:
    folder = bench.paths["hopper-medium"].parent
    logs = {
        "late fork": [sets.late_fork],
        "four uneven agents": [sets.uneven_agents, folder, bench.data_seed],
        "grid": [sets.game, "grid"],
    }
    runs = {
        f"{name}, {method}": _start(bench, *log, method=method)
        for name, log in logs.items()
        for method in ("em", "vq")
    }
    header = "log | styles | true ones among them | ARI | purity | real"
    table("Styles that are easy to miss", header, (_row(*item) for item in runs.items()))


def one_source(bench: Bench) -> None:
    folder = bench.paths["hopper-medium"].parent
    runs = {
        " ".join(agent): _start(bench, sets.one_agent, *agent, folder, bench.data_seed)
        for agent in AGENTS
    }
    for name, styles in (("people", 4), ("race", 4), ("grid", 2)):
        for style in range(styles):
            runs[f"{name} {style}"] = _start(bench, sets.one_player_style, name, style)
            if name in GAMES:
                own = _start(bench, sets.one_player_style, name, style, group="player")
                runs[f"{name} {style}, by player"] = own
    rows = ([name, each(own, "count", 0), each(own, "real", 0)] for name, own in runs.items())
    table("Logs of one source", "log | styles | real", rows)
    counts = np.concatenate([values(own, "count") for own in runs.values()])
    print(f"\n{(counts > 1).sum()} of {len(counts)} runs split a log.")


PARTS = (people, forks, one_source)
