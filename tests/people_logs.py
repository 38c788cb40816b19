"""Small logs with people's habits, whose right answers are known."""

import numpy as np

import unbraid

LENGTH = 40


def from_episodes(observations, actions, **more):
    """Each array has the axes [episode, step, ...]."""
    ids = np.repeat(np.arange(len(actions)), [len(episode) for episode in actions])
    rewards = {"rewards": np.concatenate(more.pop("rewards"))} if "rewards" in more else {}
    arrays = map(np.concatenate, (observations, actions))
    return unbraid.Trajectories.from_arrays(*arrays, episode_id=ids, **rewards, **more)


def held_keys(episodes=48):
    """Players hold each of four keys for exactly four steps. The first state is a cue.

    After a positive cue, key 2 is never pressed. Player `i` of 12 picks key 0, which pays, with a
    chance that rises with `i`.
    """
    rng, skills = np.random.default_rng(0), np.arange(episodes) % 12 / 11
    states, keys = np.zeros((episodes, LENGTH, 1)), np.empty((episodes, LENGTH // 4), int)
    states[:, 0, 0] = np.where(np.arange(episodes) // 12 % 2, 1, -1)
    for episode, index in np.ndindex(keys.shape):
        odds = np.array([0.2 + 4 * skills[episode], 1, states[episode, 0, 0] < 0, 1.0])
        odds[keys[episode, index - 1] if index else []] = 0
        keys[episode, index] = rng.choice(4, p=odds / odds.sum())
    keys = keys.repeat(4, axis=1)
    players = {"player": np.arange(episodes) % 12}
    return from_episodes(states, keys, rewards=1.0 * (keys == 0), metadata=players)


def idle_start():
    """One player waits for 5 to 40 steps at x = 0, and then walks right for 30."""
    waits = np.random.default_rng(0).integers(5, 41, 24)
    steps = [np.arange(wait + 30) - wait for wait in waits]
    observations = [(each.clip(0) / 30)[:, None] for each in steps]
    return from_episodes(observations, [np.where(each < 0, "wait", "right") for each in steps])


def around_a_post(episodes=24):
    """A hand follows absolute targets from y = 0 to 1, to the left or right of a post at x = 0."""
    rng, times = np.random.default_rng(0), np.linspace(0, 1, LENGTH + 1)
    widths = np.where(np.arange(episodes) % 2, 1, -1) * rng.uniform(0.4, 0.6, episodes)
    xs = widths[:, None] * np.sin(np.pi * times) + rng.normal(0, 0.02, (episodes, 1)) * times
    paths = np.stack(np.broadcast_arrays(xs, times), -1)
    return from_episodes(paths[:, :-1], paths[:, 1:])
