"""Figures of the styles' recorded episodes. A figure of one style shows the others in grey."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgb, to_rgba
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.ndimage import gaussian_filter

from unbraid.data.trajectories import Trajectories
from unbraid.report.episodes import shuffled_ranks
from unbraid.report.formatting import quote, shorten, unquote
from unbraid.report.plane import Plane
from unbraid.report.rendering import GREY, INK, as_svg, colour_of, new_axes
from unbraid.report.step_features import Features, StepSample

MAX_STEPS = 400  # Only the start of a longer episode is drawn.
MAX_ROUTES = 240
POINTS_PER_ROUTE = 100
MAX_TOTAL_LENGTH = 250  # The length of all routes together, in widths of the figure.
MAX_DOTS = 6000
MAX_REWARD_MARKS = 25
MAX_BARS = 6
BINS = 56
MAX_STYLE_FRAMES = 2000
MAX_FRAMES = 20_000
BACKGROUND_FRAMES = 200
BLOCK_BYTES = 2**22
MAX_CAMERAS = 4
SHEET_SHAPE = (2, 3)
MIN_CONTRAST = 8.0  # A difference of fewer grey levels never gets the full tint.

Route = tuple[int, np.ndarray]  # A style, and points as [step, axis].
_few_ticks = partial(MaxNLocator, 4, steps=[1, 2, 5, 10])


def _first_rows(data: Trajectories, episode: int) -> np.ndarray:
    return data.starts[episode] + np.arange(min(data.lengths[episode], MAX_STEPS))


def _format_plane(axes: Axes, plane: Plane, title: str = "") -> Axes:
    """Gives every figure of the plane the same limits, so that they can be compared."""
    low, high = plane.points.min(0), plane.points.max(0)
    margins = np.maximum(0.04 * (high - low), 0.5 * plane.is_board)
    xlim, ylim = zip(low - margins, high + margins, strict=True)
    if plane.landmarks:
        x, y = np.transpose(plane.landmarks)
        axes.scatter(x, y, 150, "gold", marker="*", edgecolors="black", linewidths=0.5, zorder=2.5)
    xlabel, ylabel = (shorten(unquote(name), 30) for name in plane.names)
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, xlim=xlim, ylim=ylim)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(_few_ticks(integer=plane.is_board))
    return axes


def sample_routes(data: Trajectories, labels: np.ndarray, plane: Plane) -> list[Route]:
    """Takes an episode from each style in turn, until more would clutter the figure."""
    turns = shuffled_ranks(labels)
    episodes = np.argsort(turns, kind="stable")[:MAX_ROUTES]
    rows = [_first_rows(data, episode) for episode in episodes]
    rows = [np.append(r[: -1 : 1 + (len(r) - 1) // POINTS_PER_ROUTE], r[-1]) for r in rows]
    points = plane.project(data, np.concatenate(rows))
    routes = np.split(points, np.cumsum(list(map(len, rows)))[:-1])
    size = np.maximum(np.ptp(plane.points, 0), 1e-12)
    lengths = [np.linalg.norm(np.diff(route / size, axis=0), axis=1).sum() for route in routes]
    kept = np.flatnonzero((np.cumsum(lengths) <= MAX_TOTAL_LENGTH) | (turns[episodes] == 0))
    return [(int(labels[episodes[i]]), routes[i]) for i in kept]


@as_svg
def plot_routes(routes: Sequence[Route], plane: Plane) -> Axes:
    axes = new_axes("The routes of all styles, a line for each episode", height=3.1)
    # Without jitter, routes on a board would hide one another.
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (len(routes), 2)) * plane.is_board
    lines = [points + shift for (_, points), shift in zip(routes, jitter, strict=True)]
    colours = [colour_of(style) for style, _ in routes]
    axes.add_collection(LineCollection(lines, colors=colours, linewidths=0.7, alpha=0.75))
    x, y = np.transpose([line[-1] for line in lines])
    axes.scatter(x, y, 6, colours, marker="s", linewidths=0)
    return _format_plane(axes, plane)


@as_svg
def plot_states(styles: np.ndarray, plane: Plane) -> Axes:
    """Plots dots, because lines between steps mean nothing unless the plane is a position."""
    axes = new_axes("The states of all styles, a dot for each step", height=3.1)
    shown = np.random.default_rng(0).permutation(len(plane.points))[:MAX_DOTS]
    x, y = plane.points[shown].T
    colours = list(map(colour_of, styles[shown]))
    axes.scatter(x, y, 3, colours, linewidths=0, alpha=0.6, rasterized=True)
    return _format_plane(axes, plane)


@as_svg
def plot_route(data: Trajectories, episode: int, plane: Plane, style: int, name: str) -> Axes:
    axes = new_axes(f"The route of a typical {data.unit} of {name}")
    rows = _first_rows(data, episode)
    points = plane.project(data, rows)
    axes.plot(*points.T, color=colour_of(style), linewidth=1.6)
    marks = {"start": ("o", points[:1], INK), "end": ("s", points[-1:], INK)}
    rewards = data.step_rewards(rows) if data.has_rewards else np.zeros(len(rows))
    if np.count_nonzero(rewards) <= min(MAX_REWARD_MARKS, len(rows) / 2):
        marks["reward"] = "^", points[rewards > 0], "gold"
        marks["penalty"] = "v", points[rewards < 0], GREY
    for label, (marker, xy, colour) in marks.items():
        if len(xy):
            axes.plot(*xy.T, marker, label=label, zorder=3, color=colour, mec=INK, mew=0.5, ms=6)
    spacing = {"columnspacing": 0.5, "handletextpad": 0.2, "handlelength": 1, "borderpad": 0}
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, **spacing)
    return _format_plane(axes, plane)


@as_svg
def plot_traces(
    data: Trajectories, episode: int, plane: Plane | None, style: int, name: str
) -> Axes:
    """Plots the plane's two features and the first actions over time, each in its own lane."""
    axes = new_axes(f"The steps of a typical {data.unit} of {name}")
    rows = _first_rows(data, episode)
    traces = dict(zip(plane.names, plane.project(data, rows).T, strict=True)) if plane else {}
    actions = np.where(data.action_known[rows, None], data.encoded_actions(rows), np.nan)
    for i, column in enumerate(data.action_space.columns[: 4 - len(traces)]):
        traces[quote(column.name)] = actions[:, i]
    for lane, (title, values) in enumerate(traces.items()):
        low, high = np.nanmin(values, initial=np.inf), np.nanmax(values, initial=-np.inf)
        heights = 0.6 * (values - low) / (high - low if high > low else 1) - lane
        axes.step(np.arange(len(rows)), heights, color=colour_of(style), linewidth=1, where="post")
        axes.text(0, 0.68 - lane, shorten(unquote(title), 36))
    axes.spines["left"].set_visible(False)
    axes.set(xlabel="step", yticks=[], ylim=(0.9 - len(traces), 1))
    return axes


