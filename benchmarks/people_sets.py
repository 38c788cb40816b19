"""Makes logs whose true styles are known: logs of people, and logs of a single agent.

Each function that makes a log takes a seed, and returns the data and each episode's true style.
"""

import os
import sys
from pathlib import Path

import numpy as np
from locomotion_sets import cached_source

import unbraid
from unbraid.envs.datasets import DATASETS

# The kart race (`second_game`) and the synthetic logs are defined in tests/.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
import second_game
import synthetic

Arrays = dict[str, np.ndarray]
Labelled = tuple[unbraid.Trajectories, np.ndarray]

PLAYERS = 300
BEND = 100  # The distance by which `bent_pusht` shifts an episode's end, in pixels.
AGENT_EPISODES = 150
UNEVEN = {"sac": 200, "tqc": 50, "trpo": 20, "ppo": 8}  # The episodes of each agent.


def avoiding(seed: int, routes: int) -> Labelled:
    """Returns the human demonstrations of `routes` routes, sampled from the task's 24."""
    arrays = _shared("avoiding-human.npz")
    modes = arrays.pop("episode_mode")
    chosen = np.random.default_rng([seed, routes]).permutation(np.unique(modes))[:routes]
    return _labelled(_only(arrays | {"episode_label": modes}, np.isin(modes, chosen)))


def bent_pusht(seed: int) -> Labelled:
    """Adds a second style to half of PushT's episodes.

    In the last third of those episodes, the pusher, its target and the block are shifted.
    """
    arrays, rng = _shared("pusht-human.npz"), np.random.default_rng(seed)
    owners = _owners(arrays)
    lengths, angle = np.bincount(owners), rng.uniform(0, 2 * np.pi)
    bent = rng.permutation(len(lengths)) % 2
    done = (np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]) / (lengths[owners] - 1)
    shifts = np.outer(BEND * bent[owners] * (3 * done - 2).clip(0), [np.cos(angle), np.sin(angle)])
    arrays["observations"][:, :4] += np.tile(shifts, 2)
    arrays["actions"] += shifts
    return _labelled(arrays | {"episode_label": bent})


def game_arrays(seed: int, name: str) -> Arrays:
    if name == "race":
        return second_game.record(PLAYERS, seed)
    return DATASETS[name].record(DATASETS[name].episodes, seed)


def game(seed: int, name: str) -> Labelled:
    return _labelled(game_arrays(seed, name))


def hand_picked_features(arrays: Arrays, name: str) -> np.ndarray:
    """Returns standardised features that were chosen knowing the styles, as [episode, feature]."""
    if name == "race":
        return second_game.hand_picked_features(arrays)
    player, coin, monster = np.hsplit(arrays["observations"], 3)
    distances = [np.linalg.norm(player - place, axis=1) for place in (coin, monster, 0.5)]
    owners, steps = _owners(arrays), (*distances, arrays["actions"] == 5)
    features = np.column_stack([np.bincount(owners, each) / np.bincount(owners) for each in steps])
    return (features - features.mean(0)) / features.std(0)


def late_fork(seed: int) -> Labelled:
    return synthetic.fork(parting=0.85, seed=seed)


def idle_openings(seed: int) -> Labelled:
    data, labels = synthetic.fork(episodes=24, seed=seed)
    return synthetic.with_idle_openings(data, seed), labels


def one_player_style(seed: int, name: str, style: int) -> Labelled:
    """Returns the episodes of one scripted style, with the game's full range of skill."""
    arrays = game_arrays(seed, name)
    return _labelled(
        _only(arrays, np.unique(arrays["episode_label"], return_inverse=True)[1] == style)
    )


def one_agent(seed: int, task: str, source: str, folder: Path, data_seed: int) -> Labelled:
    """Returns a random subset of one locomotion agent's episodes."""
    arrays = cached_source(task, source, folder, data_seed)
    count = _owners(arrays).max() + 1
    kept = np.random.default_rng(seed).permutation(count) < max(AGENT_EPISODES, count // 2)
    return _labelled(_only(arrays | {"episode_label": np.zeros(count, int)}, kept))


def uneven_agents(seed: int, folder: Path, data_seed: int) -> Labelled:
    """Returns a log of four Hopper agents, with very unequal numbers of episodes."""
    parts = []
    for label, (source, episodes) in enumerate(UNEVEN.items()):
        arrays = cached_source("hopper", source, folder, data_seed)
        count = _owners(arrays).max() + 1
        kept = np.random.default_rng(seed).permutation(count) < episodes
        parts.append(_only(arrays | {"episode_label": np.full(count, label)}, kept))
    return _labelled({key: np.concatenate([part[key] for part in parts]) for key in parts[0]})


def shared_file(name: str) -> Path:
    return Path(os.environ["UNBRAID_DATA"], "files", name)


def _shared(name: str) -> Arrays:
    return dict(np.load(shared_file(name)))


def _owners(arrays: Arrays) -> np.ndarray:
    """Each step's episode."""
    if "episode_id" in arrays:
        return np.unique(arrays["episode_id"], return_inverse=True)[1]
    lasts = arrays["terminals"] | arrays["timeouts"]
    return lasts.cumsum() - lasts


def _only(arrays: Arrays, episodes: np.ndarray) -> Arrays:
    steps = episodes[_owners(arrays)]
    return {key: own[steps if len(own) == len(steps) else episodes] for key, own in arrays.items()}


def _labelled(arrays: Arrays) -> Labelled:
    """Separates the true labels from the data. The player is the only metadata that is kept."""
    labels = np.unique(arrays["episode_label"], return_inverse=True)[1]
    steps = {key: own for key, own in arrays.items() if len(own) > len(labels)}
    players = {"player": arrays["episode_player"]} if "episode_player" in arrays else None
    return unbraid.Trajectories.from_arrays(**steps, metadata=players), labels
