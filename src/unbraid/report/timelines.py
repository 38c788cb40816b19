"""What the page and the terminal show of styles that change within an episode."""

import numpy as np
from matplotlib.axes import Axes

from unbraid.clustering.styles import Styles
from unbraid.data.timeline import Segments
from unbraid.report.colours import colour_of
from unbraid.report.drawing import drawn, new_axes
from unbraid.report.tables import Table, number, style_label

MAX_LINES = 30
SEGMENTS_PER_LINE = 40
MAX_TABLED = 24


def lines_of(segments: Segments) -> list[np.ndarray]:
    """The segments of each line: an episode's or, of a long one, some. Spread over the log."""
    firsts = np.flatnonzero(segments.start == 0)
    places = np.arange(len(segments)) - firsts[segments.episode]
    begins = np.flatnonzero(places % SEGMENTS_PER_LINE == 0)
    sizes = np.diff(begins, append=len(segments))
    # Where few episodes switch, those are the ones to see.
    changing, steady = (_spread(np.flatnonzero(own)) for own in (sizes > 1, sizes == 1))
    kept = np.concatenate([changing, _spread(steady, MAX_LINES - len(changing))])
    return [begins[at] + np.arange(sizes[at]) for at in sorted(kept.tolist())]


def _spread(among: np.ndarray, most: int = MAX_LINES) -> np.ndarray:
    return among[np.linspace(0, len(among) - 1, min(most, len(among))).astype(int)]


@drawn
def timelines(segments: Segments) -> Axes:
    lines, styles, names = lines_of(segments), segments.style, []
    axes = new_axes("The style of each step, a line for each episode", 9, 0.8 + 0.19 * len(lines))
    for place, line in enumerate(lines):
        starts, first = segments.start[line], segments.start[line[0]]
        spans = list(zip(starts - first, segments.stop[line] - starts, strict=True))
        axes.broken_barh(spans, (place - 0.4, 0.8), facecolors=list(map(colour_of, styles[line])))
        names.append(f"{segments.episode[line[0]]}" + (f", from {first:,}" if first else ""))
    axes.set_yticks(range(len(lines)), names)
    axes.set(xlabel="steps", ylabel="episode", ylim=(len(lines) - 0.5, -0.5), xlim=(0, None))
    return axes


def transitions_table(styles: Styles) -> Table:
    segments, transitions = styles.segments, styles.transitions
    assert segments is not None and transitions is not None
    labels, shown = segments.style, range(min(styles.count, MAX_TABLED))
    later = np.flatnonzero(segments.start > 0)
    counts = np.zeros((styles.count, styles.count), int)
    np.add.at(counts, (labels[later - 1], labels[later]), 1)
    rows = [
        [
            style_label(styles.names, style),
            *("-" if other == style else f"{counts[style, other]:,}" for other in shown),
            f"{1 - transitions[style, style]:.2%}",
            number(float(np.mean((segments.stop - segments.start)[labels == style]))),
        ]
        for style in shown
    ]
    header = [
        "from",
        *(f"to {style_label(styles.names, style)}" for style in shown),
        "chance a step",
        "mean segment",
    ]
    footnote = (
        f"{len(np.unique(segments.episode[later])):,} of {len(styles.posterior):,} episodes change "
        "style. The chance is that of leaving the style, and a segment is counted in steps."
    )
    return Table("Transitions", header, rows, footnote)
