"""The tables of a run, as text cells that the terminal and the page both show."""

from dataclasses import dataclass

from unbraid.evaluation.scores import Evaluation
from unbraid.run import Run

MOST_INFO_COLUMNS = 4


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
        return "\n".join([self.title, *body, self.footnote]).rstrip()


def styles_table(run: Run) -> Table:
    manifest = run.manifest
    rows = [
        [
            style_name(style, None if run.actor else run.best),
            f"{record.episodes:,}",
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
    header = ["style", "episodes", "steps", "share", "mean return", "confidence"]
    return Table(title, header, rows, footnote)


def scores_table(evaluation: Evaluation, best: int | None) -> Table:
    actor = evaluation.actor
    scores = (*evaluation.styles, *filter(None, [actor]))
    names = list(dict.fromkeys(name for score in scores for name in score.info))
    names = names if len(names) <= MOST_INFO_COLUMNS else []
    rows = [
        [
            "best" if score.style is None else style_name(score.style, None if actor else best),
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


def tables_of(run: Run) -> list[Table]:
    return [styles_table(run), *(scores_table(each, run.best) for each in run.manifest.evaluations)]


def style_name(style: int, best: int | None) -> str:
    return f"{style} (best)" if style == best else str(style)


def number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.2f}" if abs(value) >= 0.1 or value == 0 else f"{value:.2g}"
