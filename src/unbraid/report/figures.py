"""Pictures of how each style plays, drawn from its recorded episodes."""

import base64
import io

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from sklearn.utils.extmath import randomized_svd

from unbraid.clustering.sample import rows_within, spread_rows
from unbraid.data.trajectories import Trajectories

MOST_ROWS = 20_000
MOST_BARS = 16
GREY = "#b8bcc2"


def colour_of(style: int) -> str:
    return to_hex(colormaps["tab10"](style % 10))


def style_pictures(data: Trajectories, labels: np.ndarray, styles: int, grid: bool) -> list[str]:
    """For each of the first `styles`, a PNG as a data URL. `grid` says it is the grid game."""
    episodes = np.linspace(0, data.episodes - 1, min(data.episodes, 2000)).astype(int)
    everyone = _some_rows(data, episodes)
    axes = _plane(data.standard_observations(everyone))
    pictures = []
    for style in range(styles):
        members = np.flatnonzero(labels == style)
        own = _some_rows(data, members[:: 1 + len(members) // 2000])
        figure = Figure((10, 3.2), layout="constrained")
        where, what, earned = figure.subplots(1, 3, width_ratios=(1, 1.3, 1))
        colour = colour_of(style)
        if grid:
            _grid_cells(where, data.raw_observations(own), colour)
        else:
            pooled, states = (data.standard_observations(at) @ axes for at in (everyone, own))
            _states(where, pooled, states, colour)
        _actions(what, data, everyone, own, colour, grid)
        _outcomes(earned, data, members, colour)
        pictures.append(_data_url(figure))
    return pictures


def _some_rows(data: Trajectories, episodes: np.ndarray) -> np.ndarray:
    """Evenly over steps, so that long episodes weigh as they do in the log."""
    lengths = data.lengths[episodes]
    rows, _ = spread_rows(data, episodes, rows_within(lengths, 50 * MOST_ROWS, 2))
    return np.random.default_rng(0).permutation(rows)[:MOST_ROWS]


def _plane(states: np.ndarray) -> np.ndarray:
    if states.shape[1] <= 2 or len(states) < 2:
        return np.eye(states.shape[1], 2)
    return randomized_svd(states, 2, random_state=0)[2].T


def _states(axes: Axes, everyone: np.ndarray, own: np.ndarray, colour: str) -> None:
    axes.scatter(everyone[:4000, 0], everyone[:4000, 1], s=3, color=GREY, linewidths=0)
    axes.scatter(own[:3000, 0], own[:3000, 1], s=3, color=colour, linewidths=0, alpha=0.6)
    axes.set(title="Where it goes", xlabel="states, on their two main axes", xticks=[], yticks=[])


def _grid_cells(axes: Axes, observations: np.ndarray, colour: str) -> None:
    from unbraid.envs.grid import SIZE, STAR_CELLS, cells_of

    x, y = cells_of(observations)[:, 0].T
    visits = np.bincount(y * SIZE + x, minlength=SIZE**2).reshape(SIZE, SIZE)
    shades = LinearSegmentedColormap.from_list("", ["white", colour])
    axes.imshow(visits**0.7, origin="lower", cmap=shades, vmin=0)
    star_x, star_y = np.transpose(STAR_CELLS)
    axes.scatter(star_x, star_y, marker="*", s=150, color="gold", edgecolors="black")
    axes.set(title="Where it goes", xlabel="x (stars appear at ★)", ylabel="y")


def _actions(
    axes: Axes,
    data: Trajectories,
    everyone: np.ndarray,
    own: np.ndarray,
    colour: str,
    grid: bool,
) -> None:
    space = data.action_space
    names = [column.name for column in space.ranges.values()]
    for choice in space.choices.values():
        prefix = f"{choice.name} = " if len(space.columns) > 1 else ""
        names += [f"{prefix}{value}" for value in choice.values]
    if grid:
        from unbraid.envs.grid import ACTION_NAMES

        names = [ACTION_NAMES[int(name)] for name in names]
    pooled, vectors = (space.as_vectors(data.encoded_actions(at[:5000])) for at in (everyone, own))
    shown = np.sort(np.argsort(-np.abs(vectors.mean(0) - pooled.mean(0)))[:MOST_BARS])
    places = np.arange(len(shown))
    for values, shift, shade in ((pooled, 0.2, GREY), (vectors, -0.2, colour)):
        if space.ranges:
            low, middle, high = np.quantile(values[:, shown], [0.1, 0.5, 0.9], axis=0)
            axes.hlines(places + shift, low, high, color=shade, linewidth=3)
            axes.scatter(middle, places + shift, color=shade, s=40)
        else:
            axes.barh(places + shift, values[:, shown].mean(0), 0.4, color=shade)
    axes.set_yticks(places, [names[at][:28] for at in shown], parse_math=False, fontsize=8)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    label = "10th to 90th percentile, in deviations" if space.ranges else "share of steps"
    axes.set(title="What it does", xlabel=label)


def _outcomes(axes: Axes, data: Trajectories, members: np.ndarray, colour: str) -> None:
    values = data.lengths if data.returns is None else data.returns
    margin = 0.01 * np.ptp(values) + 1e-6 * np.abs(values).max() or 1
    edges = np.linspace(values.min() - margin, values.max() + margin, 25)
    for chosen, shade in ((values, GREY), (values[members], colour)):
        axes.hist(chosen, edges.tolist(), color=shade)
    if data.returns is None:
        axes.set(title="How long it lasts", xlabel="steps", ylabel="episodes")
    else:
        axes.set(title="What it earns", xlabel="return", ylabel="episodes")


def _data_url(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
