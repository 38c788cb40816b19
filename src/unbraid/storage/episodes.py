"""`episodes.csv`: each episode's style, beside what the user knows it by."""

import csv
import io
import re

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def episodes_csv(data: Trajectories, styles: Styles) -> bytes:
    returns = [""] * data.episodes if data.returns is None else data.returns.tolist()
    columns = {
        "episode": range(data.episodes),
        "episode_id": map(as_plain_text, data.episode_ids),
        "style": styles.labels.tolist(),
        "confidence": (f"{value:.4f}" for value in styles.posterior.max(1)),
        "length": data.lengths.tolist(),
        "return": (value if value == "" else f"{value:.10g}" for value in returns),
        **{f"meta_{name}": map(as_plain_text, values) for name, values in data.metadata.items()},
    }
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode(errors="replace")


def as_plain_text(value: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    risky = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if risky and not NUMBER.fullmatch(value) else value
