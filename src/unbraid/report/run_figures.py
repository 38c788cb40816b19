"""Pictures of a whole run."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from unbraid.report.colours import colour_of
from unbraid.report.drawing import GREY, INK, drawn, new_axes
from unbraid.report.quoting import shortened

MAX_NAMED = 9

# Of one policy: for each kind of return that is known, its mean and its interval.
Returns = dict[str, tuple[float, float | None]]


@drawn
def radar(shapes: Mapping[str, Sequence[float]], corners: Sequence[str]) -> Axes:
    """Each shape has a value from 0 to 1 for each corner."""
    axes = new_axes(f"A radar plot of {', '.join(corners)}", height=3.4, polar=True)
    angles = np.pi / 2 + np.arange(len(corners) + 1) * 2 * np.pi / len(corners)
    for at, (name, values) in enumerate(shapes.items()):
        closed = np.clip([*values, values[0]], 0, 1)
        label = _ending(name) if at < MAX_NAMED else None
        axes.plot(angles, closed, "o-", color=colour_of(at), markersize=3, label=label)
        axes.fill(angles, closed, color=colour_of(at), alpha=0.2 / len(shapes))
    axes.set_xticks(angles[:-1] % (2 * np.pi), corners)
    axes.set(ylim=(0, 1), yticks=[0.5, 1])
    axes.tick_params(axis="x", pad=10)
    axes.grid(color=GREY, alpha=0.5)
    columns = 3 if (longest := max(map(len, shapes))) < 9 else 2 if longest < 16 else 1
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.04), ncols=columns, handlelength=1)
    return axes


def _ending(name: str) -> str:
    """Paths differ at their ends. Matplotlib leaves out of a legend what starts with _."""
    return f" {name}" if len(name) <= 30 else f"…{name[-29:]}"


@drawn
def return_intervals(rows: Sequence[Returns], names: Sequence[str]) -> Axes:
    """A row for each of the styles, and perhaps one more for the actor."""
    axes = new_axes("The return of each policy, with its interval", height=1 + 0.4 * len(rows))
    kinds = list(dict.fromkeys(kind for row in rows for kind in row))
    for place, row in enumerate(rows):
        for kind, (mean, interval) in row.items():
            at = kinds.index(kind)
            colour = (
                GREY if kind == "recorded" else INK if place == len(names) else colour_of(place)
            )
            height = place + 0.22 * (at - (len(kinds) - 1) / 2)
            axes.errorbar(mean, height, xerr=interval, marker="soD"[at], color=colour, markersize=5)
    for at, kind in enumerate(kinds):
        axes.plot([], [], "soD"[at], color=GREY if kind == "recorded" else INK, label=kind)
    axes.set_yticks(
        range(len(rows)), [shortened(each, 14) for each in (*names, "best")][: len(rows)]
    )
    axes.set(xlabel="return of an episode", ylim=(len(rows) - 0.5, -0.5))
    spacing = {"columnspacing": 0.6, "handletextpad": 0.2, "handlelength": 1}
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, **spacing)
    return axes


@drawn
def loss_curve(stage: str, curve: Sequence[tuple[int, float]]) -> Axes:
    axes = new_axes(f"The loss of {stage}, by gradient step", height=2.1)
    steps, losses = np.transpose(curve[:: 1 + len(curve) // 400])
    axes.plot(steps, losses, color=INK, linewidth=1.2, marker="." if len(curve) < 20 else "")
    axes.set(title=shortened(stage, 40), xlabel="gradient steps", ylabel="loss")
    return axes
