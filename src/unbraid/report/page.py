"""`report.html`: one page that needs nothing beside it."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Assessment
from unbraid.evaluation.scores import Evaluation
from unbraid.report import route_figures, run_figures, tables
from unbraid.report.cameras import views_of
from unbraid.report.cards import MAX_CARDS, cards_of
from unbraid.report.colours import colour_of
from unbraid.report.episode_map import episode_map
from unbraid.report.episodes import Episodes
from unbraid.report.metadata import metadata_tables
from unbraid.report.players import Players
from unbraid.report.run_figures import Returns
from unbraid.report.step_features import Readings
from unbraid.report.templating import rendered
from unbraid.report.timelines import timelines, transitions_table
from unbraid.report.tree import levels_of, splits_table
from unbraid.report.verdict import verdict_lines, warning_lines
from unbraid.storage.results import Results

MAX_CURVES = 9
# Lines of the verdict that use these words go to the end of the page.
TECHNICAL = re.compile(r"\b(nats?|ARI|p-values?)\b")


def report_html(
    run: Results,
    data: Trajectories,
    evaluations: Sequence[Evaluation],
    films: Sequence[bytes],
    curves: Mapping[str, Sequence[tuple[int, float]]],
    agreement: Mapping[str, float],
) -> str:
    changes = _changes(run)
    run = copy.copy(run)
    data, run.styles = run.styles.segmented(data)
    manifest, styles, found = run.manifest, run.styles, run.manifest.assessment
    assert found
    labels, names = styles.labels, tables.style_names(styles)
    grid = any(each.env.endswith("unbraid/GridShooting-v0") for each in evaluations)
    acted, judged = data.with_known_actions()
    readings = Readings.of(acted, labels[judged], grid and data.action_kind == "discrete")
    episodes, returns = Episodes(run, data, acted, judged), _returns(run, found, evaluations)
    players = Players.of(styles, episodes.origins, data.metadata)
    player_column = players.column if players else None
    columns, left_out = episodes.table(player_column)
    metadata, metadata_agreement = metadata_tables(data, labels, names, player_column)
    headline, *reasons = verdict_lines(manifest, found.verdict)
    tree = (
        styles.tree if styles.tree and len(styles.tree.splits) >= max(styles.count - 1, 1) else None
    )
    measures = [
        tables.styles_table(run),
        tree and splits_table(tree),
        episodes.ranking(),
        *tables.metric_tables(run, evaluations, agreement),
        metadata_agreement if styles.count > 1 else None,
    ]
    return rendered(
        "report",
        manifest=manifest,
        files=[Path(source.path).name for source in data.sources],
        unit=data.unit,
        count=data.episodes,
        names=names,
        colours=[colour_of(style) for style in range(styles.count)],
        best=None if run.actor else run.best,
        status=found.verdict.status,
        candidates=found.verdict.candidates,
        headline=headline,
        reasons=[each for each in reasons if not TECHNICAL.search(each)],
        warnings=warning_lines(found.verdict),
        players=players,
        changes=changes,
        routes=_routes(data, labels, readings),
        cards=list(cards_of(run, data, readings, views_of(acted, readings), episodes, films)),
        most_steps=route_figures.MAX_STEPS,
        levels=levels_of(tree, names) if tree else [],
        points=episode_map(run, data, episodes.shown),
        metadata=metadata if styles.count > 1 else [],
        columns=columns,
        left_out=left_out,
        returns=run_figures.return_intervals(returns, names[:MAX_CARDS]) if returns else None,
        return_tables=tables.return_tables(run, evaluations),
        figures=[each for each in reasons if TECHNICAL.search(each)],
        measures=list(filter(None, measures)),
        radar=_radar(run, found, data, returns),
        curves=[run_figures.loss_curve(*each) for each in list(curves.items())[:MAX_CURVES]],
    )


def _changes(run: Results) -> tuple[Markup, tables.Table] | None:
    if run.styles.segments is None or run.styles.count == 1:
        return None
    return timelines(run.styles.segments), transitions_table(run.styles)


def _routes(
    data: Trajectories, labels: np.ndarray, readings: Readings
) -> tuple[Markup, int] | None:
    """All styles in one picture, and how many episodes it draws as lines."""
    if (plane := readings.plane) is None:
        return None
    if not plane.is_position:
        return (route_figures.all_states(readings, plane), 0) if labels.any() else None
    routes = route_figures.routes_of(data, labels, plane)
    return route_figures.all_routes(routes, plane), len(routes)


def _returns(run: Results, found: Assessment, evaluations: Sequence[Evaluation]) -> list[Returns]:
    """For each style's policy, and then the actor; or nothing, where no return is known."""
    played, estimates = next((e for e in evaluations if not e.sample), None), found.estimates
    rows: list[Returns] = []
    for style, record in enumerate(run.manifest.styles[:MAX_CARDS]):
        rows.append(row := {})
        if record.mean_return is not None:
            row["recorded"] = record.mean_return, found.styles[style].return_interval
        if estimates:
            estimate = estimates.policies[style]
            row["estimated"] = estimate.mean_return, estimate.interval
        if played:
            row["played"] = played.styles[style].mean_return, played.styles[style].interval
    scores = {"estimated": estimates and estimates.actor, "played": played and played.actor}
    actor = {kind: (each.mean_return, each.interval) for kind, each in scores.items() if each}
    rows += [actor] if actor else []
    return rows if any(rows) else []


def _radar(
    run: Results, found: Assessment, data: Trajectories, returns: Sequence[Returns]
) -> Markup:
    """SORL's three axes, with a shape for each style."""
    count, names = run.styles.count, tables.style_names(run.styles)[:MAX_CARDS]
    diversity = run.styles.diversity / np.log(count) if count > 1 else 0.0
    quality, kind = np.zeros(len(names)), "unknown"
    if returns:
        kind = list(returns[0])[-1]
        means = np.array([row[kind][0] for row in returns[: len(names)]])
        scale = np.append(
            means, [] if data.returns is None else data.returns / data.episode_fractions
        )
        quality = (means - scale.min()) / np.ptp(scale) if np.ptp(scale) else np.ones(len(names))
    shapes = {
        name: (quality[style], diversity, own.held_out.overall if own.held_out else 0)
        for style, (name, own) in enumerate(zip(names, found.styles, strict=False))
    }
    return run_figures.radar(shapes, (f"quality ({kind})", "diversity", "consistency"))
