"""Recorded episodes, drawn step by step."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from unbraid.data.trajectories import Trajectories
from unbraid.report.colours import colour_of
from unbraid.report.drawing import GREY, INK, drawn, new_axes
from unbraid.report.quoting import quoted, shortened, unquoted
from unbraid.report.step_features import Plane, Readings

MAX_STEPS = 400  # Of an episode, from its start.
MAX_ROUTES = 240
POINTS_PER_ROUTE = 100
MAX_INK = 250  # The length of all routes together, in widths of the picture.
MAX_DOTS = 6000
MAX_REWARDS = 25  # More are no events, and are not marked.


def opening_rows(data: Trajectories, episode: int) -> np.ndarray:
    return data.starts[episode] + np.arange(min(data.lengths[episode], MAX_STEPS))


def framed(axes: Axes, plane: Plane, title: str) -> Axes:
    """Every picture of the plane has the same limits, so that they can be compared."""
    low, high = plane.points.min(0), plane.points.max(0)
    margins = np.maximum(0.04 * (high - low), 0.5 * plane.in_cells)
    (left, bottom), (right, top) = low - margins, high + margins
    if plane.landmarks:
        x, y = np.transpose(plane.landmarks)
        axes.scatter(x, y, 150, "gold", marker="*", edgecolors="black", linewidths=0.5, zorder=2.5)
    across, up = (shortened(unquoted(name), 30) for name in plane.names)
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(left, right), ylim=(bottom, top))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=plane.in_cells))
    return axes


def routes_of(data: Trajectories, labels: np.ndarray, plane: Plane) -> list[tuple[int, np.ndarray]]:
    """Styles and [point, axis], for as many episodes as can be told apart, a style at a time."""
    order = np.random.default_rng(0).permutation(data.episodes)
    turns = np.empty(data.episodes, int)
    for style in np.unique(labels):
        own = order[labels[order] == style]
        turns[own] = np.arange(len(own))
    episodes = np.argsort(turns, kind="stable")[:MAX_ROUTES]
    rows = [opening_rows(data, each) for each in episodes]
    rows = [np.append(own[: -1 : 1 + (len(own) - 1) // POINTS_PER_ROUTE], own[-1]) for own in rows]
    routes = np.split(plane.at(data, np.concatenate(rows)), np.cumsum(list(map(len, rows)))[:-1])
    size = np.maximum(np.ptp(plane.points, 0), 1e-12)
    ink = np.cumsum([np.linalg.norm(np.diff(each / size, axis=0), axis=1).sum() for each in routes])
    kept = np.flatnonzero((ink <= MAX_INK) | (turns[episodes] == 0))
    return [(int(labels[episodes[at]]), routes[at]) for at in kept]


@drawn
def all_routes(routes: Sequence[tuple[int, np.ndarray]], plane: Plane) -> Axes:
    axes = new_axes("The routes of all styles, a line for each episode", height=3.1)
    # On a board, routes would hide one another.
    shifts = np.random.default_rng(0).uniform(-0.3, 0.3, (len(routes), 2)) * plane.in_cells
    lines = [points + shift for (_, points), shift in zip(routes, shifts, strict=True)]
    colours = [colour_of(style) for style, _ in routes]
    axes.add_collection(LineCollection(lines, colors=colours, linewidths=0.7, alpha=0.75))
    x, y = np.transpose([each[-1] for each in lines])
    axes.scatter(x, y, 6, colours, marker="s", linewidths=0)
    return framed(axes, plane, "")


@drawn
def all_states(readings: Readings, plane: Plane) -> Axes:
    """Where there is no position, lines between steps would mean nothing."""
    axes = new_axes("The states of all styles, a dot for each step", height=3.1)
    shown = np.random.default_rng(0).permutation(len(plane.points))[:MAX_DOTS]
    colours = list(map(colour_of, readings.styles[shown]))
    x, y = plane.points[shown].T
    axes.scatter(x, y, 3, colours, linewidths=0, alpha=0.6, rasterized=True)
    return framed(axes, plane, "")


@drawn
def typical_route(data: Trajectories, episode: int, plane: Plane, style: int, name: str) -> Axes:
    axes = new_axes(f"The route of a typical {data.unit} of {name}")
    rows = opening_rows(data, episode)
    points, colour = plane.at(data, rows), colour_of(style)
    axes.plot(points[:, 0], points[:, 1], color=colour, linewidth=1.6)
    marks = {"start": ("o", points[:1], INK), "end": ("s", points[-1:], INK)}
    rewards = data.step_rewards(rows) if data.has_rewards else np.zeros(len(rows))
    if np.count_nonzero(rewards) <= min(MAX_REWARDS, len(rows) / 2):
        marks |= {"reward": ("^", points[rewards > 0], "gold")}
        marks |= {"penalty": ("v", points[rewards < 0], GREY)}
    for label, (marker, places, face) in marks.items():
        if len(places):
            look = {"color": face, "markeredgecolor": INK, "markeredgewidth": 0.5, "markersize": 6}
            axes.plot(places[:, 0], places[:, 1], marker, label=label, zorder=3, **look)  # type: ignore[arg-type]
    spacing = {"columnspacing": 0.5, "handletextpad": 0.2, "handlelength": 1, "borderpad": 0}
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, **spacing)
    return framed(axes, plane, "")


@drawn
def typical_traces(
    data: Trajectories, episode: int, plane: Plane | None, style: int, name: str
) -> Axes:
    """The plane's observations and the first actions, each scaled to a lane of its own."""
    axes = new_axes(f"The steps of a typical {data.unit} of {name}")
    rows = opening_rows(data, episode)
    traces = dict(zip(plane.names, plane.at(data, rows).T, strict=True)) if plane else {}
    done = np.where(data.action_known[rows, None], data.encoded_actions(rows), np.nan)
    for at, column in enumerate(data.action_space.columns[: 4 - len(traces)]):
        traces[quoted(column.name)] = done[:, at]
    for lane, (title, values) in enumerate(traces.items()):
        low, high = np.nanmin(values, initial=np.inf), np.nanmax(values, initial=-np.inf)
        heights = 0.6 * (values - low) / (high - low if high > low else 1) - lane
        axes.step(np.arange(len(rows)), heights, color=colour_of(style), linewidth=1, where="post")
        axes.text(0, 0.68 - lane, shortened(unquoted(title), 36))
    axes.spines["left"].set_visible(False)
    axes.set(xlabel="step", yticks=[], ylim=(0.9 - len(traces), 1))
    return axes
