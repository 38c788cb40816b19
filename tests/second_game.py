"""A kart race with human-like drivers: a game to check clustering on, and never to tune it on.

A match is one lap of a track of its own. An action is the stick, from -1 to 1, then the pedal
(0 brake, 1 coast, 2 accelerate) and the handbrake (0 or 1). The styles:

- a racer takes the inside of each bend, as fast as the tyres allow;
- a cruiser keeps to the middle of the road, at an easy pace;
- a bully drives into the nearest rival;
- a drifter slides through bends on the handbrake.

Skill sets a driver's pace, steadiness and reaction delay. Everybody holds inputs, lets go of the
controller now and then, and swerves for pick-ups that the log does not show.
"""

from dataclasses import dataclass

import numpy as np

STYLES = ("racer", "cruiser", "bully", "drifter")
SHARES = (0.45, 0.30, 0.20, 0.05)
RACER, CRUISER, BULLY, DRIFTER = range(4)
COLUMNS = ("lap", "speed", "offset", "slide", "bend", "bend_ahead", "rival_gap", "rival_offset")
BRAKE, COAST, ACCELERATE = range(3)
LAP = 120.0
STEP_LIMIT = 260
LOOK_AHEAD = 4.0
SHARP = 0.4  # A bend, from -1 to 1, that needs care.
NEAR = 5.0  # A rival within this distance can be reached.
TOUCH = (0.8, 0.25)  # Along the road, and across it.


class Races:
    """Every match at once. The road runs from an offset of -1 to 1."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._waves = rng.uniform(0.1, 0.3, (2, count)), rng.uniform(0, 2 * np.pi, (2, count))
        self.distance, self.speed, self.slide = np.zeros((3, count))
        self.offset = rng.choice([-0.6, -0.2, 0.2, 0.6], count)
        self.gap, self.rival = rng.uniform(2, 8, count), rng.uniform(-0.8, 0.8, count)

    def bend(self, ahead: float = 0.0) -> np.ndarray:
        rates, phases = self._waves
        return np.sin(rates * (self.distance + ahead) + phases).mean(0)

    def observe(self) -> np.ndarray:
        kart = self.distance / LAP, self.speed, self.offset, self.slide
        return np.column_stack([*kart, self.bend(), self.bend(LOOK_AHEAD), self.gap, self.rival])

    def step(self, actions: np.ndarray) -> None:
        (stick, pedal, handbrake), rng, count = actions.T, self._rng, len(actions)
        push = np.array([-0.07, 0.0, 0.06])[pedal.astype(int)]
        drag = 0.04 + 0.02 * handbrake + 0.08 * (np.abs(self.offset) > 1)
        self.speed = np.maximum((1 - drag) * self.speed + push, 0)
        outwards = (0.035 - 0.02 * handbrake) * self.bend() * self.speed**2
        self.slide = (0.6 + 0.15 * handbrake) * self.slide + 0.07 * stick * self.speed - outwards
        self.offset = np.clip(self.offset + self.slide, -1.3, 1.3)
        self.distance = self.distance + self.speed

        self.gap = self.gap + 0.45 - self.speed
        self.rival = np.clip(self.rival + rng.normal(0, 0.02, count), -0.8, 0.8)
        hit = (np.abs(self.gap) < TOUCH[0]) & (np.abs(self.rival - self.offset) < TOUCH[1])
        self.speed = np.where(hit, 0.8 * self.speed, self.speed)
        gone = hit | (self.gap < -2) | (self.gap > 15)
        self.gap = np.where(gone, rng.uniform(5, 12, count), self.gap)
        self.rival = np.where(gone, rng.uniform(-0.8, 0.8, count), self.rival)


@dataclass
class Drivers:
    """One for each match."""

    style: np.ndarray
    skill: np.ndarray
    zeal: np.ndarray  # How strongly the player shows their style.

    def intend(self, seen: np.ndarray, pickup: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`pickup` is the offset of a hidden goal, or NaN."""
        _, speed, offset, slide, bend, ahead, gap, rival = seen.T
        style, count, clumsiness = self.style, len(seen), 1 - self.skill
        near = (gap > -0.5) & (gap < NEAR)

        inside = self.zeal * np.clip(bend + ahead, -0.8, 0.8)
        line = np.array([1.1, 0.0, 0.15, 0.5])[style] * inside
        in_the_way = near & (np.abs(line - rival) < 0.4)
        line = np.where(in_the_way, rival + np.where(line > rival, 0.4, -0.4), line)
        line = np.where(near & (style == BULLY), rival, line)
        line = np.where(np.isnan(pickup), line, pickup).clip(-0.9, 0.9)
        stick = 1.3 * (line - offset) - 3 * slide + 0.5 * bend * speed
        stick += rng.normal(0, 0.08 + 0.2 * clumsiness)
        stick = np.where(np.abs(stick) < 0.08, 0, stick.clip(-1, 1))

        pace = np.array([1.1, 0.72, 1.0, 1.0])[style] * (0.8 + 0.3 * self.skill)
        pace *= 1 - np.array([0.3, 0.3, 0.3, 0.1])[style] * np.abs(ahead)
        pace += 0.2 * (near & (style == BULLY))
        pedal = np.digitize(pace - speed + rng.normal(0, 0.05, count), [-0.18, -0.02])

        sliding = (style == DRIFTER) & (np.abs(bend) > SHARP) & (rng.random(count) < self.zeal)
        panic = (np.abs(offset) > 0.95) & (rng.random(count) < 0.3 * clumsiness)
        return np.column_stack([stick, pedal, sliding | panic | (rng.random(count) < 0.01)])


