"""Small logs whose true styles are known. Each maker returns the data and its labels."""

import numpy as np

from unbraid import Trajectories


def as_data(observations, actions, rewards=None, terminal=False):
    """From arrays shaped [episode, step, ...]."""
    episodes, length = observations.shape[:2]
    last = np.tile(np.arange(length) == length - 1, episodes)
    return Trajectories.from_arrays(
        observations.reshape(episodes * length, -1),
        actions.reshape(episodes * length, *actions.shape[2:]),
        rewards=None if rewards is None else rewards.ravel(),
        **{"terminals" if terminal else "timeouts": last},
    )


def rolled_out(start, act, move, length):
    state, states, actions = start, [], []
    for _ in range(length):
        states.append(state)
        actions.append(act(state))
        state = move(state, actions[-1])
    return np.stack(states, 1), np.stack(actions, 1)


def linear_styles(sizes, length=60, spread=0.5, seed=0):
    """Each style steers a noisy point by a matrix of its own. Style 0 is paid the most."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    gains = spread * rng.normal(size=(len(sizes), 4, 2))[labels]
    states, actions = rolled_out(
        rng.normal(size=(len(labels), 4)),
        lambda state: np.einsum("eo,eoa->ea", state, gains) + rng.normal(0, 0.3, (len(state), 2)),
        lambda state, action: (
            0.7 * state + 0.1 * np.tanh(np.tile(action, 2)) + rng.normal(0, 0.6, state.shape)
        ),
        length,
    )
    rewards = -labels[:, None] + rng.normal(0, 0.1, states.shape[:2])
    return as_data(states, actions, rewards), labels


def fork(episodes=120, length=60, noise=0.2, turn=1.0, parting=0.5, seed=0):
    """Everyone walks east along a road; from `parting` on, half bear north and half south."""
    rng = np.random.default_rng(seed)
    labels = np.arange(episodes) % 2

    def act(state):
        sideways = np.where(state[:, 0] > parting, turn * (2 * labels - 1), -5 * state[:, 1])
        return np.stack([np.ones(episodes), sideways], 1) + rng.normal(0, noise, state.shape)

    start = rng.normal(0, 0.01, (episodes, 2))
    states, actions = rolled_out(start, act, lambda state, action: state + action / length, length)
    return as_data(states, actions), labels


def with_idle_openings(data, seed=0):
    """Each episode stands still at first, for up to twice its length."""
    waits = np.random.default_rng(seed).integers(0, 2 * data.lengths)
    repeats = np.ones(data.steps, int)
    repeats[data.starts] += waits
    rows = np.repeat(np.arange(data.steps), repeats)
    moving = np.diff(rows, append=data.steps) > 0
    actions = data.action_space.decode(data.encoded_actions())[rows] * moving[:, None]
    episodes = data.per_step(np.arange(data.episodes))[rows]
    return Trajectories.from_arrays(
        data.arrays.numbers.latest[:][rows], actions, episode_id=episodes
    )


def discrete_fork(episodes=200, length=30, careless=0.1, seed=0):
    """The fork on a lattice, with a share of random moves."""
    rng = np.random.default_rng(seed)
    labels = np.arange(episodes) % 2
    moves = np.array([[1, 0], [1, 1], [1, -1]])

    def act(state):
        back_to_road = np.sign(-state[:, 1]).astype(int) % 3
        intended = np.where(state[:, 0] >= length // 2, 1 + labels, back_to_road)
        return np.where(rng.random(episodes) < careless, rng.integers(0, 3, episodes), intended)

    start = np.zeros((episodes, 2))
    states, actions = rolled_out(start, act, lambda state, action: state + moves[action], length)
    return as_data(states, actions), labels


def curved_pair(episodes=200, length=50, seed=0):
    """Two styles with the same best linear fit and the same states."""
    rng = np.random.default_rng(seed)
    labels = np.arange(episodes) % 2
    states = rng.normal(size=(episodes, length, 3))
    means = (2 * labels[:, None] - 1) * np.tanh(states[..., 0] * states[..., 1])
    return as_data(states, (means + rng.normal(0, 0.2, means.shape))[..., None]), labels


def one_style_two_homes(episodes=120, length=50, seed=0):
    """One controller, started in two places far apart."""
    rng = np.random.default_rng(seed)
    start = rng.normal(0, 0.3, (episodes, 2)) + 5 * rng.choice([-1, 1], (episodes, 1))
    states, actions = rolled_out(
        start,
        lambda state: -0.2 * state + rng.normal(0, 0.3, state.shape),
        lambda state, action: state + 0.05 * action,
        length,
    )
    return as_data(states, actions), np.zeros(episodes, int)


def continuum(episodes=200, length=60, seed=0):
    """One style whose gain varies smoothly from episode to episode."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(episodes, length, 2))
    gains = rng.uniform(0.5, 1.5, (episodes, 1, 1))
    actions = gains * states + rng.normal(0, 0.3, states.shape)
    return as_data(states, actions), np.zeros(episodes, int)


def taking_turns(episodes=30, length=300, count=2, discrete=False, seed=0):
    """Styles that hand over every 60 to 140 steps; style k earns k. The labels are the steps'."""
    rng = np.random.default_rng(seed)
    steps = episodes * length
    turns = rng.integers(60, 141, steps // 60)
    labels = np.repeat(rng.integers(1, count, len(turns)).cumsum() % count, turns)[:steps]
    states = rng.normal(size=(steps, 3))
    actions = np.einsum("so,soa->sa", states, 0.7 * rng.normal(size=(count, 3, 3))[labels])
    actions += rng.normal(0, 0.3, actions.shape)
    actions = actions.argmax(1) if discrete else actions
    columns = (states, actions, labels.astype(float))
    return as_data(*(each.reshape(episodes, length, *each.shape[1:]) for each in columns)), labels
