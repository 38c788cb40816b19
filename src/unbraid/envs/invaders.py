"""Three scripted players of Space Invaders, and the dataset that mixes them.

They read the console's memory, but only for what a single frame shows. None minds the shots, which
flicker, so that every fourth frame can miss them for a whole game.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.envs.atari import make_atari
from unbraid.io.readers.decoding import ATARI_ACTIONS, ATARI_FRAME

GAME = "ALE/SpaceInvaders-v5"
STEP_LIMIT = 500
RANDOM_SHARE = (0.05, 0.2)
# Addresses. Each row of aliens is a byte, with a bit for each column that is alive.
CANNON_X, ALIENS_X, ALIEN_ROWS = 28, 26, slice(18, 24)
# In the screen's pixels.
COLUMN_GAP, MIDDLE_OF_MARCH, NEAR = 16, 36, 3
# ALE's ids of left, stay and right.
MOVES, FIRING_MOVES = (4, 0, 3), (12, 1, 11)


@dataclass(frozen=True)
class Player:
    home: int
    # The chances that it fires.
    under_alien: float
    elsewhere: float

    def act(self, memory: np.ndarray, rng: np.random.Generator) -> int:
        cannon, aliens = int(memory[CANNON_X]), int(memory[ALIENS_X])
        # It patrols in step with the aliens' march, so its direction needs no memory.
        gap = self.home + np.clip(aliens - MIDDLE_OF_MARCH, -14, 14) // 2 - cannon
        direction = 1 if abs(gap) <= NEAR else 1 + np.sign(gap)
        alive = np.bitwise_or.reduce(memory[ALIEN_ROWS])
        columns = aliens + COLUMN_GAP * np.flatnonzero(np.unpackbits(alive, bitorder="little"))
        under = (np.abs(columns - cannon) <= NEAR + 1).any()
        fires = rng.random() < (self.under_alien if under else self.elsewhere)
        return (FIRING_MOVES if fires else MOVES)[direction]


PLAYERS = (Player(44, 1, 1), Player(76, 1, 0), Player(108, 0.05, 0.05))


def record_invaders(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Flat arrays. `episode_label` is 0 for the left player, 1 for the middle, 2 for the right."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(episodes) % len(PLAYERS))
    rows = []
    with make_atari(GAME, ATARI_FRAME, max_episode_steps=STEP_LIMIT) as game:
        console = game.get_wrapper_attr("ale")
        for label in labels:
            random_share = rng.uniform(*RANDOM_SHARE)
            observation, _ = game.reset(seed=int(rng.integers(2**31)))
            ended = False
            while not ended:
                action = PLAYERS[label].act(console.getRAM(), rng)
                if rng.random() < random_share:
                    action = int(rng.integers(ATARI_ACTIONS))
                following, reward, terminal, timeout, _ = game.step(action)
                rows.append((observation, action, np.float32(float(reward)), terminal, timeout))
                observation, ended = following, terminal or timeout
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return {**columns, "episode_label": labels}