@as_svg
def plot_heat_map(sample: StepSample, plane: Plane, style: int, name: str) -> Axes:
    axes, members = new_axes(f"Where {name} spends its time"), sample.styles == style
    low, high = plane.points.min(0) - plane.is_board / 2, plane.points.max(0) + plane.is_board / 2
    bins = (high - low).astype(int) if plane.is_board else BINS
    limits = list(zip(low, high, strict=True))
    layers = [] if plane.is_board else [(~members, GREY, 0.45)]
    for mask, colour, opacity in [*layers, (members, colour_of(style), 1)]:
        heat, _ = np.histogramdd(plane.points, bins, limits, weights=sample.actions.weights * mask)
        if heat.any():
            heat = heat if plane.is_board else gaussian_filter(heat, 0.9)
            ends = [to_rgba(colour, alpha) for alpha in (0, opacity)]
            # Twelve shades look as good as 256, and compress far better.
            axes.imshow(
                (heat.T / np.quantile(heat[heat > 0], 0.98)) ** 0.8,
                LinearSegmentedColormap.from_list("", ends, 12),
                clim=(0, 1),
                origin="lower",
                extent=(*limits[0], *limits[1]),
                aspect="auto",
                interpolation="none",
            )
    return _format_plane(axes, plane, "Where it goes")


