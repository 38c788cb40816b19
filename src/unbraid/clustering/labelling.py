"""The E-step on any episodes, from what a `Styles` keeps."""

from collections.abc import Sequence

import numpy as np

from unbraid.clustering.e_step import EStep, posterior_from
from unbraid.clustering.embedding.discriminant import Discriminant
from unbraid.clustering.geometry import means_of
from unbraid.clustering.occupancy import embed_all, occupancy_score
from unbraid.clustering.sample import players_of
from unbraid.clustering.styles import Styles
from unbraid.clustering.switching.forward_backward import smoothed
from unbraid.data.chunks import map_episodes
from unbraid.data.indexing import rows_within, spread_rows
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.policy.policy import Policy
from unbraid.training.cloning import layers_of
from unbraid.training.likelihoods import log_likelihood_table

MIN_ROWS = 40


def evidence_of(
    data: Trajectories,
    clones: Sequence[Policy],
    e_step: EStep,
    near: np.ndarray,
    most_rows: int | None = None,
) -> np.ndarray:
    """[episode, style]: the log posterior, up to a constant. Every step must have an action.

    A player's episodes get the evidence of them all, and `near` is the player's already.
    With `most_rows`, long episodes are judged by some of their steps.
    """
    networks, most = list(map(layers_of, clones)), 0
    if most_rows and data.steps > most_rows:
        most = rows_within(data.lengths, most_rows, MIN_ROWS)

    def evidence(part: Trajectories, _: slice) -> np.ndarray:
        rows, counts = np.arange(part.steps), part.lengths
        if most:
            rows, counts = spread_rows(part, np.arange(part.episodes), most, MIN_ROWS // 2)
        return e_step.evidence(log_likelihood_table(part, networks, rows), counts, np.zeros(1))

    found, players = map_episodes(data, evidence), players_of(data)
    if data.groups:
        found = (np.bincount(players)[:, None] * means_of(found, players, np.ones(len(found))))[
            players
        ]
    return found if e_step.posterior == "paper" else found + e_step.occupancy_weight * near


def pooled_occupancy_score(
    discriminant: Discriminant, features: np.ndarray, data: Trajectories
) -> np.ndarray:
    """[episode, style], from all the episodes of its player."""
    players = players_of(data)
    return discriminant.occupancy_score(
        means_of(discriminant.points(features), players, data.lengths)
    )[players]


def timeline_of(styles: Styles, data: Trajectories) -> Timeline:
    """Styles that never switched in their own logs are not taken to switch in others."""
    if styles.transitions is None or np.diag(styles.transitions).min() == 1:
        return Timeline.of_episodes(data.lengths, posterior_of(styles, data))
    return smoothed(data, styles.clones, styles.transitions, styles.e_step.tempering)


def posterior_of(styles: Styles, data: Trajectories) -> np.ndarray:
    """`data` is in the styles' spaces. An episode without actions is its player's, or anyone's."""
    posterior = np.full((data.episodes, styles.count), 1 / styles.count)
    players = players_of(data)
    if data.action_known.any():
        acted, judged = data.with_known_actions()
        if found := styles.discriminant:
            near = pooled_occupancy_score(found, found.views.of(acted), acted)
        else:  # Before format version 5.
            near = occupancy_score(embed_all(acted, styles.frequencies), styles.centres)
        evidence = evidence_of(acted, styles.clones, styles.e_step, near)
        posterior[players[judged]] = posterior_from(evidence)
    return posterior[players]
