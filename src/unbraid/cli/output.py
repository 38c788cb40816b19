"""What commands show on the terminal."""

import shlex
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unbraid.api.run import Run
    from unbraid.evaluation.findings import Evaluation
    from unbraid.report.tables import Table
    from unbraid.training.monitor import Monitor


def console_monitor(progress: bool = True) -> "Monitor":
    from unbraid.training.monitor import Monitor

    return Monitor.of(progress)


def style_title(run: "Run", style: int) -> str:
    name = run.styles.names[style] if run.styles.names else ""
    return f"style {style} ({name})" if name else f"style {style}"


def show_run(run: "Run") -> None:
    from unbraid.report.estimates import estimate_tables, how_to_estimate
    from unbraid.report.tables import rollout_tables

    rollouts = run.manifest.evaluations
    show_findings(run, estimate_tables(run) + rollout_tables(run, rollouts), rollouts)
    if advice := how_to_estimate(run, f"evaluate {shlex.quote(str(run.path))}"):
        print(f"\n{advice}")
    if groups := run.styles.groups:
        print(f"\ngroups.csv has the style of each {groups.column}, {len(groups.names):,} in all.")
    print(f"\nSaved in {run.path}. Open report.html there to see the styles.")


def show_seeds(runs: Sequence["Run"]) -> None:
    from unbraid.report.comparison import Seeds

    seeds = Seeds(runs)
    print(f"\n{seeds.table(None, lambda *_: None).as_text()}")
    print(f"\nFor intervals over the seeds: unbraid compare {seeds.name}")


def show_findings(run: "Run", tables: Sequence["Table"], rollouts: Sequence["Evaluation"]) -> None:
    from unbraid.report.estimates import stalling_warnings
    from unbraid.report.likeness import freezing_warnings, likeness_tables
    from unbraid.report.tables import styles_table, transitions_table
    from unbraid.report.verdict import verdict_lines, warning_lines

    print(f"\n{styles_table(run).as_text()}")
    if run.styles.timeline and run.styles.count > 1:
        print(f"\n{transitions_table(run.styles).as_text()}")
    if (assessment := run.manifest.assessment) and run.styles.count > 1:
        verdict = " ".join(verdict_lines(run.manifest, assessment.verdict))
        for paragraph in (verdict, *warning_lines(assessment.verdict)):
            print(f"\n{textwrap.fill(paragraph, 100)}")
    for table in (*tables, *likeness_tables(run.styles.names, rollouts)):
        print(f"\n{table.as_text()}")
    for warning in stalling_warnings(run) + freezing_warnings(run.styles.names, rollouts):
        print(f"\n{textwrap.fill(warning, 100)}")
