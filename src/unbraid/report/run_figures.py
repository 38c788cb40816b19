"""Pictures of a whole run."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from unbraid.report.drawing import GREY, INK, colour_of, drawn, new_axes
from unbraid.report.readings import shortened

MOST_NAMED = 9


@drawn
def episode_map(points: np.ndarray, labels: np.ndarray, unit: str) -> Axes:
    axes, order = new_axes(5.6, 4), np.random.default_rng(0).permutation(len(labels))
    colours = np.array([colour_of(style) for style in range(labels.max() + 1)])
    size = float(np.clip(12_000 / len(labels), 4, 40))
    x, y = points[order].T
    axes.scatter(x, y, size, colours[labels[order]], linewidths=0, alpha=0.7, rasterized=True)
    for style in np.unique(labels)[:24]:
        plate = {"boxstyle": "round", "facecolor": colours[style], "edgecolor": "white"}
        own = points[labels == style]
        middle = tuple(own[((own - np.median(own, 0)) ** 2).sum(1).argmin()])
        axes.annotate(str(style), middle, color="white", weight="bold", ha="center", bbox=plate)
    axes.set(title=f"Every {unit}, near those that it resembles", xticks=[], yticks=[])
    return axes


@drawn
def radar(shapes: Mapping[str, Sequence[float]], corners: Sequence[str]) -> Axes:
    """Each shape has a value from 0 to 1 for each corner."""
    axes = new_axes(4.4, 4, polar=True)
    angles = np.pi / 2 + np.arange(len(corners) + 1) * 2 * np.pi / len(corners)
    for at, (name, values) in enumerate(shapes.items()):
        closed = np.clip([*values, values[0]], 0, 1)
        label = _ending(name) if at < MOST_NAMED else None
        axes.plot(angles, closed, "o-", color=colour_of(at), markersize=3, label=label)
        axes.fill(angles, closed, color=colour_of(at), alpha=0.2 / len(shapes))
    axes.set_xticks(angles[:-1] % (2 * np.pi), corners)
    axes.set(ylim=(0, 1), yticks=[0.5, 1])
    axes.tick_params(axis="x", pad=10)
    axes.grid(color=GREY, alpha=0.5)
    columns = 3 if max(map(len, shapes)) < 12 else 2
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.04), ncols=columns)
    return axes


def _ending(name: str) -> str:
    """Paths differ at their ends. Matplotlib leaves out of a legend what starts with _."""
    return f" {name}" if len(name) <= 30 else f"…{name[-29:]}"


@drawn
def return_intervals(rows: Mapping[str, Mapping[str, tuple[float, float | None]]]) -> Axes:
    """For each policy, a mean and an interval of each kind of return."""
    axes = new_axes(7.5, 1.2 + 0.45 * len(rows))
    kinds = list(dict.fromkeys(kind for row in rows.values() for kind in row))
    for place, (name, row) in enumerate(rows.items()):
        for kind, (mean, interval) in row.items():
            at = kinds.index(kind)
            colour = GREY if kind == "recorded" else INK if name == "best" else colour_of(place)
            height = place + 0.22 * (at - (len(kinds) - 1) / 2)
            axes.errorbar(mean, height, xerr=interval, marker="soD"[at], color=colour, markersize=5)
    for at, kind in enumerate(kinds):
        axes.plot([], [], "soD"[at], color=GREY if kind == "recorded" else INK, label=kind)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel="return of an episode, with its interval", ylim=(len(rows) - 0.5, -0.5))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return axes


@drawn
def loss_curve(stage: str, curve: Sequence[tuple[int, float]]) -> Axes:
    axes, (steps, losses) = new_axes(3.4, 2.1), np.transpose(curve[:: 1 + len(curve) // 400])
    axes.plot(steps, losses, color=INK, linewidth=1.2, marker="." if len(curve) < 20 else "")
    axes.set(title=shortened(stage, 40), xlabel="gradient steps", ylabel="loss")
    return axes
