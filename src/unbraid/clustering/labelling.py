"""The E-step on any episodes, from what a `Styles` keeps."""

from collections.abc import Sequence

import numpy as np

from unbraid.clustering.likelihoods import log_likelihoods_of
from unbraid.clustering.sample import rows_within, spread_rows
from unbraid.clustering.styles import Styles
from unbraid.clustering.switching.chain import smoothed
from unbraid.clustering.timeline import Timeline
from unbraid.clustering.visits import closeness, embed_all
from unbraid.clustering.weighing import Weighing, posterior_from
from unbraid.data.parts import for_episodes
from unbraid.data.trajectories import Trajectories
from unbraid.policy.policy import Policy
from unbraid.training.cloning import layers_of

LEAST_ROWS = 40


def evidence_of(
    data: Trajectories,
    clones: Sequence[Policy],
    weighing: Weighing,
    near: np.ndarray,
    most_rows: int | None = None,
) -> np.ndarray:
    """[episode, style]: the log posterior, up to a constant. Every step must have an action.

    With `most_rows`, long episodes are judged by some of their steps.
    """
    networks, most = list(map(layers_of, clones)), 0
    if most_rows and data.steps > most_rows:
        most = rows_within(data.lengths, most_rows, LEAST_ROWS)

    def evidence(part: Trajectories, episodes: slice) -> np.ndarray:
        rows, counts = np.arange(part.steps), part.lengths
        if most:
            rows, counts = spread_rows(part, np.arange(part.episodes), most, LEAST_ROWS // 2)
        return weighing.evidence(log_likelihoods_of(part, networks, rows), counts, near[episodes])

    return for_episodes(data, evidence)


def timeline_of(styles: Styles, data: Trajectories) -> Timeline:
    """Styles that never switched in their own logs are not taken to switch in others."""
    if styles.transitions is None or np.diag(styles.transitions).min() == 1:
        return Timeline.of_episodes(data.lengths, posterior_of(styles, data))
    return smoothed(data, styles.clones, styles.transitions, styles.weighing.tempering)


def posterior_of(styles: Styles, data: Trajectories) -> np.ndarray:
    """`data` is in the styles' own spaces. An episode without an action could be anyone's."""
    posterior = np.full((data.episodes, styles.count), 1 / styles.count)
    if data.acted.any():
        acted, judged = data.acted_part()
        near = closeness(embed_all(acted, styles.frequencies), styles.centres)
        posterior[judged] = posterior_from(evidence_of(acted, styles.clones, styles.weighing, near))
    return posterior