@as_svg
def plot_features(features: Features, title: str, style: int, name: str) -> Axes:
    """Plots the features that differ most: a bar for a flag, and percentiles for a number."""
    axes, members = new_axes(f"{title}: {name}, against the others"), features.styles == style
    sides = [(members, -0.2, colour_of(style))] + ([] if members.all() else [(~members, 0.2, GREY)])
    low = np.where(features.is_flag, 0, features.values.min(0))
    size = np.where(features.is_flag, 1, np.maximum(np.ptp(features.values, 0), 1e-12))
    means = [(features.means(mask) - low) / size for mask, _, _ in sides]
    shown = np.sort(np.argsort(-np.abs(means[0] - sum(means[1:])), kind="stable")[:MAX_BARS])
    is_flag, y = features.is_flag[shown], np.arange(len(shown))
    for (mask, shift, colour), mean in zip(sides, means, strict=True):
        axes.barh(y[is_flag] + shift, mean[shown][is_flag], 0.4, color=colour)
        if len(numeric := shown[~is_flag]):
            scaled = (features.values[mask][:, numeric] - low[numeric]) / size[numeric]
            p10, median, p90 = np.quantile(
                scaled, [0.1, 0.5, 0.9], 0, weights=features.weights[mask], method="inverted_cdf"
            )
            axes.hlines(y[~is_flag] + shift, p10, p90, color=colour, linewidth=3)
            axes.scatter(median, y[~is_flag] + shift, 30, colour)
    labels = (shorten(unquote(features.names[i]).removeprefix("chooses "), 30) for i in shown)
    axes.set_yticks(y, [textwrap.fill(label, 18) for label in labels], linespacing=1.1)
    meanings = ["fraction of steps"] * bool(is_flag.any())
    meanings += ["10th to 90th percentile,\nwithin its range"] * (not is_flag.all())
    axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter=PercentFormatter(1, 0))
    axes.set(title=title, xlabel=";\n".join(meanings), ylim=(len(shown) - 0.4, -0.6))
    return axes


