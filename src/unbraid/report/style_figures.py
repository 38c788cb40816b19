"""Pictures of one style's recorded episodes, with the other styles in grey."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.ndimage import gaussian_filter

from unbraid.report.colours import colour_of
from unbraid.report.drawing import GREY, drawn, new_axes
from unbraid.report.quoting import shortened, unquoted
from unbraid.report.route_figures import framed
from unbraid.report.step_features import Columns, Plane, Readings

MAX_BARS = 6
BINS = 56


@drawn
def whereabouts(readings: Readings, plane: Plane, style: int, name: str) -> Axes:
    """A heat map. The others lie in grey beneath it, except on a board."""
    axes, own = new_axes(f"Where {name} spends its time"), readings.styles == style
    low, high = plane.points.min(0) - plane.in_cells / 2, plane.points.max(0) + plane.in_cells / 2
    bins = (high - low).astype(int) if plane.in_cells else BINS
    limits = list(zip(low, high, strict=True))
    layers = [(~own, GREY, 0.45)] * (not plane.in_cells) + [(own, colour_of(style), 1)]
    for chosen, colour, most in layers:
        weights = readings.deeds.weights * chosen
        occupancy_weight, _ = np.histogramdd(plane.points, bins, limits, weights=weights)
        if occupancy_weight.any():
            occupancy_weight = (
                occupancy_weight if plane.in_cells else gaussian_filter(occupancy_weight, 0.9)
            )
            ends = [to_rgba(colour, alpha) for alpha in (0, most)]
            # A dozen shades tell as much as 256, and compress far better.
            axes.imshow(
                (occupancy_weight.T / np.quantile(occupancy_weight[occupancy_weight > 0], 0.98))
                ** 0.8,
                LinearSegmentedColormap.from_list("", ends, 12),
                vmin=0,
                vmax=1,
                origin="lower",
                extent=(low[0], high[0], low[1], high[1]),
                aspect="auto",
                interpolation="none",
            )
    return framed(axes, plane, "Where it goes")


@drawn
def profile(columns: Columns, title: str, style: int, name: str) -> Axes:
    """The columns that differ most from the others': a bar for a flag, and else a range."""
    axes, own = new_axes(f"{title}: {name}, against the others"), columns.styles == style
    sides = [(own, -0.2, colour_of(style))] + ([] if own.all() else [(~own, 0.2, GREY)])
    low = np.where(columns.flags, 0, columns.values.min(0))
    size = np.where(columns.flags, 1, np.maximum(np.ptp(columns.values, 0), 1e-12))
    means = [(columns.means(rows) - low) / size for rows, _, _ in sides]
    shown = np.sort(np.argsort(-np.abs(means[0] - sum(means[1:])), kind="stable")[:MAX_BARS])
    flags, places = columns.flags[shown], np.arange(len(shown))
    for (rows, shift, colour), mean in zip(sides, means, strict=True):
        axes.barh(places[flags] + shift, mean[shown][flags], 0.4, color=colour)
        if len(ranged := shown[~flags]):
            first, middle, last = np.quantile(
                (columns.values[rows][:, ranged] - low[ranged]) / size[ranged],
                [0.1, 0.5, 0.9],
                axis=0,
                weights=columns.weights[rows],
                method="inverted_cdf",
            )
            axes.hlines(places[~flags] + shift, first, last, color=colour, linewidth=3)
            axes.scatter(middle, places[~flags] + shift, 30, colour)
    labels = (shortened(unquoted(columns.names[at]).removeprefix("chooses "), 30) for at in shown)
    axes.set_yticks(places, [textwrap.fill(each, 18) for each in labels], linespacing=1.1)
    meanings = ["share of steps"] * bool(flags.any())
    meanings += ["10th to 90th percentile,\nwithin its range"] * (not flags.all())
    axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter=PercentFormatter(1, 0))
    axes.set(title=title, xlabel=";\n".join(meanings), ylim=(len(shown) - 0.4, -0.6))
    return axes


@drawn
def outcomes(
    values: np.ndarray, labels: np.ndarray, rewarded: bool, unit: str, style: int, name: str
) -> Axes:
    """`values` are the episodes' returns if `rewarded`, else their lengths."""
    title, label = ("What it earns", "return") if rewarded else ("How long it lasts", "steps")
    axes, own = new_axes(f"{title}: {name}, against the others"), labels == style
    margin = 0.01 * np.ptp(values) + 1e-6 * np.abs(values).max() or 1
    edges = np.linspace(values.min() - margin, values.max() + margin, 25)
    if (values == values.round()).all():
        # Bins that held unequal counts of whole numbers would look like a comb.
        width = np.ptp(values) // 24 + 1
        edges = values.min() - 0.5 + width * np.arange(np.ptp(values) // width + 2)
    for chosen, colour, alpha in ((~own, GREY, 0.5), (own, colour_of(style), 0.8)):
        if chosen.any():
            shares = np.histogram(values[chosen], edges)[0] / chosen.sum()
            axes.stairs(shares, edges, fill=True, color=colour, alpha=alpha)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.yaxis.set(
        major_locator=MaxNLocator(4, steps=[1, 2, 5, 10]), major_formatter=PercentFormatter(1, 0)
    )
    axes.set(title=title, xlabel=label, ylabel=f"share of {unit}s")
    return axes
