"""Measures each player's skill from their returns, and trains the skill dials on it."""

from typing import NamedTuple

import numpy as np

from unbraid.data.chunks import map_episodes
from unbraid.data.indexing import ragged_arange
from unbraid.data.trajectories import Trajectories
from unbraid.errors import abridged
from unbraid.learners.style_cloner import StyleCloner
from unbraid.models.policy_model import PolicyModel, Weights
from unbraid.policy.dial import SKILLS, Dial
from unbraid.training.loop import Trainer

MAX_CODE = 3.0  # A code is a number of standard deviations from the style's mean score.
MAX_EXAGGERATION = 0.6
# Without groups, a score already reflects the episode's own good and bad actions.
MAX_TILT, MAX_UNGROUPED_TILT = 1.25, 0.75
MAX_WEIGHT = 4.0
STEPS_FRACTION = 0.5  # A dial starts from the trained policy, so it needs fewer steps.


class Skills(NamedTuple):
    of_episodes: np.ndarray  # The code of each episode's player.
    tilts: np.ndarray  # The power to which each episode's advantage weights are raised.
    dials: np.ndarray  # [style, skill]: the code that makes a style play at each of `SKILLS`.


def train_dials(
    cloner: StyleCloner, model: PolicyModel, labels: np.ndarray, trainer: Trainer, weights: Weights
) -> list[Dial]:
    """Trains `model` further, with the codes as an input. `weights` favour the better actions."""
    data = cloner.data
    skills = measure_skills(data, labels)
    if flat := np.flatnonzero(~skills.dials.any(1)).tolist():
        note = f"Scores do not vary in style {abridged(flat)}, so its skill dial does nothing."
        trainer.monitor.note(note)

    def tilted(rows: np.ndarray) -> np.ndarray:
        logs = np.log(np.clip(weights(rows), 1 / MAX_WEIGHT, MAX_WEIGHT))
        return np.exp(logs * skills.tilts[data.episode_of(rows)]).clip(max=MAX_WEIGHT)

    model = model.with_extra_input()
    trainer = trainer._replace(steps=max(int(STEPS_FRACTION * trainer.steps), 1))
    model = cloner.train("training the dial", model, trainer, tilted, skills.of_episodes)
    policies = model.policies(data, cloner.examples.constants)
    return [Dial(x.network, codes) for x, codes in zip(policies, skills.dials, strict=True)]


def measure_skills(data: Trajectories, labels: np.ndarray) -> Skills:
    """Without groups, each episode counts as a player of its own."""
    players = data.groups.of_episodes if data.groups else np.arange(data.episodes)
    halves, max_tilt = _halves(data, players), MAX_TILT if data.groups else MAX_UNGROUPED_TILT
    (codes, tilts), dials = np.zeros((2, data.episodes), np.float32), []
    for style in range(labels.max() + 1):
        members = labels == style
        _, owners = np.unique(players[members], return_inverse=True)
        totals = np.zeros((owners.max() + 1, 2, 2))
        np.add.at(totals, owners, halves[members])
        scores = np.divide(*totals.sum(1).T)
        spread = scores.std() if _varies(scores) else np.inf
        scores = ((scores - scores.mean()) / spread).clip(-MAX_CODE, MAX_CODE)
        # Part of a score is luck, which leaves the actions of good and bad players more alike
        # than their scores. The dial makes up for that in two ways. It favours the better actions
        # of good players and the worse actions of bad ones, and it exaggerates the codes.
        luck = 1 - reliability(totals)
        codes[members] = scores[owners]
        tilts[members] = max_tilt * luck**2 * scores[owners]
        dials.append(percentile_codes(scores) * (1 + MAX_EXAGGERATION * luck**4))
    return Skills(codes, tilts, np.array(dials, np.float32))


def percentile_codes(scores: np.ndarray) -> np.ndarray:
    """Returns the scores' quantiles. Above 1, they rise as they do from the median to the best."""
    median, best = np.quantile(scores, [0.5, 1])
    return np.quantile(scores, SKILLS.clip(0, 1)) + 2 * (best - median) * (SKILLS - 1).clip(0)


def reliability(totals: np.ndarray) -> float:
    """Returns the fraction of the scores' variance that is not luck, or 1 if that is unknown.

    `totals` is [player, half, (return, exposure)]. This is the Spearman-Brown formula.
    """
    totals = totals[(totals[..., 1] > 0).all(1)]
    scores = totals[..., 0] / totals[..., 1]
    if len(scores) < 3 or not all(map(_varies, scores.T)):
        return 1.0
    correlation = float(np.corrcoef(scores.T)[0, 1])
    # A few players can agree by chance, so one standard error is subtracted.
    correlation = max(correlation - (1 - correlation**2) / (len(scores) - 2) ** 0.5, 0)
    return 2 * correlation / (1 + correlation)


def _varies(values: np.ndarray) -> bool:
    return bool(np.ptp(values) > 1e-6 * np.abs(values).max())


def _halves(data: Trajectories, players: np.ndarray) -> np.ndarray:
    """Divides each episode's return and exposure between two halves of its player's play.

    A score is a return per unit of exposure. A truncated episode could have gone on earning, so
    its exposure is in proportion to its length. That of any other episode is 1.
    """
    assert data.returns is not None
    # If only the last step pays, or every step pays the same, a longer episode has no head start.
    finals = data.step_rewards(data.starts + data.lengths - 1)
    has_rates = (data.returns != finals).any() and _varies(data.returns / data.lengths)
    scaled = (~data.terminated & has_rates) | (data.episode_fractions < 1)
    usual_length = data.lengths[scaled].mean() if scaled.any() else 1
    exposures = np.where(scaled, data.lengths / usual_length, 1)

    def first_half(chunk: Trajectories, _: slice) -> np.ndarray:
        is_early = 2 * ragged_arange(chunk.lengths) < chunk.per_step(chunk.lengths - 1)
        return np.add.reduceat(chunk.step_rewards() * is_early, chunk.starts)

    wholes = np.column_stack([data.returns, exposures])
    if data.groups:  # The halves are every other episode of the player.
        firsts = wholes * (np.argsort(np.argsort(players, kind="stable")) % 2)[:, None]
    else:
        firsts = np.column_stack([map_episodes(data, first_half), exposures / 2])
    return np.stack([firsts, wholes - firsts], 1)
