"""Assembles `report.html`, a self-contained page with a card for each style."""

import base64
import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Assessment, Evaluation
from unbraid.report import style_figures as plots
from unbraid.report import tables
from unbraid.report.curation_page import curation_context
from unbraid.report.episodes import Episodes
from unbraid.report.estimates import estimate_tables, how_to_estimate, stalling_warnings
from unbraid.report.likeness import freezing_warnings, likeness_tables
from unbraid.report.metadata import Players, metadata_tables
from unbraid.report.rendering import colour_of
from unbraid.report.run_figures import Returns, plot_loss, plot_radar, plot_returns, plot_timelines
from unbraid.report.sentences import summarise_styles
from unbraid.report.step_features import StepSample
from unbraid.report.templating import render_page
from unbraid.report.tree import levels_of, splits_table
from unbraid.report.verdict import verdict_lines, warning_lines
from unbraid.storage.results import Results

if TYPE_CHECKING:
    from unbraid.envs.vocabulary import Vocabulary

MAX_CARDS = 40
MAX_CURVES = 9
# Lines of the verdict that use these words go to the end of the page.
TECHNICAL = re.compile(r"\b(nats?|ARI|p-values?)\b")


def report_html(
    run: Results,
    data: Trajectories,
    evaluations: Sequence[Evaluation],
    videos: Sequence[bytes],
    curves: Mapping[str, Sequence[tuple[int, float]]],
    agreement: Mapping[str, float],
    vocabulary: "Vocabulary | None" = None,
) -> str:
    curation, switches = curation_context(run, data), None
    if run.styles.segments is not None and run.styles.count > 1:
        switches = plot_timelines(run.styles.segments), tables.transitions_table(run.styles)
    run = copy.copy(run)
    data, run.styles = run.styles.segmented(data)
    manifest, styles, assessment = run.manifest, run.styles, run.manifest.assessment
    assert assessment
    labels, verdict = styles.labels, assessment.verdict
    names = [name or f"style {k}" for k, name in enumerate(styles.names or [""] * styles.count)]
    known, indices = data.with_known_actions()
    sample = StepSample.of(known, labels[indices], vocabulary)
    episodes, returns = Episodes(run, data, known, indices), _returns(run, assessment, evaluations)
    players = Players.of(styles, episodes.origins, data.metadata)
    player_column = players.column if players else None
    columns, left_out = episodes.table(player_column)
    metadata, metadata_agreement = metadata_tables(data, labels, names, player_column)
    headline, *reasons = verdict_lines(manifest, verdict)
    min_splits = max(styles.count - 1, 1)
    tree = styles.tree if styles.tree and len(styles.tree.splits) >= min_splits else None
    measures = [
        tables.styles_table(run),
        tree and splits_table(tree),
        episodes.ranking(),
        *tables.metric_tables(run, evaluations, agreement),
        metadata_agreement if styles.count > 1 else None,
    ]
    return render_page(
        "report",
        manifest=manifest,
        curation=curation,
        files=[Path(source.path).name for source in data.sources],
        unit=data.unit,
        count=data.episodes,
        names=names,
        colours=[colour_of(style) for style in range(styles.count)],
        best=tables.sole_best(run),
        status=verdict.status,
        candidates=verdict.candidates,
        headline=headline,
        reasons=[line for line in reasons if not TECHNICAL.search(line)],
        technical_reasons=list(filter(TECHNICAL.search, reasons)),
        warnings=warning_lines(verdict),
        players=players,
        switches=switches,
        routes=_routes(data, labels, sample),
        cards=list(_cards(data, known, labels, names, sample, episodes)),
        videos=[base64.b64encode(video).decode() for video in videos],
        max_steps=plots.MAX_STEPS,
        levels=levels_of(tree, names) if tree else [],
        points=episodes.map_points(),
        metadata=metadata if styles.count > 1 else [],
        columns=columns,
        left_out=left_out,
        returns=plot_returns(returns, names[:MAX_CARDS]) if returns else None,
        return_tables=estimate_tables(run) + tables.rollout_tables(run, evaluations),
        how_to_estimate=how_to_estimate(run, "report RUN"),
        stalling=stalling_warnings(run),
        likeness=likeness_tables(styles.names, evaluations),
        freezing=freezing_warnings(styles.names, evaluations),
        measures=list(filter(None, measures)),
        radar=_radar(run, assessment, data, returns, names[:MAX_CARDS]),
        curves=[plot_loss(*stage) for stage in list(curves.items())[:MAX_CURVES]],
    )


