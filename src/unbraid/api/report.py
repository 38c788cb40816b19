"""`unbraid report`: gathering what the page shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unbraid.api.assess import assess_run
from unbraid.api.evaluate import RolloutOptions, label_agreement
from unbraid.api.sources import own_data
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.evaluation.scores import Evaluation
from unbraid.report.cards import MAX_CARDS
from unbraid.report.page import report_html
from unbraid.storage.folder import require_new, write_files, write_new_file
from unbraid.storage.records import loss_curves, read_loss_curves
from unbraid.storage.results import Results
from unbraid.training.monitor import Monitor

REPORT = "report.html"
EPISODES = 20


def write_report(
    run: Results, out: Path | None, env: str | None, labels: Any, given: Any, monitor: Monitor
) -> Path:
    if out:
        require_new(out)
    elif not run.path:
        raise InputError("This run has no folder. Name a file for the report with out=.")
    agreement = {} if labels is None else label_agreement(run, labels)
    data, evaluations = own_data(run, given), run.manifest.evaluations
    if env is None:
        # A run folder never decides what is imported.
        env = next((each.env for each in evaluations if ":" not in each.env), None)
    elif env not in (each.env for each in evaluations):
        evaluations += (RolloutOptions(episodes=EPISODES).played(run, env, monitor),)
    assess_run(run, lambda: data, monitor, estimates=True)
    page = page_of(run, data, evaluations, env, monitor, agreement)
    if out:
        write_new_file(out, lambda: page)
        return out
    assert run.path
    write_files(run.path, {REPORT: page})
    return run.path / REPORT


def page_of(
    run: Results,
    data: Trajectories,
    evaluations: Sequence[Evaluation],
    env: str | None,
    monitor: Monitor,
    agreement: dict[str, float] | None = None,
) -> bytes:
    """The policies are filmed in `env`."""
    if run.records is None:
        assert run.path
        curves = read_loss_curves(run.path)
    else:
        curves = loss_curves(run.records)
    films: list[bytes] = []
    with monitor.progress("drawing the report", 1) as advance:
        if env:
            from unbraid.evaluation.video import animations

            try:
                films = animations(run.policies[:MAX_CARDS], env)
            except InputError as error:
                monitor.note(f"The report has no animations. {error}")
        page = report_html(run, data, evaluations, films, curves, agreement or {})
        advance(1)
    return page.encode(errors="replace")
