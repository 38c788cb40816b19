"""The command line. Commands import what they need, so that `--help` is quick."""

import io
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unbraid.errors import InputError, TrainingError

if TYPE_CHECKING:
    from unbraid.data.trajectories import Trajectories
    from unbraid.report.tables import Table
    from unbraid.run import Run
    from unbraid.training.monitor import Monitor

app = typer.Typer(
    help="Find the styles in logs of a game or robot, and train an improved policy for each.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Data = Annotated[list[Path], Argument(metavar="DATA...", help="Logs, joined in order.")]
Out = Annotated[Path, Option(metavar="RUN", help="The folder to write the run to.")]
StyleCount = Annotated[int | None, Option(help="How many styles. By default it is found.")]
Method = Annotated[str | None, Option(help="The clusterer: em (the default) or vq.")]
Seed = Annotated[int | None, Option(help="0 by default.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a run that is in the folder.")]
Config = Annotated[Path | None, Option(metavar="F.toml", help="A file of settings.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")
]
READING = "Reading the logs"
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="NAME=ROLE",
        rich_help_panel=READING,
        help="A column's role; * matches any text; may be repeated. Roles: episode, step, "
        "observation, category, action, discrete-action, continuous-action, mask, reward, "
        "terminal, timeout, done, metadata, ignore.",
    ),
]
ActionKind = Annotated[
    str | None,
    Option(rich_help_panel=READING, help="continuous, discrete, multi-discrete or hybrid."),
]
EpisodeLength = Annotated[
    int | None, Option(rich_help_panel=READING, help="Cut recordings into pieces this long.")
]
History = Annotated[
    int | None, Option(rich_help_panel=READING, help="Policies see this many last observations.")
]
Scores = Annotated[
    Path | None,
    Option(metavar="F.csv", rich_help_panel=READING, help="A table of episode_id and score."),
]
MissingAction = Annotated[
    str | None,
    Option(metavar="ID", rich_help_panel=READING, help="What marks an unrecorded action."),
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", rich_help_panel=READING, help="A table's decimal mark.")
]
Env = Annotated[str | None, Option(metavar="ID", help="A Gymnasium id, or module:Id, to play in.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command()
def demo(
    out: Out = Path("runs/demo"),
    seed: Annotated[int, Option(min=0)] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Do the whole job on a built-in game."""
    from unbraid.demo import run_demo

    run, agreement = run_demo(out, seed, overwrite, _monitor())
    _show_run(run)
    print(f"Agreement with the true players, which it was not told: ARI {agreement:.2f}.")


@app.command()
def generate(
    name: Annotated[str, Argument(help="The dataset: grid, navigation or one-state.")],
    out: Annotated[Path, Option(metavar="DATA", help="The .npz file to write.")],
    episodes: Annotated[int | None, Option(min=1, max=100_000)] = None,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Write a built-in dataset, with its true labels."""
    from unbraid.envs.datasets import DATASETS, encode_dataset
    from unbraid.settings import named
    from unbraid.storage.folder import write_new_file

    dataset = named("dataset", name, DATASETS)
    count = episodes or dataset.episodes
    write_new_file(out, lambda: encode_dataset(dataset.record(count, seed)))
    print(f"Wrote {count:,} episodes to {out}")


@app.command()
def inspect(
    data: Data,
    as_json: Json = False,
    columns: Columns = None,
    action_kind: ActionKind = None,
    episode_length: EpisodeLength = None,
    history: History = None,
    scores: Scores = None,
    missing_action: MissingAction = None,
    decimal: Decimal = None,
) -> None:
    """Show what is read from the logs, and every guess that is made."""
    from unbraid.data.summary import summary, summary_lines

    trajectories = _read(
        data, columns, action_kind, episode_length, history, scores, missing_action, decimal
    )
    if as_json:
        print(json.dumps(summary(trajectories), indent=2))
    else:
        print("\n".join(f"{name:<15} {value}" for name, value in summary_lines(trajectories)))


@app.command()
def cluster(
    data: Data,
    out: Out,
    styles: StyleCount = None,
    method: Method = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    config: Config = None,
    assignments: Set = None,
    columns: Columns = None,
    action_kind: ActionKind = None,
    episode_length: EpisodeLength = None,
    history: History = None,
    scores: Scores = None,
    missing_action: MissingAction = None,
    decimal: Decimal = None,
) -> None:
    """Find the styles, and clone each."""
    given = {"styles": styles, "method": method, "seed": seed}
    logs = _read(
        data, columns, action_kind, episode_length, history, scores, missing_action, decimal
    )
    _job(logs, out, overwrite, config, assignments, learns=False, **given)


@app.command()
def fit(
    data: Data,
    out: Out,
    styles: StyleCount = None,
    method: Method = None,
    learner: Annotated[
        str | None, Option(help="advantage (the default), lower-bound, bc, td3-bc or svr.")
    ] = None,
    styles_from: Annotated[
        Path | None, Option(metavar="RUN", help="Reuse the styles of a run on the same data.")
    ] = None,
    env: Env = None,
    steps: Annotated[int | None, Option(help="Gradient steps for the policies.")] = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    config: Config = None,
    assignments: Set = None,
    columns: Columns = None,
    action_kind: ActionKind = None,
    episode_length: EpisodeLength = None,
    history: History = None,
    scores: Scores = None,
    missing_action: MissingAction = None,
    decimal: Decimal = None,
) -> None:
    """Find the styles, and train an improved policy for each."""
    from unbraid.run import load

    if styles_from and styles is not None:
        raise InputError("Give --styles or --styles-from, not both.")
    chosen = load(styles_from).styles if styles_from else styles
    given = {"method": method, "learner": learner, "env": env, "steps": steps, "seed": seed}
    logs = _read(
        data, columns, action_kind, episode_length, history, scores, missing_action, decimal
    )
    _job(logs, out, overwrite, config, assignments, learns=True, styles=chosen, **given)


@app.command()
def evaluate(
    run: Annotated[Path, Argument(help="A run's folder.")],
    env: Env = None,
    episodes: Annotated[int, Option(min=1, max=1_000_000, help="For each policy.")] = 100,
    sample: Annotated[bool, Option("--sample", help="Draw actions; greedy by default.")] = False,
    seed: Annotated[int, Option(min=0)] = 0,
    as_json: Json = False,
) -> None:
    """Play a run's policies in an environment: by default, the one that fit was given."""
    from msgspec import to_builtins

    from unbraid.evaluation import rollouts
    from unbraid.evaluation.environments import remembered_env
    from unbraid.report.tables import scores_table
    from unbraid.run import load

    loaded = load(run)
    env = env or remembered_env(loaded.manifest.evaluations)
    played = rollouts.evaluate(
        loaded.policies, env, episodes, sample, seed, _monitor(), loaded.actor
    )
    if as_json:
        best = played.actor or (None if loaded.best is None else played.styles[loaded.best])
        shown = {**to_builtins(played), "best": loaded.best, "best_policy": to_builtins(best)}
        print(json.dumps(shown, indent=2))
    else:
        _show([scores_table(played, loaded.best)])


def _read(sources: list[Path], columns: list[str] | None, *others: Any) -> "Trajectories":
    from unbraid.data.readers import read

    roles = {}
    for assignment in columns or ():
        name, equals, role = assignment.rpartition("=")
        if not equals:
            raise InputError(f"--column needs NAME=ROLE, such as key=action, not {assignment!r}.")
        roles[name] = role.strip().lower()
    keys = ("action_kind", "episode_length", "history", "scores", "missing_action", "decimal")
    return read(sources, columns=roles, **dict(zip(keys, others, strict=True)))


def _job(
    data: "Trajectories",
    out: Path,
    overwrite: bool,
    config: Path | None,
    assignments: list[str] | None,
    **given: Any,
) -> None:
    from unbraid.job import carry_out
    from unbraid.plan import Plan
    from unbraid.settings import from_command_line

    settings = from_command_line(config, assignments or ())
    _show_run(carry_out(Plan.of(data, settings, **given), data, out, overwrite, _monitor()))


def _monitor() -> "Monitor":
    from rich.console import Console

    from unbraid.training.monitor import Monitor

    return Monitor(Console(stderr=True))


def _show_run(run: "Run") -> None:
    from unbraid.report.tables import tables_of

    _show(tables_of(run))
    print(f"\nSaved in {run.path}. Open report.html there to see the styles.")


def _show(tables: Iterable["Table"]) -> None:
    for table in tables:
        print(f"\n{table.as_text()}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log's own names may be in any script, and a terminal's encoding may not.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="unbraid")
    except (InputError, TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
