"""Matplotlib's figures as inline SVG that takes its ink from the page, light or dark."""

import io
import re
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")

INK = "#010203"  # Stands for the page's own colour of text.
GREY = "#9199a3"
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
    "figure.constrained_layout.use": True,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def colour_of(style: int) -> str:
    """Matplotlib's ten colours but for its grey, which stands for the other styles; then paler."""
    pair = (0, 1, 2, 3, 4, 5, 6, 8, 9)[style % 9]
    return to_hex(colormaps["tab20"](2 * pair + style // 9 % 2))


def new_axes(width: float = 3.5, height: float = 2.9, polar: bool = False) -> Axes:
    return Figure((width, height)).add_subplot(polar=polar)


def drawn(draw: Callable[Arguments, Axes]) -> Callable[Arguments, Markup]:
    """Turns a function that draws into one that gives SVG. Matplotlib escapes all its text."""

    @wraps(draw)
    def as_svg(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Markup:
        content = io.StringIO()
        with matplotlib.style.context(LOOK, after_reset=True), warnings.catch_warnings():
            # The browser sets the text, so a glyph that Matplotlib's font lacks does no harm.
            warnings.simplefilter("ignore", UserWarning)
            figure = draw(*arguments, **keywords).get_figure(root=True)
            assert figure
            figure.savefig(content, format="svg", dpi=130, transparent=True, metadata=NO_METADATA)
        body = content.getvalue().partition("<svg")[2]
        body = re.sub(r' xmlns(:\w+)?="[^"]*"', "", body, count=2)
        body = re.sub(r'(?<=<g) id="[^"]*"|(?<=>)\s+(?=<)', "", body)
        body = re.sub(r"'DejaVu Sans'[^;\"]*", "sans-serif", body)
        return Markup('<svg role="img"' + body.replace(INK, "currentColor"))

    return as_svg
