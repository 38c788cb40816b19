"""The tables of a run, as text cells that the terminal and the page both show."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unbraid.clustering.styles import Styles
from unbraid.evaluation.findings import Assessment, Estimate, Estimates
from unbraid.evaluation.scores import Evaluation
from unbraid.storage.results import Results

MAX_INFO_COLUMNS = 4


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    footnote: str = ""

    def as_text(self) -> str:
        lines = [self.header, *self.rows]
        first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
        body = (
            "   ".join([name.ljust(first), *map(str.rjust, cells, others)])
            for name, *cells in lines
        )
        return "\n".join([self.title, *body, textwrap.fill(self.footnote, 100)]).rstrip()


def styles_table(run: Results) -> Table:
    manifest = run.manifest
    rows = [
        [
            style_label(run.styles.names, style, None if run.actor else run.best),
            f"{record.segments or record.episodes:,}",
            f"{record.steps:,}",
            f"{record.steps / manifest.data.steps:.0%}",
            "-" if record.mean_return is None else number(record.mean_return),
            f"{record.mean_confidence:.2f}",
        ]
        for style, record in enumerate(manifest.styles)
    ]
    if run.styles.count == 1:
        title, footnote = "One style in the logs", ""
    else:
        title = f"{run.styles.count} styles in the logs"
        footnote = (
            f"Diversity {run.styles.diversity:.2f} nats. Held-out gain over one policy: "
            f"{manifest.held_out_gain:.3f} nats a step."
        )
    if manifest.switching and run.best is not None:
        footnote += " A mean return is of a whole episode's worth of the style's segments."
    units = "segments" if manifest.switching else "episodes"
    header = ["style", units, "steps", "share", "mean return", "confidence"]
    return Table(title, header, rows, footnote.strip())


def scores_table(evaluation: Evaluation, run: Results) -> Table:
    actor, best = evaluation.actor, None if evaluation.actor else run.best
    scores = (*evaluation.styles, *filter(None, [actor]))
    names = list(dict.fromkeys(name for score in scores for name in score.info))
    names = names if len(names) <= MAX_INFO_COLUMNS else []
    rows = [
        [
            "best" if score.style is None else style_label(run.styles.names, score.style, best),
            number(score.mean_return),
            "-" if score.interval is None else f"± {number(score.interval)}",
            number(score.mean_length),
            *(number(score.info.get(name, 0)) for name in names),
        ]
        for score in scores
    ]
    manner = "Sampled" if evaluation.sample else "Greedy"
    title = f"{manner} policies in {evaluation.env}, {evaluation.episodes} episodes"
    return Table(title, ["style", "mean return", "95%", "length", *names], rows)


def estimates_table(run: Results, found: Assessment, estimates: Estimates) -> Table:
    def shown(estimate: Estimate) -> str:
        return with_interval(estimate.mean_return, estimate.interval) + " *" * estimate.leaves_data

    best = None if run.actor else run.best
    rows = [
        [
            style_label(run.styles.names, style, best),
            with_interval(record.mean_return, found.styles[style].return_interval),
            shown(estimates.clones[style]),
            shown(estimates.policies[style]),
            f"{estimates.policies[style].outside:.0%}",
        ]
        for style, record in enumerate(run.manifest.styles)
    ]
    if actor := estimates.actor:
        rows.append(["best", "-", "-", shown(actor), f"{actor.outside:.0%}"])
    marked = any(each.endswith("*") for row in rows for each in row)
    footnote = (
        "Of greedy play, by fitted Q evaluation. An interval is the luck of the logs at 95%, plus "
        "half of the foreseen change for the method's own error. Outside: the states in which the "
        "policy acts as its style would not."
    ) + " * Leaves the data: it is often outside, or beyond every recorded return." * marked
    header = ["style", "recorded", "its clone", "its policy", "outside"]
    return Table("Returns estimated without an environment", header, rows, footnote)


def return_tables(run: Results, evaluations: Sequence[Evaluation]) -> list[Table]:
    found = run.manifest.assessment
    estimated = [estimates_table(run, found, found.estimates)] if found and found.estimates else []
    return [*estimated, *(scores_table(each, run) for each in evaluations)]


def metric_tables(
    run: Results, evaluations: Sequence[Evaluation], agreement: Mapping[str, float]
) -> list[Table]:
    tables, found = [], run.manifest.assessment
    if found:
        tables.append(_consistency_table(found, run.styles.names))
    rows = [["recorded", None, found.transport, found.discrimination]] if found else []
    for each in evaluations:
        manner = "played, sampled" if each.sample else "played, greedy"
        rows.append([manner, each.skill, each.transport, each.discrimination])
    if run.styles.count > 1:
        cells = [[str(name), *map(cell, values)] for name, *values in rows]
        footnote = (
            "Skill: the area between two styles' rewards by component. Transport: how much further "
            "apart episodes of different styles are than those of one. Discrimination: how often "
            f"a classifier names an unseen episode's style; chance is {1 / run.styles.count:.2f}."
        )
        header = ["episodes", "skill", "transport", "discrimination"]
        tables.append(Table("Differences between the styles", header, cells, footnote))
    if agreement:
        cells = [
            [name, *(f"{agreement[key + suffix]:.3f}" for key in ("ari", "nmi"))]
            for name, suffix in (("steps", ""), ("episodes", "_unweighted"))
        ]
        tables.append(Table("Agreement with the labels", ["counting", "ARI", "NMI"], cells))
    return tables


def _consistency_table(found: Assessment, styles: Sequence[str]) -> Table:
    names = {
        "accuracy": "accuracy",
        "explained_variance": "explained variance",
        "log_likelihood": "log-likelihood",
    }
    columns = {
        title: [getattr(each.held_out, key, None) for each in found.styles]
        for key, title in names.items()
    }
    columns["its policy"] = [each.policy and each.policy.overall for each in found.styles]
    kept = {title: own for title, own in columns.items() if any(v is not None for v in own)}
    rows = [
        [style_label(styles, style), *(cell(own[style]) for own in kept.values())]
        for style in range(len(found.styles))
    ]
    footnote = (
        "How well a clone foresees its style's actions in episodes that it has not seen. The last "
        "column is the accuracy or explained variance of the style's policy, which has seen them."
    )
    return Table("Consistency", ["style", *kept], rows, footnote)


def cell(value: Any) -> str:
    return "-" if value is None else number(value)


def with_interval(mean: float | None, interval: float | None) -> str:
    return cell(mean) + ("" if interval is None else f" ± {number(interval)}")


def style_label(names: Sequence[str], style: int, best: int | None = None) -> str:
    """For a table: the user's name for it, or else its number."""
    name = names[style] if names else ""
    return (name or str(style)) + " (best)" * int(style == best)


def style_names(styles: Styles) -> list[str]:
    """For a sentence or a legend."""
    names = styles.names or [""] * styles.count
    return [name or f"style {style}" for style, name in enumerate(names)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.095 or value < 0.0005 else f"{value:.1%}"


def rounded(value: float, scale: float) -> float:
    """To two digits of `scale`."""
    return round(float(value), 1 - math.floor(math.log10(scale or 1))) + 0.0


def figure(value: float) -> str:
    """For a sentence, where no column needs its decimals to line up."""
    return f"{value:.3g}" if 1 <= abs(value) < 100 or value == 0 else number(value)


def number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.2f}" if abs(value) >= 0.1 or value == 0 else f"{value:.2g}"
