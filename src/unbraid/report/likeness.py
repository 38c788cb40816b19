"""The table that sets each policy beside its players, and the warning about frozen policies."""

from collections.abc import Sequence

from unbraid.evaluation.findings import Evaluation, Habits
from unbraid.report.formatting import number, percent
from unbraid.report.tables import Table, style_label, table_of_columns

MAX_FROZEN = 0.1
MAX_STYLES = 40


def likeness_tables(names: Sequence[str], evaluations: Sequence[Evaluation]) -> list[Table]:
    tables = []
    for evaluation in evaluations:
        rows = []
        for style, score in enumerate(evaluation.styles[:MAX_STYLES]):
            if found := score.likeness:
                label, accuracy = style_label(names, style), found.classifier_accuracy
                told = "-" if accuracy is None else percent(accuracy)
                rows.append([f"{label}: players", *_cells(found.players), "-", "-"])
                rows.append([f"{label}: policy", *_cells(found.bot), percent(found.overlap), told])
        if rows:
            header = "style", "hold", "taps", "switches", "idle", "jerk", "overlap", "told apart"
            columns = dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
            footnote = (
                "A hold is the mean number of steps for which an action is repeated, and a tap is "
                "a hold of one step. Switches and idle are fractions of the steps. Overlap is how "
                "much of its time the policy spends where the players do. Told apart is the "
                "accuracy of a classifier of short stretches of play; chance is 50%."
            )
            title = f"Likeness to the players, {'sampled' if evaluation.sample else 'greedy'}"
            tables.append(table_of_columns(title, columns, footnote))
    return tables


def freezing_warnings(names: Sequence[str], evaluations: Sequence[Evaluation]) -> list[str]:
    return [
        f"The {'sampled' if evaluation.sample else 'greedy'} policy of style "
        f"{style_label(names, style)} freezes in {score.likeness.frozen:.0%} of its rollouts: it "
        "holds one action, or stays still, for over twice as long as any of its players did. "
        + ("More episodes or --steps may help." if evaluation.sample else "Try --sample.")
        for evaluation in evaluations
        for style, score in enumerate(evaluation.styles)
        if score.likeness and score.likeness.frozen >= MAX_FROZEN
    ]


def _cells(habits: Habits) -> list[str]:
    fractions = habits.taps, habits.switch_rate, habits.idle
    return [number(habits.mean_hold), *map(percent, fractions), number(habits.jerk)]