@as_svg
def plot_outcomes(data: Trajectories, labels: np.ndarray, style: int, name: str) -> Axes:
    """Plots a histogram of the episodes' returns, or of their lengths if there are no rewards."""
    values = data.lengths if data.returns is None else data.returns
    title, label = ("Its returns", "return") if data.has_rewards else ("How long it lasts", "steps")
    axes, members = new_axes(f"{title}: {name}, against the others"), labels == style
    margin = 0.01 * np.ptp(values) + 1e-6 * np.abs(values).max() or 1
    edges = np.linspace(values.min() - margin, values.max() + margin, 25)
    if (values == values.round()).all():
        # Every bin must cover equally many integers, or the histogram looks like a comb.
        width = np.ptp(values) // 24 + 1
        edges = values.min() - 0.5 + width * np.arange(np.ptp(values) // width + 2)
    for mask, colour, alpha in ((~members, GREY, 0.5), (members, colour_of(style), 0.8)):
        if mask.any():
            fractions = np.histogram(values[mask], edges)[0] / mask.sum()
            axes.stairs(fractions, edges, fill=True, color=colour, alpha=alpha)
    axes.xaxis.set_major_locator(_few_ticks())
    axes.yaxis.set(major_locator=_few_ticks(), major_formatter=PercentFormatter(1, 0))
    axes.set(title=title, xlabel=label, ylabel=f"fraction of {data.unit}s")
    return axes


@dataclass(frozen=True, eq=False)
class Camera:
    """Each style's mean frame and tint, as [row, column] with values from 0 to 1."""

    name: str
    means: dict[int, np.ndarray]
    tints: dict[int, np.ndarray]


def summarise_cameras(data: Trajectories, sample: StepSample) -> list[Camera]:
    names = [part.name for part in data.observation_space.parts if part.image]
    return [_camera(data, sample, i, name) for i, name in enumerate(names[:MAX_CAMERAS])]


def _frames(data: Trajectories, camera: int, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yields frames in blocks. Their channels are averaged unless there are three."""
    *earlier, shape = (image.frame for image in data.observation_space.images[: camera + 1])
    start = sum(map(prod, earlier))
    columns, size = (
        slice(start, start + prod(shape)),
        BLOCK_BYTES // data.observation_space.width + 1,
    )
    for block in np.split(np.sort(rows), range(size, len(rows), size)):
        frames = data.arrays.frames.latest[block][:, columns].reshape(-1, *shape)
        yield frames if shape[2] == 3 else frames.mean(3, np.float32, keepdims=True)


def _camera(data: Trajectories, sample: StepSample, camera: int, name: str) -> Camera:
    """Tints the pixels that differ from the median frame more in one style than in the others."""
    rows = sample.rows[:: 1 + len(sample.rows) // BACKGROUND_FRAMES]
    background = np.median(np.concatenate(list(_frames(data, camera, rows))), 0).astype(np.float32)
    styles, means, activity = np.unique(sample.styles).tolist(), {}, {}
    limit = min(MAX_STYLE_FRAMES, MAX_FRAMES // len(styles))
    for style in styles:
        rows = sample.rows[sample.styles == style][:limit]
        totals = np.zeros((2, *background.shape))
        for frames in _frames(data, camera, rows):
            totals += frames.sum(0, float), np.abs(frames - background).sum(0)
        mean, activity[style] = totals.mean(3) / len(rows)
        means[style] = mean / 255
    total, others = sum(activity.values()), max(len(styles) - 1, 1)
    excess = {style: ours - (total - ours) / others for style, ours in activity.items()}
    full = max(MIN_CONTRAST, *(np.quantile(pixels, 0.999) for pixels in excess.values()))
    return Camera(name, means, {style: (excess[style] / full).clip(0, 1) for style in styles})


@as_svg
def plot_mean_frame(camera: Camera, style: int, name: str) -> Axes:
    axes, tint = new_axes(f"What {name} sees in {camera.name}"), camera.tints[style][..., None]
    # The frame is grey, so that the only colour is the style's.
    image = (1 - tint) * camera.means[style][..., None] ** 0.7 + tint * to_rgb(colour_of(style))
    axes.imshow(image.clip(0, 1), interpolation="none")
    which = "" if camera.name == "observation" else f": {shorten(unquote(quote(camera.name)), 24)}"
    more = " more than for the others" * (len(camera.means) > 1)
    label = f"mean frame; tinted where it\nchanges{more}"
    axes.set(title=f"What it sees{which}", xlabel=label, xticks=[], yticks=[])
    return axes


@as_svg
def plot_typical_frames(data: Trajectories, episode: int, name: str) -> Axes:
    """Shows evenly spaced frames of the first camera."""
    axes = new_axes(f"Frames of a typical {data.unit} of {name}")
    steps = np.linspace(0, data.lengths[episode] - 1, prod(SHEET_SHAPE)).round().astype(int)
    frames = np.concatenate(list(_frames(data, 0, data.starts[episode] + steps))) / 255
    frames = np.pad(frames, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=0.5)
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(frames, SHEET_SHAPE[0])])
    axes.imshow(np.broadcast_to(sheet, (*sheet.shape[:2], 3)).clip(0, 1), interpolation="none")
    axes.set(xlabel=f"from step 0 to step {steps[-1]:,}", xticks=[], yticks=[])
    return axes
