"""Three scripted players of Space Invaders, and their dataset.

The players read the console's RAM, but use only what a single frame shows. They ignore the shots,
which flicker and can be absent from every recorded frame.
"""

from dataclasses import dataclass

import numpy as np

from unbraid.envs.atari import make_atari
from unbraid.io.readers.decoding import ATARI_ACTIONS, ATARI_FRAME

GAME = "ALE/SpaceInvaders-v5"
STEP_LIMIT = 500
EPSILON_RANGE = (0.05, 0.2)
# These are RAM addresses. Each row of aliens is a byte, with a bit for each column that is alive.
CANNON_X, ALIENS_X, ALIEN_ROWS = 28, 26, slice(18, 24)
# These are in screen pixels.
COLUMN_GAP, MIDDLE_OF_MARCH, NEAR = 16, 36, 3
# These are ALE's action ids for left, stay and right.
MOVES, FIRING_MOVES = (4, 0, 3), (12, 1, 11)


@dataclass(frozen=True)
class Player:
    home: int
    fire_chance_under_alien: float
    fire_chance: float

    def act(self, ram: np.ndarray, rng: np.random.Generator) -> int:
        cannon, aliens = int(ram[CANNON_X]), int(ram[ALIENS_X])
        # The patrol follows the aliens' position, so one frame determines its direction.
        gap = self.home + np.clip(aliens - MIDDLE_OF_MARCH, -14, 14) // 2 - cannon
        direction = 1 if abs(gap) <= NEAR else 1 + np.sign(gap)
        alive = np.bitwise_or.reduce(ram[ALIEN_ROWS])
        columns = aliens + COLUMN_GAP * np.flatnonzero(np.unpackbits(alive, bitorder="little"))
        under = (np.abs(columns - cannon) <= NEAR + 1).any()
        fires = rng.random() < (self.fire_chance_under_alien if under else self.fire_chance)
        return (FIRING_MOVES if fires else MOVES)[direction]


PLAYERS = (Player(44, 1, 1), Player(76, 1, 0), Player(108, 0.05, 0.05))


def record_invaders(episodes: int, seed: int) -> dict[str, np.ndarray]:
    """Returns flat arrays. `episode_label` is 0, 1 or 2 for the left, middle or right player."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(episodes) % len(PLAYERS))
    rows = []
    with make_atari(GAME, ATARI_FRAME, max_episode_steps=STEP_LIMIT) as game:
        console = game.get_wrapper_attr("ale")
        for label in labels:
            epsilon = rng.uniform(*EPSILON_RANGE)
            observation, _ = game.reset(seed=int(rng.integers(2**31)))
            ended = False
            while not ended:
                action = PLAYERS[label].act(console.getRAM(), rng)
                if rng.random() < epsilon:
                    action = int(rng.integers(ATARI_ACTIONS))
                next_frame, reward, terminal, timeout, _ = game.step(action)
                rows.append((observation, action, np.float32(float(reward)), terminal, timeout))
                observation, ended = next_frame, terminal or timeout
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return {**columns, "episode_label": labels}