def record(players: int = 200, seed: int = 0) -> dict[str, np.ndarray]:
    """Flat arrays with a row per step, and `episode_player` and `episode_label` per episode."""
    rng = np.random.default_rng(seed)
    styles = rng.permutation(np.digitize((np.arange(players) + 0.5) / players, np.cumsum(SHARES)))
    skills, zeals = rng.beta(2, 2, players), rng.uniform(0.7, 1.0, players)
    delays = np.rint(1 + 2 * (1 - skills) * rng.uniform(0.5, 1.2, players)).astype(int)
    holds = rng.uniform(0.25, 0.55, players)
    owners = rng.permutation(np.repeat(np.arange(players), rng.integers(3, 7, players)))
    count = len(owners)
    form = np.clip(skills[owners] + rng.normal(0, 0.07, count), 0, 1)
    races, drivers = Races(count, rng), Drivers(styles[owners], form, zeals[owners])

    observations = np.empty((STEP_LIMIT, count, len(COLUMNS)), np.float32)
    actions = np.empty((STEP_LIMIT, count, 3), np.float32)
    running = np.empty((STEP_LIMIT, count), bool)
    idle = np.array([0.0, COAST, 0.0])
    held, pickup = np.tile(idle, (count, 1)), np.full(count, np.nan)
    pause = rng.integers(0, 8, count)
    for step in range(STEP_LIMIT):
        observations[step], running[step] = races.observe(), races.distance < LAP
        seen = observations[np.maximum(step - delays[owners], 0), np.arange(count)]
        changes = rng.random(count) < np.where(np.isnan(pickup), 0.02, 0.08)
        fresh = np.where(np.isnan(pickup), rng.uniform(-0.9, 0.9, count), np.nan)
        pickup = np.where(changes, fresh, pickup)
        keeps = rng.random((count, 3)) < holds[owners, None]
        held = np.where(keeps, held, drivers.intend(seen, pickup, rng))
        pause = np.where(rng.random(count) < 0.004, rng.integers(5, 25, count), pause - 1)
        actions[step] = held = np.where(pause[:, None] > 0, idle, held)
        races.step(held)

    lengths = running.sum(0)
    last = np.isin(np.arange(lengths.sum()), lengths.cumsum() - 1)
    finished = np.repeat(races.distance >= LAP, lengths)
    return {
        "observations": observations.swapaxes(0, 1)[running.T],
        "actions": actions.swapaxes(0, 1)[running.T],
        "terminals": last & finished,
        "timeouts": last & ~finished,
        "episode_player": owners,
        "episode_label": styles[owners],
    }


def hand_picked_features(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """[episode, feature], standardised: pace, hugging the inside, closing on rivals, sliding."""
    _, speed, offset, _, bend, _, gap, rival = arrays["observations"].T
    ends = np.flatnonzero(arrays["terminals"] | arrays["timeouts"])
    starts = np.append(0, ends[:-1] + 1)

    def mean(values: np.ndarray, where: np.ndarray) -> np.ndarray:
        totals, counts = (
            np.add.reduceat(each, starts, dtype=float) for each in (values * where, where)
        )
        return totals / np.maximum(counts, 1)

    in_bend = np.abs(bend) > SHARP
    features = np.column_stack(
        [
            mean(speed, speed > 0.3),
            mean(offset * np.sign(bend), in_bend),
            mean(np.abs(offset - rival) < TOUCH[1], (gap > 0) & (gap < 3)),
            mean(arrays["actions"][:, 2], in_bend),
        ]
    )
    return (features - features.mean(0)) / features.std(0)
