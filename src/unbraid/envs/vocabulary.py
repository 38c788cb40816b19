"""The words in which the report describes the logs of one environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Vocabulary:
    """Named features to use instead of a log's own columns.

    A number is named by a noun phrase. A boolean is named by a clause if it describes a state
    ("it has a clear shot"), and by a verb phrase if it describes an action ("stands still").
    """

    action_kind: str  # The vocabulary applies only to logs with this kind of action.
    state_features: Callable[[np.ndarray], Columns]  # Takes observations.
    action_features: Callable[[np.ndarray, np.ndarray], Columns]  # Takes observations and actions.
    reward_events: Mapping[float, str]  # A verb phrase for each value of the reward.
    position: tuple[str, str]  # The two state features in which routes are drawn.
    landmarks: tuple[tuple[int, int], ...] = ()  # Positions to mark with a star.
