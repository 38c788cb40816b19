"""`unbraid compare`: several runs, measured alike."""

from collections.abc import Sequence
from pathlib import Path

from unbraid.api.evaluate import RolloutOptions, measure_in, remembered_env
from unbraid.errors import InputError, naming
from unbraid.report.comparison import MARK, Comparison, Entry
from unbraid.storage.folder import require_new, write_files, write_new_file
from unbraid.storage.manifest import seed_folders
from unbraid.storage.results import Results
from unbraid.training.monitor import Monitor


def compare(
    folders: Sequence[Path],
    playing: RolloutOptions,
    labels: str | None,
    out: Path,
    monitor: Monitor,
) -> Comparison:
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the comparison is a web page, so --out must end in .html.")
    replaces = _holds_comparison(out)
    if not replaces:
        require_new(out)
    runs = [Results.read(each) for folder in folders for each in seed_folders(folder) or [folder]]
    env = playing.env or _shared_env(runs, monitor)
    entries = []
    for run in runs:
        with naming(run.path):
            measured = measure_in(env, run, playing, labels, None, monitor)
        entries.append(Entry(run, measured.as_json()))
    comparison = Comparison(entries)
    if replaces:
        write_files(out.parent, {out.name: comparison.page()})
    else:
        write_new_file(out, comparison.page)
    return comparison


def _shared_env(runs: Sequence[Results], monitor: Monitor) -> str | None:
    """The one environment that any of the runs was played in."""
    named = {env for run in runs if (env := remembered_env(run, monitor))}
    if len(named) > 1:
        monitor.note("The runs were played in different environments. Name one with --env.")
    return named.pop() if len(named) == 1 else None


def _holds_comparison(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return MARK.encode() in file.read(500)
    except OSError:
        return False
