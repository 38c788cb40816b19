"""Trials of the policies that are trained on people's logs. Each plays through `Policy.player`."""

import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
import people_sets as sets
from avoiding import Avoiding
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_score
from trials import Figures

import unbraid
from unbraid.envs import arena

PUSHT_GAMES = 200
AVOIDING_GAMES = 480
MATCHES = 300
SKILLS = (0.1, 0.5, 0.9)
WINDOW = 50

Match = tuple[np.ndarray, np.ndarray, np.ndarray]  # Observations, actions and rewards.


def pusht(seed: int, policy: str | None = None) -> Figures:
    """The styles take turns. The games' seeds differ from those that the defaults were tuned on."""
    run, figures = _fit(sets.shared_file("pusht-human.npz"), seed, policy=policy)
    env = gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="state")
    games = range(10_000 * (seed + 1), 10_000 * (seed + 1) + PUSHT_GAMES)
    best = np.array([max(play(run.policy(x % run.styles.count), env, x)[0]) for x in games])
    figures |= step_costs(run, env.reset(seed=0)[0])
    return figures | {"highest reward": best.mean(), "success": np.mean(best == 1)}


def avoiding(seed: int, policy: str | None = None) -> Figures:
    path = sets.shared_file("avoiding-human.npz")
    (run, figures), env = _fit(path, seed, policy=policy), Avoiding(dict(np.load(path)))
    games = [play(run.policy(x % run.styles.count), env, x) for x in range(AVOIDING_GAMES)]
    routes = [info["route"] for rewards, info in games if rewards[-1]]
    return figures | {"success": len(routes) / len(games), "routes": len(set(routes))}


def people(seed: int, data_seed: int, group: str | None, policy: str | None = None) -> Figures:
    """Compares each style's policy with its players. All returns are scaled to a full match."""
    arrays = sets.game_arrays(100 * data_seed + seed, "people")
    run, figures = _fit(
        sets.game(100 * data_seed + seed, "people")[0], seed, group=group, policy=policy
    )
    ends = np.flatnonzero(arrays["timeouts"])[:-1] + 1
    columns = (np.split(arrays[key], ends) for key in ("observations", "actions", "rewards"))
    recorded = list(zip(*columns, strict=True))
    for style in range(run.styles.count):
        members = np.flatnonzero(run.styles.labels == style)
        theirs, ours = [recorded[i] for i in members], play_matches(run.policy(style), seed)
        found = {f"their {key}": value for key, value in _habits(theirs).items()} | _habits(ours)
        found["told apart"] = told_apart(theirs[:MATCHES], ours[: len(theirs)])
        players = arrays["episode_player"][members]
        returns = [
            _habits([theirs[i] for i in np.flatnonzero(players == name)])["return"]
            for name in np.unique(players)
        ]
        for skill in SKILLS if run.policy(style).dial else ():
            matches = play_matches(run.policy(style, skill=skill), seed)
            observations, actions, _ = map(np.concatenate, zip(*matches, strict=True))
            ids = np.repeat(np.arange(MATCHES), arena.STEP_LIMIT)
            new = unbraid.Trajectories.from_arrays(observations, actions, episode_id=ids)
            found[f"own style {skill}"] = np.mean(run.label(new, progress=False).labels == style)
            found[f"return {skill}"] = _habits(matches)["return"]
            found[f"their return {skill}"] = np.quantile(returns, skill)
        names, counts = np.unique(arrays["episode_label"][members], return_counts=True)
        figures |= {f"{names[counts.argmax()]} {key}": value for key, value in found.items()}
    return figures | step_costs(run, arrays["observations"][0])


def play(policy: unbraid.Policy, env: gymnasium.Env, seed: int) -> tuple[list[float], Any]:
    """Returns an episode's rewards, and its last `info`."""
    player, (observation, info) = policy.player(seed=seed), env.reset(seed=seed)
    rewards, ends = [], []
    while not any(ends):
        observation, reward, *ends, info = env.step(player.act(observation))
        rewards.append(float(reward))
    return rewards, info


