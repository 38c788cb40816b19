"""The command line. Commands import what they need, so that `--help` is quick."""

import io
import sys

import typer

from unbraid.cli.fitting import cluster, demo, fit, generate, inspect
from unbraid.cli.using import evaluate, export, label, report, select
from unbraid.errors import InputError, TrainingError

app = typer.Typer(
    help="Find the styles in logs of a game or robot, and train an improved policy for each.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, generate, inspect, cluster, fit, evaluate, report, label, select, export):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A log's own names may be in any script, and a terminal's encoding may not.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="unbraid")
    except (InputError, TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
