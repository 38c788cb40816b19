"""Figures of a whole run."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from unbraid.data.timeline import Segments
from unbraid.report.formatting import shorten
from unbraid.report.rendering import GREY, INK, as_svg, colour_of, new_axes

MAX_LEGEND_ENTRIES = 9
MAX_LINES = 30
SEGMENTS_PER_LINE = 40

# One policy's mean return and interval, keyed by "recorded", "estimated" or "played".
Returns = dict[str, tuple[float, float | None]]


@as_svg
def plot_radar(shapes: Mapping[str, Sequence[float]], return_kind: str | None) -> Axes:
    """Plots SORL's three metrics, each from 0 to 1."""
    corners = (f"quality ({return_kind or 'unknown'})", "diversity", "consistency")
    axes = new_axes(f"A radar plot of {', '.join(corners)}", height=3.4, polar=True)
    angles = np.pi / 2 + np.arange(4) * 2 * np.pi / 3
    for i, (name, values) in enumerate(shapes.items()):
        closed = np.clip([*values, values[0]], 0, 1)
        # Keep the end of a long path. A leading space stops Matplotlib hiding a label like _x.
        ending = f" {name}" if len(name) <= 30 else f"…{name[-29:]}"
        label = ending if i < MAX_LEGEND_ENTRIES else None
        axes.plot(angles, closed, "o-", color=colour_of(i), markersize=3, label=label)
        axes.fill(angles, closed, color=colour_of(i), alpha=0.2 / len(shapes))
    axes.set_xticks(angles[:-1] % (2 * np.pi), corners)
    axes.set(ylim=(0, 1), yticks=[0.5, 1])
    axes.tick_params(axis="x", pad=10)
    axes.grid(color=GREY, alpha=0.5)
    columns = 3 if (longest := max(map(len, shapes))) < 9 else 2 if longest < 16 else 1
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.04), ncols=columns, handlelength=1)
    return axes


@as_svg
def plot_returns(rows: Sequence[Returns], names: Sequence[str]) -> Axes:
    """Plots a row for each style. An extra last row belongs to the actor."""
    axes = new_axes("The return of each policy, with its interval", height=1 + 0.4 * len(rows))
    kinds = list(dict.fromkeys(kind for row in rows for kind in row))
    for y, row in enumerate(rows):
        for kind, (mean, interval) in row.items():
            i = kinds.index(kind)
            colour = GREY if kind == "recorded" else INK if y == len(names) else colour_of(y)
            height = y + 0.22 * (i - (len(kinds) - 1) / 2)
            axes.errorbar(mean, height, xerr=interval, marker="soD"[i], color=colour, markersize=5)
    for i, kind in enumerate(kinds):
        axes.plot([], [], "soD"[i], color=GREY if kind == "recorded" else INK, label=kind)
    axes.set_yticks(range(len(rows)), [shorten(name, 14) for name in (*names, "best")][: len(rows)])
    axes.set(xlabel="return of an episode", ylim=(len(rows) - 0.5, -0.5))
    spacing = {"columnspacing": 0.6, "handletextpad": 0.2, "handlelength": 1}
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, **spacing)
    return axes


@as_svg
def plot_loss(stage: str, curve: Sequence[tuple[int, float]]) -> Axes:
    axes = new_axes(f"The loss of {stage}, by gradient step", height=2.1)
    steps, losses = np.transpose(curve[:: 1 + len(curve) // 400])
    axes.plot(steps, losses, color=INK, linewidth=1.2, marker="." if len(curve) < 20 else "")
    axes.set(title=shorten(stage, 40), xlabel="gradient steps", ylabel="loss")
    return axes


@as_svg
def plot_timelines(segments: Segments) -> Axes:
    lines, styles, names = _select_lines(segments), segments.style, []
    axes = new_axes("The style of each step, a line for each episode", 9, 0.8 + 0.19 * len(lines))
    for y, line in enumerate(lines):
        starts, first = segments.start[line], segments.start[line[0]]
        spans = list(zip(starts - first, segments.stop[line] - starts, strict=True))
        axes.broken_barh(spans, (y - 0.4, 0.8), facecolors=list(map(colour_of, styles[line])))
        names.append(f"{segments.episode[line[0]]}" + (f", from {first:,}" if first else ""))
    axes.set_yticks(range(len(lines)), names)
    axes.set(xlabel="steps", ylabel="episode", ylim=(len(lines) - 0.5, -0.5), xlim=(0, None))
    return axes


def _select_lines(segments: Segments) -> list[np.ndarray]:
    """Returns the segments of each line. A line is one episode, or part of a long one."""
    ordinals = np.arange(len(segments)) - np.flatnonzero(segments.start == 0)[segments.episode]
    firsts = np.flatnonzero(ordinals % SEGMENTS_PER_LINE == 0)
    sizes = np.diff(firsts, append=len(segments))
    # Lines in which the style changes have priority, because they may be rare.
    changing, steady = (_spread(np.flatnonzero(mask)) for mask in (sizes > 1, sizes == 1))
    kept = np.concatenate([changing, _spread(steady, MAX_LINES - len(changing))])
    return [firsts[i] + np.arange(sizes[i]) for i in sorted(kept.tolist())]


def _spread(values: np.ndarray, limit: int = MAX_LINES) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(limit, len(values))).astype(int)]
