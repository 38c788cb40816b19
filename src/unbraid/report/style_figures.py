"""Pictures of one style's recorded episodes, with the other styles in grey."""

import re

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from sklearn.utils.extmath import randomized_svd

from unbraid.report.drawing import GREY, colour_of, drawn, new_axes
from unbraid.report.readings import Readings, shortened, unquoted

MOST_POINTS = 12_000  # Of all styles together, since they weigh on the page.
MOST_BARS = 12
MOST_CELLS = 32

Plane = tuple[list[str], np.ndarray]


def plane_of(readings: Readings) -> Plane:
    """Two columns to draw: x and y if there are such, else those that differ most by style."""
    columns = readings.situations
    names = [shortened(unquoted(name), 36) for name in columns.names]
    spreads = columns.values.std(0)
    amounts = np.flatnonzero(~columns.flags & (spreads > 0)).tolist()
    for letters in ("xy", "xz"):
        named = [[at for at in amounts if _is_axis(names[at], letter)] for letter in letters]
        if all(named):
            return [names[each[0]] for each in named], columns.values[:, [e[0] for e in named]]
    standard = (columns.values - columns.values.mean(0)) / np.where(spreads > 0, spreads, 1)
    if len(amounts) >= 2:
        deciles = [
            np.quantile(standard[readings.styles == style][:, amounts], [0.1, 0.5, 0.9], axis=0)
            for style in np.unique(readings.styles)
        ]
        order = np.argsort(-np.var(deciles, 0).sum(0), kind="stable")
        chosen = sorted(amounts[at] for at in order[:2])
        return [names[at] for at in chosen], columns.values[:, chosen]
    if len(names) == 1 or len(standard) < 2:
        pair = np.column_stack([columns.values[:, 0], readings.deeds.values[:, 0]])
        return [names[0], shortened(unquoted(readings.deeds.names[0]), 36)], pair
    axes = randomized_svd(standard, 2, random_state=0)[2].T
    return ["the states' first main axis", "the second"], standard @ axes


def _is_axis(name: str, letter: str) -> bool:
    pattern = rf"(.*(its|pos|position|player|loc|location|obs|state)[\W_]*)?{letter}([\W_]*pos\w*)?"
    return bool(re.fullmatch(pattern, name.casefold()))


@drawn
def whereabouts(readings: Readings, plane: Plane, style: int) -> Axes:
    (names, points), own, axes = plane, readings.styles == style, new_axes()
    low, high = points.min(0), points.max(0)
    if (points == points.round()).all() and (high - low).max() < MOST_CELLS:
        edges = [np.arange(first - 0.5, last + 1) for first, last in zip(low, high, strict=True)]
        visits = np.histogram2d(points[own, 0], points[own, 1], edges)[0]
        ends = [to_rgba(colour_of(style), alpha) for alpha in (0, 1)]
        shades = LinearSegmentedColormap.from_list("", ends)
        axes.pcolormesh(*edges, visits.T**0.7, cmap=shades, vmin=0, rasterized=True)
    else:
        most = min(MOST_POINTS // len(np.unique(readings.styles)), 2500)
        others = np.random.default_rng(0).permutation(points[~own])
        for shown, colour, alpha in ((others, GREY, 0.4), (points[own], colour_of(style), 0.7)):
            x, y = shown[:most].T
            axes.scatter(x, y, 4, colour, linewidths=0, alpha=alpha, rasterized=True)
    if readings.landmarks:
        x, y = np.transpose(readings.landmarks)
        axes.scatter(x, y, 150, "gold", marker="*", edgecolors="black", linewidths=0.5)
    axes.set(title="Where it goes", xlabel=names[0], ylabel=names[1])
    return axes


@drawn
def action_profile(readings: Readings, style: int) -> Axes:
    deeds, own, axes = readings.deeds, readings.styles == style, new_axes(4.2)
    values, sides = deeds.values, [(own, -0.2, colour_of(style))]
    sides += [] if own.all() else [(~own, 0.2, GREY)]
    if not deeds.flags.all():
        values = (values - values.min(0)) / np.where(np.ptp(values, 0), np.ptp(values, 0), 1)
    lead = np.abs(values[own].mean(0) - (0 if own.all() else values[~own].mean(0)))
    shown = np.sort(np.argsort(-lead)[:MOST_BARS])
    flags, places = deeds.flags[shown], np.arange(len(shown))
    for rows, shift, colour in sides:
        chosen = values[rows][:, shown]
        axes.barh(places[flags] + shift, chosen[:, flags].mean(0), 0.4, color=colour)
        if not flags.all():
            low, middle, high = np.quantile(chosen[:, ~flags], [0.1, 0.5, 0.9], axis=0)
            axes.hlines(places[~flags] + shift, low, high, color=colour, linewidth=3)
            axes.scatter(middle, places[~flags] + shift, 30, colour)
    names = [shortened(unquoted(deeds.names[at]).removeprefix("chooses "), 28) for at in shown]
    axes.set_yticks(places, names)
    meanings = ["share of steps"] * bool(flags.any())
    meanings += ["10th to 90th percentile, in its range"] * (not flags.all())
    axes.set(title="What it does", xlabel=";\n".join(meanings), ylim=(len(shown) - 0.4, -0.6))
    return axes


@drawn
def outcomes(values: np.ndarray, labels: np.ndarray, style: int, rewarded: bool, unit: str) -> Axes:
    """`values` are the episodes' returns if `rewarded`, else their lengths."""
    axes, own = new_axes(3.1), labels == style
    margin = 0.01 * np.ptp(values) + 1e-6 * np.abs(values).max() or 1
    edges = np.linspace(values.min() - margin, values.max() + margin, 25)
    for chosen, colour, alpha in ((~own, GREY, 0.5), (own, colour_of(style), 0.8)):
        if chosen.any():
            shares = np.histogram(values[chosen], edges)[0] / chosen.sum()
            axes.stairs(shares, edges, fill=True, color=colour, alpha=alpha)
    title, label = ("What it earns", "return") if rewarded else ("How long it lasts", "steps")
    axes.set(title=title, xlabel=label, ylabel=f"share of {unit}s")
    return axes
