"""The E-step on any episodes, from what a `Styles` keeps."""

from collections.abc import Sequence

import numpy as np

from unbraid.clustering.likelihoods import row_log_likelihoods
from unbraid.clustering.sample import rows_within, spread_rows
from unbraid.clustering.styles import Styles
from unbraid.clustering.visits import closeness, embed
from unbraid.clustering.weighing import Weighing, posterior_from
from unbraid.data.trajectories import ALL, Trajectories
from unbraid.data.windows import Rows
from unbraid.policy.policy import Policy
from unbraid.training.cloning import decisions, layers_of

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
    rows: Rows = ALL
    counts = data.lengths
    if most_rows and data.steps > most_rows:
        most = rows_within(data.lengths, most_rows, LEAST_ROWS)
        rows, counts = spread_rows(data, np.arange(data.episodes), most, LEAST_ROWS // 2)
    columns = decisions(data, rows)
    fits = [row_log_likelihoods(data.action_space, layers_of(each), *columns) for each in clones]
    return weighing.evidence(np.stack(fits, 1), counts, near)


def posterior_of(styles: Styles, data: Trajectories) -> np.ndarray:
    """`data` is in the styles' own spaces. An episode without an action could be anyone's."""
    posterior = np.full((data.episodes, styles.count), 1 / styles.count)
    if data.acted.any():
        acted, judged = data.acted_part()
        near = closeness(embed(acted, np.arange(len(judged)), styles.frequencies), styles.centres)
        posterior[judged] = posterior_from(evidence_of(acted, styles.clones, styles.weighing, near))
    return posterior
