"""A run's tables, with text cells that both the terminal and the page can show."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unbraid.clustering.styles import Styles
from unbraid.errors import abridged
from unbraid.evaluation.findings import Assessment, Evaluation
from unbraid.report.formatting import number
from unbraid.storage.results import Results

MAX_INFO_COLUMNS = 4
MAX_TRANSITION_STYLES = 24


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    footnote: str = ""

    @property
    def text_columns(self) -> list[bool]:
        """Flags the columns that are aligned left: the first, and those of words."""
        _, *others = zip(self.header, *self.rows, strict=True)
        firsts = ([cell[0] for cell in cells if cell.strip("-")] for _, *cells in others)
        return [True, *(2 * sum(map(str.isalpha, each)) > len(each) for each in firsts)]

    def as_text(self) -> str:
        lines, is_text, body = [self.header, *self.rows], self.text_columns, []
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        indent = " " * (sum(widths[:-1]) + 3 * len(widths[:-1]))
        for cells in lines:
            padded = zip(cells, widths, is_text, strict=True)
            line = "   ".join(x.ljust(n) if left else x.rjust(n) for x, n, left in padded).rstrip()
            wraps = is_text[-1] and len(indent) < 70
            body.append(textwrap.fill(line, 100, subsequent_indent=indent) if wraps else line)
        return "\n".join([self.title, *body, textwrap.fill(self.footnote, 100)]).rstrip()


def style_label(names: Sequence[str], style: int, best: int | None = None) -> str:
    """Returns the style's name, or its number if it has none."""
    name = names[style] if names else ""
    return (name or str(style)) + " (best)" * int(style == best)


def sole_best(run: Results) -> int | None:
    """Returns the style to mark as the best, unless it is tied or an actor combines the styles."""
    return None if run.actor or (run.manifest.ranking and run.manifest.ranking.ties) else run.best


def ranking_sentences(run: Results) -> list[str]:
    """Explains the choice of the best style, where the mean returns alone do not."""
    if not (ranking := run.manifest.ranking) or run.styles.count == 1:
        return []
    if run.best is None:
        return ["Every episode earned the same reward, so no style is the best."]
    names = [style_label(run.styles.names, style) for style in range(run.styles.count)]
    sentences, shown = [], [record.mean_return or 0.0 for record in run.manifest.styles]
    if not np.allclose(shown, ranking.returns, 1e-3):
        rule = "Whole episodes count" + ", but not reward after success" * bool(ranking.steps)
        values = abridged([number(value) for value in ranking.returns])
        sentences.append(f"{rule}, which gives the styles returns of {values}.")
    if ranking.steps:
        values = abridged([f"{steps:.0f}" if steps else "never" for steps in ranking.steps])
        sentences.append(
            f"Among styles that succeed as often, the quicker wins. Steps to success: {values}."
        )
    if ranking.ties:
        *others, last = (names[style] for style in ranking.ties)
        choice = "" if run.actor else f" The name best stands for style {names[run.best]}."
        sentences.append(
            f"Styles {abridged(others)} and {last} tie: their difference is within chance.{choice}"
        )
    return sentences


def styles_table(run: Results) -> Table:
    manifest = run.manifest
    rows = [
        [
            style_label(run.styles.names, style, sole_best(run)),
            f"{record.segments or record.episodes:,}",
            f"{record.steps:,}",
            f"{record.steps / manifest.data.steps:.0%}",
            number(record.mean_return),
            f"{record.mean_confidence:.2f}",
        ]
        for style, record in enumerate(manifest.styles)
    ]
    title, footnote = "One style in the logs", ""
    if run.styles.count > 1:
        title = f"{run.styles.count} styles in the logs"
        footnote = (
            f"A share is a fraction of the steps. Diversity, the entropy of the styles' sizes, is "
            f"{run.styles.diversity:.2f} nats. The held-out gain over a single policy is "
            f"{manifest.held_out_gain:.3f} nats per step."
        )
    if manifest.switching and manifest.has_rewards:
        footnote += " The segments' returns are scaled to the length of a whole episode."
    footnote = " ".join([footnote, *ranking_sentences(run)])
    units = "segments" if manifest.switching else "episodes"
    header = ["style", units, "steps", "share", "mean return", "confidence"]
    return Table(title, header, rows, footnote.strip())


