"""The commands that start from logs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.distributed import join_processes, process_count
from unbraid.cli.options import Data, JobFlags, Out, PlanFlags, ReadFlags, split_assignment
from unbraid.cli.output import console_monitor, show_run, show_seeds
from unbraid.errors import InputError

if TYPE_CHECKING:
    from unbraid.data.options import ReadOptions
    from unbraid.data.trajectories import Trajectories


def demo(
    out: Out = Path("runs/demo"),
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    resume: options.Resume = False,
) -> None:
    """Generate a built-in game's log, fit it, and test the policies."""
    from unbraid.api.demo import run_demo
    from unbraid.api.resuming import Output

    run, agreement = run_demo(Output(out, overwrite, resume), seed, console_monitor())
    show_run(run)
    print(f"Agreement with the true players, whose labels were not used: ARI {agreement:.2f}.")


def generate(
    name: Annotated[
        str, Argument(help="One of people, grid, grid-switching, navigation, one-state and atari.")
    ],
    out: Annotated[
        Path, Option(metavar="DATA", help="The .npz file to write. For people, it can be a .csv.")
    ],
    episodes: int | None = Option(None, min=1, max=100_000, help="The number of episodes."),
    seed: options.Seed = 0,
) -> None:
    """Write a built-in dataset, with its true labels."""
    from unbraid.api.settings import require_choice
    from unbraid.envs.datasets import DATASETS, encode_dataset, encode_table
    from unbraid.storage.folder import new_file

    dataset = DATASETS[require_choice("dataset", name, DATASETS)]
    count = episodes or dataset.episodes
    with new_file(out) as file:
        if dataset.columns and out.suffix.lower() == ".csv":
            file.write_bytes(encode_table(dataset.record(count, seed), dataset.columns))
        else:
            file.write_bytes(encode_dataset(dataset.record(count, seed)))
    print(f"Wrote {count:,} episodes to {out}")


def inspect(data: Data, reading: ReadFlags, as_json: options.Json = False) -> None:
    """Show how the logs are read, including every guess."""
    from unbraid.io.summary import summary, summary_lines

    trajectories = read_logs(data, reading, reading.memory)
    if as_json:
        print(json.dumps(summary(trajectories), indent=2))
    else:
        print("\n".join(f"{name:<15} {value}" for name, value in summary_lines(trajectories)))


def cluster(
    data: Data,
    out: Out,
    plan: PlanFlags,
    *,
    episodes: options.Episodes = None,
    job: JobFlags,
    reading: ReadFlags,
) -> None:
    """Find the styles, and clone each one."""
    _run_jobs(data, out, episodes, job, reading, plan._asdict() | {"learns": False})


def fit(
    data: Data,
    out: Out,
    plan: PlanFlags,
    *,
    episodes: options.Episodes = None,
    learner: Annotated[
        str | None,
        Option(
            help="The learner: advantage (the default), lower-bound, bc, awr, iql, cql, td3-bc, "
            "svr, bcq, bear, mcq or a plugin."
        ),
    ] = None,
    policy: Annotated[
        str | None,
        Option(help="The kind of policy: mlp, flow or recurrent. By default, the data decides."),
    ] = None,
    styles_from: Annotated[
        Path | None, Option(metavar="RUN", help="Reuse the styles of a run on the same episodes.")
    ] = None,
    env: options.Env = None,
    steps: Annotated[int | None, Option(help="Gradient steps to train the policies.")] = None,
    job: JobFlags,
    reading: ReadFlags,
) -> None:
    """Find the styles, and train an improved policy for each."""
    arguments = plan._asdict() | {"learns": True, "learner": learner, "env": env, "steps": steps}
    arguments["policy"], inherited = policy, {}
    if styles_from:
        if plan.styles is not None:
            raise InputError("Give --styles or --styles-from, not both.")
        if plan.styles_by is not None:
            raise InputError("Give --styles-from or --styles-by, not both.")
        earlier = unbraid.load(styles_from)
        arguments["styles"] = earlier.styles
        before = earlier.manifest.data.options
        inherited = {"images": before.images, "angles": before.angles and not reading.no_angles}
        inherited["corrects"] = before.corrects and not reading.no_mend
    _run_jobs(data, out, episodes, job, reading, arguments, **inherited)