def play_matches(policy: unbraid.Policy, seed: int) -> list[Match]:
    """Plays all the matches of the people game at once."""
    rng, player, steps = np.random.default_rng([seed, 1]), policy.player(seed=seed), []
    positions = rng.random((MATCHES, 3, 2))
    for _ in range(arena.STEP_LIMIT):
        keys = player.act(observations := arena.observe(positions))
        positions, rewards = arena.step_games(positions, keys, rng)
        steps.append((observations, keys, rewards.sum(1)))
    return list(zip(*(np.stack(column, 1) for column in zip(*steps, strict=True)), strict=True))


def told_apart(theirs: list[Match], ours: list[Match]) -> float:
    """Unlike the classifier of `unbraid evaluate`, this one has features that suit the game."""
    rows = []
    for match, pair in enumerate(zip(theirs, ours, strict=True)):
        for start in range(0, len(pair[0][1]) - WINDOW + 1, WINDOW):
            for side, (observations, actions, _) in enumerate(pair):
                seen, keys = (x[start : start + WINDOW] for x in (observations, actions))
                (player, *others), holds = np.hsplit(seen, 3), _holds(keys)
                distances = [np.linalg.norm(player - other, axis=1).mean() for other in others]
                counts = np.bincount(keys, minlength=6), np.bincount(holds.clip(0, 8), minlength=9)
                features = *counts, seen.mean(0), seen.std(0), distances, len(holds), holds.max()
                rows.append((np.hstack(features), side, match))
    features, sides, matches = map(np.array, zip(*rows, strict=True))
    classifier, folds = HistGradientBoostingClassifier(max_iter=50, max_depth=4), GroupKFold(4)
    return cross_val_score(classifier, features, sides, groups=matches, cv=folds).mean()


def step_costs(run: unbraid.Run, observation: np.ndarray) -> Figures:
    """Returns the milliseconds of a slow step (the 95th percentile), and ONNX's largest error."""
    with tempfile.TemporaryDirectory() as folder:
        run.export(0, path := Path(folder, "bot.onnx"), stateful=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
    inputs = {port.name: np.zeros((1, *port.shape[1:]), "f") for port in session.get_inputs()}
    if "noise" not in inputs:
        return {}
    inputs |= {"observation": np.float32([observation])}
    inputs |= {"skill": -np.ones((1, 1), "f")} if "skill" in inputs else {}
    player, rng, rows = run.policy(0).player(seed=0), np.random.default_rng(0), []
    for _ in range(1000):
        inputs["noise"] = np.float32(rng.standard_normal(inputs["noise"].shape))
        start = time.perf_counter()
        expected = player.act(observation)
        middle = time.perf_counter()
        action, inputs["memory"] = session.run(["action", "next_memory"], inputs)
        rows.append((middle - start, time.perf_counter() - middle, np.abs(action - expected).max()))
    numpy_ms, onnx_ms, _ = 1000 * np.quantile(rows, 0.95, axis=0)
    return {"NumPy ms": numpy_ms, "ONNX ms": onnx_ms, "ONNX error": np.max(rows, 0)[2]}


def _fit(data: Any, seed: int, **options: Any) -> tuple[unbraid.Run, Figures]:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        run = unbraid.fit(data, out=out, seed=seed, progress=False, **options)
    return run, {"seconds": time.perf_counter() - start, "styles": run.styles.count}


def _habits(matches: list[Match]) -> Figures:
    holds = np.concatenate([_holds(actions) for _, actions, _ in matches])
    mean_reward = np.concatenate([rewards for *_, rewards in matches]).mean()
    figures = {"hold": holds.mean(), "taps": np.mean(holds == 1)}
    return figures | {"return": arena.STEP_LIMIT * mean_reward}


def _holds(keys: np.ndarray) -> np.ndarray:
    return np.diff([-1, *np.flatnonzero(np.diff(keys)), len(keys) - 1])
