"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import io
import os
import platform
import sys

import typer

from unbraid.cli.log_commands import cluster, demo, fit, generate, inspect
from unbraid.cli.options import expand_flags
from unbraid.cli.run_commands import compare, evaluate, export, label, name, report, select
from unbraid.errors import InputError, TrainingError

app = typer.Typer(
    help="Find the styles in logs of a game or robot, and train an improved policy for each.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help takes twice as long to appear.
    pretty_exceptions_enable=False,
)
FROM_LOGS = (demo, generate, inspect, cluster, fit)
FROM_RUNS = (evaluate, compare, report, name, label, select, export)
for command in (*FROM_LOGS, *FROM_RUNS):
    app.command()(expand_flags(command))


@app.callback()
def enable_compilation_cache() -> None:
    from platformdirs import user_cache_path

    # JAX reads these when it is imported. Each machine gets its own folder, as CPUs may differ.
    folder = user_cache_path("unbraid") / "compiled" / platform.node()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**28))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may not cover the characters in a log's names.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="unbraid")
    except (InputError, TrainingError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