def read_logs(
    sources: list[Path], flags: ReadFlags, memory: str | int | None, **overrides: Any
) -> "Trajectories":
    from unbraid.io.readers import read_with_log

    return read_with_log(sources, _read_options(flags, **overrides), memory=memory)[0]


def _read_options(flags: ReadFlags, **overrides: Any) -> "ReadOptions":
    from unbraid.data.options import ReadOptions

    roles, names = {}, {}
    for text in flags.columns or ():
        usage = "--column needs NAME=ROLE, such as key=action"
        name, role = split_assignment(text, usage, last=True)
        roles[name] = role.strip().lower()
    for text in flags.names or ():
        array, columns = split_assignment(text, "--names needs ARRAY=A,B, as in observations=x,y")
        names[array.strip()] = [column.strip() for column in columns.split(",")]
    parsed = {"columns": roles, "names": names, "angles": not flags.no_angles}
    parsed["corrects"] = not flags.no_mend
    return ReadOptions.of(**flags._asdict() | parsed | overrides)


def _run_jobs(
    sources: list[Path],
    out: Path,
    episodes: Path | None,
    job: JobFlags,
    reading: ReadFlags,
    arguments: dict[str, Any],
    **read_overrides: Any,
) -> None:
    """Reads the logs once, and runs a job for each seed. `arguments` go to `Plan.of`."""
    from unbraid.api.job import execute
    from unbraid.api.plan import Plan, metadata_columns
    from unbraid.api.resuming import Output
    from unbraid.api.settings import read_config
    from unbraid.api.subsets import read_subset
    from unbraid.data.chunks import shard_trajectories
    from unbraid.data.stores.array_store import MIN_BUDGET, ArrayStore
    from unbraid.training.devices import Processes

    output = Output.of(out, job.overwrite, job.resume, job.log)
    assert output
    settings = read_config(job.config) if job.config else {}
    for text in job.assignments or ():
        key, value = split_assignment(text, "--set needs KEY=VALUE, such as hidden=128,128")
        settings[key.strip()] = value.strip()
    if job.seeds is not None and (arguments["seed"] is not None or "seed" in settings):
        raise InputError("Give --seed or --seeds, not both.")
    seeds = [arguments["seed"]] if job.seeds is None else _parse_seeds(job.seeds)
    count = process_count(job.coordinator, job.processes, job.process_id)
    metadata = metadata_columns(arguments["styles"], arguments["group"], arguments["styles_by"])
    with join_processes(job.coordinator, count, job.process_id) as is_writer:
        outputs = [output] if job.seeds is None else output.per_seed(seeds)
        # In a distributed job, each process streams the logs from disk and keeps only its shard.
        budget = reading.memory if count == 1 else MIN_BUDGET
        if episodes is None:
            data = read_logs(sources, reading, budget, metadata=metadata, **read_overrides)
        else:
            how = _read_options(reading, metadata=metadata, **read_overrides)
            data, arguments = read_subset(
                sources, how, budget, episodes, outputs, arguments, console_monitor(is_writer)
            )
        if count > 1:
            data = shard_trajectories(data, Processes(), ArrayStore(reading.memory))
        runs = []
        for seed, seed_output in zip(seeds, outputs, strict=True):
            arguments["seed"] = seed
            plan = Plan.of(data, settings, **arguments)
            runs.append(execute(plan, data, seed_output, console_monitor(is_writer)))
            if is_writer:
                show_run(runs[-1])
        if is_writer and len(runs) > 1:
            show_seeds(runs)


def _parse_seeds(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    seeds = [int(part) for part in parts if part.isdecimal() and len(part) < 19]
    if len(set(seeds)) != len(parts):
        raise InputError(f"--seeds needs different whole numbers, as in 0,1,2, not {text!r}.")
    return seeds
