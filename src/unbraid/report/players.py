"""Every player, under the style of most of their episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unbraid.clustering.styles import Styles
from unbraid.data.roles import names_a_person
from unbraid.report.quoting import quoted
from unbraid.report.tables import counted

MAX_PLAYERS = 5000


@dataclass(frozen=True, eq=False)
class Players:
    column: str
    grouped: bool  # By `--group`. Otherwise the column only looks like a player's id.
    names: Sequence[str]
    counts: np.ndarray  # [player, style], of episodes.

    @classmethod
    def of(
        cls, styles: Styles, origins: np.ndarray, metadata: Mapping[str, list[str]]
    ) -> "Players | None":
        """`origins` has the recorded episode that each of those of `styles` is part of."""
        if groups := styles.groups:
            column, names, owners = groups.column, list(groups.names), groups.of_episodes[origins]
        else:
            recurring = (
                name
                for name, values in metadata.items()
                if names_a_person(name) and 1 < len(set(values)) <= origins[-1]
            )
            if not (column := next(recurring, "")):
                return None
            distinct, owners = np.unique(np.array(metadata[column], object), return_inverse=True)
            names = distinct.tolist()
        counts = np.zeros((len(names), styles.count), int)
        np.add.at(counts, (owners, styles.labels), 1)
        known = np.flatnonzero(counts.any(1) & np.array(list(map(bool, names))))
        return cls(column, groups is not None, [names[at] for at in known], counts[known])

    @property
    def sizes(self) -> list[int]:
        """Of each style, in players."""
        return np.bincount(self.counts.argmax(1), minlength=self.counts.shape[1]).tolist()

    def spread(self, unit: str) -> str:
        told = f"The column {quoted(self.column)} names {counted(len(self.names), 'player')}."
        several, mixed = self.counts.sum(1) > 1, (self.counts > 0).sum(1) > 1
        if self.counts.shape[1] == 1 or not several.any():
            return told
        if not mixed.any():
            return f"{told} All of a player's {unit}s have one style."
        told += (
            f" Of the {several.sum():,} with several {unit}s, {(several & ~mixed).sum():,} keep to "
            f"one style and {mixed.sum():,} have more than one."
        )
        option = quoted(f"--group {self.column}")
        advice = f" If each player should have one style, run again with {option}."
        return told + advice * (not self.grouped and unit == "episode")

    def of_style(self, style: int) -> list[tuple[str, list[tuple[int, int]]]]:
        """Names, and how many episodes of which styles. Those who keep to the style come first."""
        own = np.flatnonzero(self.counts.argmax(1) == style)
        purity = self.counts[own, style] / self.counts[own].sum(1)
        room = -(-MAX_PLAYERS * len(own) // len(self.names))
        return [
            (self.names[at], [(k, n) for k, n in enumerate(self.counts[at].tolist()) if n])
            for at in own[np.argsort(-purity, kind="stable")[:room]]
        ]
