"""`groups.csv`: each player's or operator's style."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unbraid.data.groups import Groups
from unbraid.storage.episodes import as_plain_text, csv_of, name_column

NAME = "groups.csv"


def groups_table(groups: Groups, posterior: np.ndarray) -> dict[str, list[Any]]:
    counts = np.bincount(groups.of_episodes, minlength=len(groups.names))
    totals = np.zeros((len(counts), posterior.shape[1]))
    np.add.at(totals, groups.of_episodes, posterior)
    return {
        "group": list(groups.names),
        "style": totals.argmax(1).tolist(),
        "confidence": (totals.max(1) / counts).tolist(),
        "episodes": counts.tolist(),
    }


def groups_csv(table: Mapping[str, list[Any]], names: Sequence[str]) -> bytes:
    return csv_of(
        {
            **table,
            "group": map(as_plain_text, table["group"]),
            "confidence": (f"{value:.4f}" for value in table["confidence"]),
            **name_column(table["style"], names),
        }
    )
