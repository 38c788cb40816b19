"""What each camera shows of a style: its mean frame, tinted where it departs from the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from unbraid.data.trajectories import Trajectories
from unbraid.report.colours import colour_of
from unbraid.report.drawing import drawn, new_axes
from unbraid.report.quoting import quoted, shortened, unquoted
from unbraid.report.step_features import Readings

MAX_ROWS = 2000  # Of a style,
ROWS_IN_ALL = 20_000  # and of all of them together.
SCENE_ROWS = 200
BLOCK_BYTES = 2**22
MAX_CAMERAS = 4
STRIP = (2, 3)  # Rows and columns of frames.
MIN_CONTRAST = 8.0  # In grey levels. A smaller difference is never stretched to a full tint.


@dataclass(frozen=True, eq=False)
class View:
    name: str
    means: dict[int, np.ndarray]  # By style: [row, column], from 0 to 1.
    tints: dict[int, np.ndarray]


def views_of(data: Trajectories, readings: Readings) -> list[View]:
    views: list[View] = []
    first = 0
    for part in data.observation_space.parts:
        if part.image and len(views) < MAX_CAMERAS:
            columns = slice(first, first := first + prod(part.image.frame))
            views.append(_view(part.name, _Camera(data, columns, part.image.frame), readings))
    return views


@dataclass(frozen=True)
class _Camera:
    data: Trajectories
    columns: slice
    shape: tuple[int, int, int]

    def frames(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """In blocks. Channels other than the three colours are averaged."""
        size = BLOCK_BYTES // self.data.observation_space.width + 1
        for block in np.split(np.sort(rows), range(size, len(rows), size)):
            frames = self.data.arrays.frames.latest[block][:, self.columns].reshape(-1, *self.shape)
            yield frames if self.shape[2] == 3 else frames.mean(3, np.float32, keepdims=True)


def _view(name: str, camera: _Camera, readings: Readings) -> View:
    """A thing in view departs from the usual scene, whether it is brighter or darker than that."""
    spread = readings.rows[:: 1 + len(readings.rows) // SCENE_ROWS]
    scene = np.median(np.concatenate(list(camera.frames(spread))), 0).astype(np.float32)
    styles, means, departures = np.unique(readings.styles).tolist(), {}, {}
    for style in styles:
        rows = readings.rows[readings.styles == style][: min(MAX_ROWS, ROWS_IN_ALL // len(styles))]
        totals = np.zeros((2, *scene.shape))
        for frames in camera.frames(rows):
            totals += frames.sum(0, float), np.abs(frames - scene).sum(0)
        mean, departures[style] = totals.mean(3) / len(rows)
        means[style] = mean / 255
    everyone, others = sum(departures.values()), max(len(styles) - 1, 1)
    leads = {style: own - (everyone - own) / others for style, own in departures.items()}
    full = max(MIN_CONTRAST, *(np.quantile(each, 0.999) for each in leads.values()))
    return View(name, means, {style: (each / full).clip(0, 1) for style, each in leads.items()})


@drawn
def mean_frame(view: View, style: int, name: str) -> Axes:
    axes, tint = new_axes(f"What {name} sees in {view.name}"), view.tints[style][..., None]
    # Grey, so that the only colour is the style's.
    ground = view.means[style][..., None] ** 0.7
    shown = (1 - tint) * ground + tint * np.array(to_rgb(colour_of(style)))
    axes.imshow(shown.clip(0, 1), interpolation="none")
    camera = "" if view.name == "observation" else f": {shortened(unquoted(quoted(view.name)), 24)}"
    more = " more than for the others" * (len(view.means) > 1)
    label = f"mean frame; tinted where it\nchanges{more}"
    axes.set(title=f"What it sees{camera}", xlabel=label, xticks=[], yticks=[])
    return axes


@drawn
def typical_frames(data: Trajectories, episode: int, name: str) -> Axes:
    """Frames of the first camera, evenly from the episode's start to its end."""
    axes = new_axes(f"Frames of a typical {data.unit} of {name}")
    shape = data.observation_space.images[0].frame
    steps = np.linspace(0, data.lengths[episode] - 1, prod(STRIP)).round().astype(int)
    camera = _Camera(data, slice(prod(shape)), shape)
    frames = np.concatenate(list(camera.frames(data.starts[episode] + steps))) / 255
    frames = np.pad(frames, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=0.5)
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(frames, STRIP[0])])
    axes.imshow(np.broadcast_to(sheet, (*sheet.shape[:2], 3)).clip(0, 1), interpolation="none")
    axes.set(xlabel=f"from step 0 to step {steps[-1]:,}", xticks=[], yticks=[])
    return axes
