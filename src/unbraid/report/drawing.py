"""Matplotlib's figures as inline SVG that takes its ink from the page, light or dark."""

import io
import re
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

Arguments = ParamSpec("Arguments")

INK = "#010203"  # Stands for the page's own colour of text.
GREY = "#9199a3"
WIDTH = 3.3  # Inches: what a phone has room for. A wider figure scrolls there, and never shrinks.
LOOK: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "unbraid",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def new_axes(name: str, width: float = WIDTH, height: float = 2.7, polar: bool = False) -> Axes:
    """A screen reader says the `name`."""
    return Figure((width, height), dpi=72).add_subplot(polar=polar, label=name)


def drawn(draw: Callable[Arguments, Axes]) -> Callable[Arguments, Markup]:
    """Turns a function that draws into one that gives SVG. Matplotlib escapes all its text."""

    @wraps(draw)
    def as_svg(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Markup:
        content = io.StringIO()
        with matplotlib.style.context(LOOK, after_reset=True), warnings.catch_warnings():
            # The browser sets the text, so a glyph that Matplotlib's font lacks does no harm.
            warnings.simplefilter("ignore", UserWarning)
            axes = draw(*arguments, **keywords)
            figure = axes.get_figure(root=True)
            assert figure
            # A figure that keeps a layout engine is drawn twice.
            ConstrainedLayoutEngine().execute(figure)
            figure.savefig(content, format="svg", dpi=130, transparent=True, metadata=NO_METADATA)
        body = content.getvalue().partition("<svg")[2]
        body = re.sub(r' xmlns(:\w+)?="[^"]*"', "", body, count=2)
        body = re.sub(r'(?<=<g) id="[^"]*"|(?<=>)\s+(?=<)', "", body)
        body = re.sub(r"'DejaVu Sans'[^;\"]*", "sans-serif", body)
        body = re.sub(r'(?<= d=")[^"]*', _short_path, body).replace(INK, "currentColor")
        opening = Markup('<svg role="img" aria-label="{}" style="min-width: {:.2f}in"')
        return opening.format(axes.get_label(), 0.88 * figure.get_figwidth()) + Markup(body)

    return as_svg


def _short_path(path: re.Match[str]) -> str:
    """Matplotlib writes millionths of a point."""
    return re.sub(r"(?<=\.\d\d)\d+|\n", "", path[0])
