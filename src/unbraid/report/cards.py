"""A card for each style: its sentences, a typical episode and its pictures."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from unbraid.data.trajectories import Trajectories
from unbraid.report import route_figures, style_figures
from unbraid.report.cameras import View, mean_frame, typical_frames
from unbraid.report.episodes import Episodes
from unbraid.report.sentences import StyleSummary, summaries_of
from unbraid.report.step_features import Readings
from unbraid.report.tables import style_names
from unbraid.storage.results import Results

MAX_CARDS = 40


@dataclass(frozen=True)
class Card:
    summary: StyleSummary
    typical: list[dict[str, Any]]
    odd: list[dict[str, Any]]
    example: Markup | None  # The first of `typical`, drawn.
    is_cut: bool  # Whether that shows only its opening.
    figures: list[Markup]
    film: str | None


def cards_of(
    run: Results,
    data: Trajectories,
    readings: Readings,
    views: Sequence[View],
    episodes: Episodes,
    films: Sequence[bytes],
) -> Iterator[Card]:
    labels, names, plane = run.styles.labels, style_names(run.styles), readings.plane
    values = data.lengths if data.returns is None else data.returns
    summaries = summaries_of(data, labels, readings, names)
    for style, name in enumerate(names[:MAX_CARDS]):
        typical, figures, example, is_cut = episodes.typical(style), [], None, False
        if style in readings.styles:
            figures += [mean_frame(view, style, name) for view in views]
            if plane:
                figures.append(style_figures.whereabouts(readings, plane, style, name))
            elif readings.situations.names:
                figures.append(
                    style_figures.profile(readings.situations, "Where it is", style, name)
                )
            figures.append(style_figures.profile(readings.deeds, "What it does", style, name))
        figures.append(
            style_figures.outcomes(values, labels, data.has_rewards, data.unit, style, name)
        )
        for episode in typical[:1]:
            is_cut = data.lengths[episode] > route_figures.MAX_STEPS
            if plane and plane.is_position:
                example = route_figures.typical_route(data, episode, plane, style, name)
            elif views:
                example, is_cut = typical_frames(data, episode, name), False
            else:
                example = route_figures.typical_traces(data, episode, plane, style, name)
        yield Card(
            next(summaries),
            list(map(episodes.described, typical)),
            list(map(episodes.described, episodes.odd(style))),
            example,
            is_cut,
            figures,
            base64.b64encode(films[style]).decode() if films else None,
        )
