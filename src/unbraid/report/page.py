"""`report.html`: one page that needs nothing beside it."""

import base64
import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Assessment
from unbraid.evaluation.scores import Evaluation
from unbraid.report import run_figures, style_figures, tables
from unbraid.report.drawing import colour_of
from unbraid.report.episodes import Episodes, metadata_tables
from unbraid.report.readings import Readings
from unbraid.report.sentences import Portraits
from unbraid.report.templating import rendered
from unbraid.report.timelines import timelines, transitions_table
from unbraid.report.verdict import verdict_lines, warning_lines
from unbraid.report.views import View, mean_frame, views_of
from unbraid.run import Run

MOST_DRAWN = 24
MOST_CURVES = 9


def report_html(
    run: Run,
    data: Trajectories,
    evaluations: Sequence[Evaluation],
    films: Sequence[bytes],
    curves: Mapping[str, Sequence[tuple[int, float]]],
    agreement: Mapping[str, float],
) -> str:
    changes = _changes(run)
    run = copy.copy(run)
    data, run.styles = run.styles.segmented(data)
    manifest, found, labels = run.manifest, run.manifest.assessment, run.styles.labels
    assert found
    grid = any(each.env.endswith("unbraid/GridShooting-v0") for each in evaluations)
    acted, judged = data.acted_part()
    readings = Readings.of(acted, labels[judged], grid and data.action_kind == "discrete")
    episodes, returns = Episodes(run, data, acted, judged), _returns(run, found, evaluations)
    columns, left_out = episodes.table()
    return rendered(
        "report",
        manifest=manifest,
        files=[Path(source.path).name for source in data.sources],
        real=found.verdict.real,
        verdict=verdict_lines(manifest, found.verdict),
        warnings=warning_lines(found.verdict),
        unit=data.unit,
        count=data.episodes,
        changes=changes,
        sizes=tables.styles_table(run),
        ranking=episodes.ranking(),
        cards=_cards(run, data, readings, views_of(acted, readings), episodes, films),
        colours=[colour_of(style) for style in range(run.styles.count)],
        returns=run_figures.return_intervals(returns) if returns else None,
        return_tables=tables.return_tables(run, evaluations),
        metric_tables=tables.metric_tables(run, evaluations, agreement),
        radar=_radar(run, found, data, returns),
        episode_map=run_figures.episode_map(*episodes.places(), data.unit),
        metadata=metadata_tables(data, labels) if run.styles.count > 1 else [],
        columns=columns,
        left_out=left_out,
        curves=[run_figures.loss_curve(*each) for each in list(curves.items())[:MOST_CURVES]],
    )


def _changes(run: Run) -> tuple[Markup, tables.Table] | None:
    if run.styles.segments is None or run.styles.count == 1:
        return None
    return timelines(run.styles.segments), transitions_table(run.styles)


def _cards(
    run: Run,
    data: Trajectories,
    readings: Readings,
    views: Sequence[View],
    episodes: Episodes,
    films: Sequence[bytes],
) -> list[dict[str, Any]]:
    labels = run.styles.labels
    plane = style_figures.plane_of(readings) if readings.situations.names else None
    portraits = Portraits(data, labels, readings)
    values = data.lengths if data.returns is None else data.returns
    return [
        {
            "name": tables.style_name(style, None if run.actor else run.best),
            "record": record,
            "sentences": portraits.of(style),
            "figures": [
                *(mean_frame(view, style) for view in views if style in view.means),
                *([style_figures.whereabouts(readings, plane, style)] if plane else []),
                style_figures.action_profile(readings, style),
                style_figures.outcomes(values, labels, style, data.has_rewards, data.unit),
            ],
            "examples": episodes.typical_and_odd(style),
            "film": base64.b64encode(films[style]).decode() if films else None,
        }
        for style, record in enumerate(run.manifest.styles[:MOST_DRAWN])
    ]


Returns = dict[str, dict[str, tuple[float, float | None]]]


def _returns(run: Run, found: Assessment, evaluations: Sequence[Evaluation]) -> Returns:
    """For each policy: the recorded, the estimated and the played return, where they are known."""
    played, estimates = (
        next((each for each in evaluations if not each.sample), None),
        found.estimates,
    )
    rows: Returns = {}
    for style, record in enumerate(run.manifest.styles[:MOST_DRAWN]):
        rows[f"style {style}"] = row = {}
        if record.mean_return is not None:
            row["recorded"] = record.mean_return, found.styles[style].return_interval
        if estimates:
            row["estimated"] = (
                estimates.policies[style].mean_return,
                estimates.policies[style].interval,
            )
        if played:
            row["played"] = played.styles[style].mean_return, played.styles[style].interval
    for kind, score in (
        ("estimated", estimates and estimates.actor),
        ("played", played and played.actor),
    ):
        if score:
            rows.setdefault("best", {})[kind] = score.mean_return, score.interval
    return rows if any(rows.values()) else {}


def _radar(run: Run, found: Assessment, data: Trajectories, returns: Returns) -> Markup:
    """SORL's three axes, with a shape for each style."""
    count = run.styles.count
    diversity = run.styles.diversity / np.log(count) if count > 1 else 0.0
    names = [f"style {style}" for style in range(min(count, MOST_DRAWN))]
    quality, kind = np.zeros(len(names)), "unknown"
    if returns:
        kind = list(returns[names[0]])[-1]
        means = np.array([returns[name][kind][0] for name in names])
        scale = np.append(means, [] if data.returns is None else data.returns / data.portions)
        quality = (means - scale.min()) / np.ptp(scale) if np.ptp(scale) else np.ones(len(names))
    shapes = {
        name: (quality[style], diversity, own.held_out.overall if own.held_out else 0)
        for style, (name, own) in enumerate(zip(names, found.styles, strict=False))
    }
    return run_figures.radar(shapes, (f"quality ({kind})", "diversity", "consistency"))