def _cards(
    data: Trajectories,
    known: Trajectories,
    labels: np.ndarray,
    names: Sequence[str],
    sample: StepSample,
    episodes: Episodes,
) -> Iterator[dict[str, Any]]:
    plane, cameras = sample.plane, plots.summarise_cameras(known, sample)
    summaries = summarise_styles(data, labels, sample, names)
    for style, name in enumerate(names[:MAX_CARDS]):
        figures = []
        if style in sample.styles:
            figures += [plots.plot_mean_frame(camera, style, name) for camera in cameras]
            if plane:
                figures.append(plots.plot_heat_map(sample, plane, style, name))
            elif sample.states.names:
                figures.append(plots.plot_features(sample.states, "Its states", style, name))
            figures.append(plots.plot_features(sample.actions, "Its actions", style, name))
        typical, example, is_cut = episodes.typical(style), None, False
        for episode in typical[:1]:
            is_cut = data.lengths[episode] > plots.MAX_STEPS
            if plane and plane.is_position:
                example = plots.plot_route(data, episode, plane, style, name)
            elif cameras:
                example, is_cut = plots.plot_typical_frames(data, episode, name), False
            else:
                example = plots.plot_traces(data, episode, plane, style, name)
        yield {
            "summary": next(summaries),
            "typical": list(map(episodes.link, typical)),
            "unusual": list(map(episodes.link, episodes.unusual(style))),
            "example": example,
            "is_cut": is_cut,
            "figures": [*figures, plots.plot_outcomes(data, labels, style, name)],
        }


def _routes(data: Trajectories, labels: np.ndarray, steps: StepSample) -> tuple[Markup, int] | None:
    """Returns one figure of all the styles, and the number of routes in it."""
    if (plane := steps.plane) is None:
        return None
    if not plane.is_position:
        return (plots.plot_states(steps.styles, plane), 0) if labels.any() else None
    routes = plots.sample_routes(data, labels, plane)
    return plots.plot_routes(routes, plane), len(routes)


def _returns(run: Results, assessed: Assessment, rollouts: Sequence[Evaluation]) -> list[Returns]:
    """Returns a row for each style and then the actor, or no rows if no return is known."""
    played, estimates = next(iter(rollouts), None), assessed.estimates
    rows: list[Returns] = []
    for style, record in enumerate(run.manifest.styles[:MAX_CARDS]):
        rows.append(row := {})
        if record.mean_return is not None:
            row["recorded"] = record.mean_return, assessed.styles[style].return_interval
        if estimates and not (estimate := estimates.policies[style]).cannot_tell:
            row["estimated"] = estimate.mean_return, estimate.interval
        if played:
            row["played"] = played.styles[style].mean_return, played.styles[style].interval
    actor: Returns = {}
    if estimates and estimates.actor and not estimates.actor.cannot_tell:
        actor["estimated"] = estimates.actor.mean_return, estimates.actor.interval
    if played and played.actor:
        actor["played"] = played.actor.mean_return, played.actor.interval
    if actor:
        rows.append(actor)
    return rows if any(rows) else []


def _radar(
    run: Results, assessed: Assessment, data: Trajectories, returns: list[Returns], names: list[str]
) -> Markup:
    diversity = run.styles.diversity / np.log(run.styles.count) if run.styles.count > 1 else 0.0
    quality, kind = np.zeros(len(names)), None
    if returns:
        kind = [key for key in returns[0] if all(key in row for row in returns[: len(names)])][-1]
        means = np.array([row[kind][0] for row in returns[: len(names)]])
        recorded = [] if data.returns is None else data.returns / data.episode_fractions
        scale = np.append(means, recorded)
        quality = (means - scale.min()) / np.ptp(scale) if np.ptp(scale) else np.ones(len(names))
    shapes = {
        name: (value, diversity, style.held_out.overall if style.held_out else 0)
        for name, value, style in zip(names, quality, assessed.styles, strict=False)
    }
    return plot_radar(shapes, kind)
