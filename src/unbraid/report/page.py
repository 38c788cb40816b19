"""`report.html`: one page that needs nothing beside it."""

from pathlib import Path

from jinja2 import Environment, PackageLoader

from unbraid.data.trajectories import Trajectories
from unbraid.report.figures import style_pictures
from unbraid.report.tables import style_name, tables_of
from unbraid.run import Run

MOST_PICTURES = 24


def report_html(run: Run, data: Trajectories) -> str:
    played_in = {evaluation.env.split(":")[-1] for evaluation in run.manifest.evaluations}
    grid = "unbraid/GridShooting-v0" in played_in and data.action_kind == "discrete"
    grid &= data.observation_space.history == 1
    acted, episodes = data.acted_part()
    drawn = min(run.styles.count, MOST_PICTURES)
    pictures = style_pictures(acted, run.styles.labels[episodes], drawn, grid)
    templates = Environment(loader=PackageLoader("unbraid.report", "."), autoescape=True)
    return templates.get_template("report.html.jinja").render(
        manifest=run.manifest,
        files=[Path(source.path).name for source in data.sources],
        tables=tables_of(run),
        pictures={
            style_name(style, None if run.actor else run.best): each
            for style, each in enumerate(pictures)
        },
    )