def transitions_table(styles: Styles) -> Table:
    segments, transitions = styles.segments, styles.transitions
    assert segments is not None and transitions is not None
    labels, shown = segments.style, range(min(styles.count, MAX_TRANSITION_STYLES))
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
    header = ["from", *(f"to {row[0]}" for row in rows), "switch rate", "mean length"]
    footnote = (
        f"{len(np.unique(segments.episode[later])):,} of {len(styles.posterior):,} episodes change "
        "style. The switch rate is the probability per step of leaving the style. The mean length "
        "of its segments is in steps."
    )
    return Table("Transitions", header, rows, footnote)


def rollout_tables(run: Results, evaluations: Sequence[Evaluation]) -> list[Table]:
    return [_rollouts_table(run, evaluation) for evaluation in evaluations]


def _rollouts_table(run: Results, evaluation: Evaluation) -> Table:
    best = sole_best(run)
    scores = (*evaluation.styles, *filter(None, [evaluation.actor]))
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
    mode = "Sampled" if evaluation.sample else "Greedy"
    title = f"{mode} policies in {evaluation.env}, {evaluation.episodes} episodes"
    footnote = "The columns after length are means of what the environment reports in info."
    header = ["style", "mean return", "95%", "length", *names]
    return Table(title, header, rows, footnote * bool(names))


def metric_tables(
    run: Results, evaluations: Sequence[Evaluation], agreement: Mapping[str, float]
) -> list[Table]:
    tables, rows = [], []
    if assessment := run.manifest.assessment:
        tables.append(_consistency_table(assessment, run.styles.names))
        values = None, assessment.transport, assessment.discrimination
        rows.append(["recorded", *map(number, values)])
    for result in evaluations:
        source = "sampled rollouts" if result.sample else "greedy rollouts"
        rows.append([source, *map(number, (result.skill, result.transport, result.discrimination))])
    if run.styles.count > 1:
        footnote = (
            "Skill is how much the styles' sources of reward differ. Transport is how much farther "
            "apart episodes are between styles than within one. Discrimination is a classifier's "
            f"accuracy on the styles of held-out episodes; chance is {1 / run.styles.count:.2f}."
        )
        header = ["episodes", "skill", "transport", "discrimination"]
        tables.append(Table("Differences between the styles", header, rows, footnote))
    if agreement:
        cells = [
            [name, *(f"{agreement[key + suffix]:.3f}" for key in ("ari", "nmi"))]
            for name, suffix in (("steps", ""), ("episodes", "_unweighted"))
        ]
        tables.append(Table("Agreement with the labels", ["weighted by", "ARI", "NMI"], cells))
    return tables


def _consistency_table(assessment: Assessment, names: Sequence[str]) -> Table:
    styles = assessment.styles
    columns = {"style": [style_label(names, style) for style in range(len(styles))]}
    for title in ("accuracy", "explained variance", "log-likelihood"):
        key = title.replace(" ", "_").replace("-", "_")
        columns[title] = [number(getattr(style.held_out, key, None)) for style in styles]
    columns["its policy"] = [number(s.policy.overall if s.policy else None) for s in styles]
    footnote = (
        "These measure how well a clone predicts its style's actions in held-out episodes. The "
        "last column is the accuracy or explained variance of the policy, on its training episodes."
    )
    return table_of_columns("Consistency", columns, footnote)


def table_of_columns(title: str, columns: Mapping[str, list[str]], footnote: str) -> Table:
    """Builds a table from the columns that have at least one value."""
    kept = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    return Table(title, list(kept), list(map(list, zip(*kept.values(), strict=True))), footnote)
