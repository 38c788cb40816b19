"""The commands that start from logs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from unbraid.cli.distributed import joined, process_count
from unbraid.cli.options import (
    ActionKind,
    Columns,
    Config,
    Coordinator,
    Data,
    Decimal,
    Env,
    EpisodeLength,
    Group,
    History,
    Json,
    Log,
    Memory,
    Method,
    MissingAction,
    Names,
    NoAngles,
    Out,
    Overwrite,
    Pairing,
    ProcessCount,
    ProcessId,
    Resume,
    Scores,
    Seed,
    Seeds,
    Set,
    StyleCount,
    StylesBy,
)
from unbraid.cli.output import monitor, show_run, show_seeds
from unbraid.errors import InputError

if TYPE_CHECKING:
    from unbraid.data.trajectories import Trajectories


def demo(
    out: Out = Path("runs/demo"),
    seed: Annotated[int, Option(min=0)] = 0,
    overwrite: Overwrite = False,
    resume: Resume = False,
) -> None:
    """Do the whole job on a built-in game."""
    from unbraid.api.demo import run_demo
    from unbraid.api.resuming import Output

    run, agreement = run_demo(Output(out, overwrite, resume), seed, monitor())
    show_run(run)
    print(f"Agreement with the true players, which it was not told: ARI {agreement:.2f}.")


def generate(
    name: Annotated[
        str, Argument(help="people, grid, grid-switching, navigation, one-state or atari.")
    ],
    out: Annotated[
        Path, Option(metavar="DATA", help="The .npz file to write; for people, or a .csv.")
    ],
    episodes: Annotated[int | None, Option(min=1, max=100_000)] = None,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Write a built-in dataset, with its true labels."""
    from unbraid.api.settings import named
    from unbraid.envs.datasets import DATASETS, encode_dataset, encode_table
    from unbraid.storage.folder import write_new_file

    dataset = named("dataset", name, DATASETS)
    count = episodes or dataset.episodes
    if dataset.columns and out.suffix.lower() == ".csv":
        write_new_file(out, lambda: encode_table(dataset.record(count, seed), dataset.columns))
    else:
        write_new_file(out, lambda: encode_dataset(dataset.record(count, seed)))
    print(f"Wrote {count:,} episodes to {out}")


def inspect(
    data: Data,
    as_json: Json = False,
    columns: Columns = None,
    names: Names = None,
    action_kind: ActionKind = None,
    episode_length: EpisodeLength = None,
    history: History = None,
    scores: Scores = None,
    missing_action: MissingAction = None,
    decimal: Decimal = None,
    pairing: Pairing = None,
    no_angles: NoAngles = False,
    memory: Memory = None,
) -> None:
    """Show what is read from the logs, and every guess that is made."""
    from unbraid.io.summary import summary, summary_lines

    reading = (
        columns,
        names,
        action_kind,
        episode_length,
        history,
        scores,
        missing_action,
        decimal,
        pairing,
        not no_angles,
    )
    trajectories = _read(data, *reading, memory=memory)
    if as_json:
        print(json.dumps(summary(trajectories), indent=2))
    else:
        print("\n".join(f"{name:<15} {value}" for name, value in summary_lines(trajectories)))


def cluster(
    data: Data,
    out: Out,
    styles: StyleCount = None,
    styles_by: StylesBy = None,
    group: Group = None,
    method: Method = None,
    seed: Seed = None,
    seeds: Seeds = None,
    log: Log = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    config: Config = None,
    assignments: Set = None,
    columns: Columns = None,
    names: Names = None,
    action_kind: ActionKind = None,
    episode_length: EpisodeLength = None,
    history: History = None,
    scores: Scores = None,
    missing_action: MissingAction = None,
    decimal: Decimal = None,
    pairing: Pairing = None,
    no_angles: NoAngles = False,
    memory: Memory = None,
    coordinator: Coordinator = None,
    processes: ProcessCount = None,
    process_id: ProcessId = None,
) -> None:
    """Find the styles, and clone each."""
    given: dict[str, Any] = {"styles": styles, "method": method, "seed": seed, "learns": False}
    given |= {"group": group, "styles_by": styles_by}
    reading = (
        columns,
        names,
        action_kind,
        episode_length,
        history,
        scores,
        missing_action,
        decimal,
        pairing,
        not no_angles,
    )
    launch = coordinator, processes, process_id
    folder = out, overwrite, resume, log
    _job((data, *reading), memory, folder, launch, config, assignments, seeds, **given)


def fit(
    data: Data,
    out: Out,
    styles: StyleCount = None,
    styles_by: StylesBy = None,
    group: Group = None,
    method: Method = None,
    learner: Annotated[
        str | None,
        Option(
            help="advantage (the default), lower-bound, bc, awr, iql, cql, td3-bc, svr, or an "
            "installed one."
        ),
    ] = None,
    styles_from: Annotated[
        Path | None, Option(metavar="RUN", help="Reuse the styles of a run on the same episodes.")
    ] = None,
    env: Env = None,
    steps: Annotated[int | None, Option(help="Gradient steps for the policies.")] = None,
    seed: Seed = None,
    seeds: Seeds = None,
    log: Log = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    config: Config = None,
    assignments: Set = None,
    columns: Columns = None,
    names: Names = None,
    action_kind: ActionKind = None,
    episode_length: EpisodeLength = None,
    history: History = None,
    scores: Scores = None,
    missing_action: MissingAction = None,
    decimal: Decimal = None,
    pairing: Pairing = None,
    no_angles: NoAngles = False,
    memory: Memory = None,
    coordinator: Coordinator = None,
    processes: ProcessCount = None,
    process_id: ProcessId = None,
) -> None:
    """Find the styles, and train an improved policy for each."""
    from unbraid.api.run import load

    if styles_from and styles is not None:
        raise InputError("Give --styles or --styles-from, not both.")
    if styles_from and styles_by is not None:
        raise InputError("Give --styles-from or --styles-by, not both.")
    earlier = load(styles_from) if styles_from else None
    given: dict[str, Any] = {
        "method": method,
        "learner": learner,
        "env": env,
        "steps": steps,
        "seed": seed,
    }
    reading = (
        columns,
        names,
        action_kind,
        episode_length,
        history,
        scores,
        missing_action,
        decimal,
        pairing,
        not no_angles and (earlier is None or earlier.manifest.data.options.angles),
    )
    given |= {"styles": earlier.styles if earlier else styles, "learns": True}
    given |= {"group": group, "styles_by": styles_by}
    if earlier:
        given["images"] = earlier.manifest.data.options.images
    launch = coordinator, processes, process_id
    folder = out, overwrite, resume, log
    _job((data, *reading), memory, folder, launch, config, assignments, seeds, **given)


def _read(
    sources: list[Path],
    columns: list[str] | None,
    names: list[str] | None,
    *others: Any,
    memory: str | int | None,
    images: bool = True,
    metadata: tuple[str, ...] = (),
) -> "Trajectories":
    from msgspec import structs

    from unbraid.data.options import ReadOptions
    from unbraid.io.readers import read_with_log

    roles = {}
    for assignment in columns or ():
        name, equals, role = assignment.rpartition("=")
        if not equals:
            raise InputError(f"--column needs NAME=ROLE, such as key=action, not {assignment!r}.")
        roles[name] = role.strip().lower()
    labels = {}
    for assignment in names or ():
        array, equals, listed = assignment.partition("=")
        if not equals:
            raise InputError(
                f"--names needs ARRAY=A,B, as in observations=x,y, not {assignment!r}."
            )
        labels[array.strip()] = [each.strip() for each in listed.split(",")]
    keys = (
        "action_kind",
        "episode_length",
        "history",
        "scores",
        "missing_action",
        "decimal",
        "pairing",
        "angles",
    )
    options = ReadOptions.of(columns=roles, names=labels, **dict(zip(keys, others, strict=True)))
    options = structs.replace(options, images=images, metadata=metadata)
    return read_with_log(sources, options, memory=memory)[0]


def _job(
    logs: tuple[Any, ...],
    memory: str | None,
    folder: tuple[Path, bool, bool, list[str] | None],
    launch: tuple[str | None, int | None, int | None],
    config: Path | None,
    assignments: list[str] | None,
    seeds: str | None,
    images: bool = True,
    **given: Any,
) -> None:
    from unbraid.api.job import execute
    from unbraid.api.plan import Plan, kept_as_metadata
    from unbraid.api.resuming import Output
    from unbraid.api.settings import from_command_line
    from unbraid.data.sharding import sharded
    from unbraid.data.stores.array_store import MIN_BUDGET, ArrayStore
    from unbraid.training.devices import Processes
    from unbraid.training.monitor import Monitor

    output, settings = Output.of(*folder), from_command_line(config, assignments or ())
    assert output
    if seeds is not None and (given["seed"] is not None or "seed" in settings):
        raise InputError("Give --seed or --seeds, not both.")
    numbers, count = [given["seed"]] if seeds is None else _seeds(seeds), process_count(*launch)
    metadata = kept_as_metadata(given["styles"], given["group"], given["styles_by"])
    with joined(launch[0], count, launch[2]) as writes:
        outputs, runs = [output] if seeds is None else output.of_seeds(numbers), []
        # Of several processes, each passes the logs through its disk, and keeps only its share.
        budget = memory if count == 1 else MIN_BUDGET
        data = _read(*logs, memory=budget, images=images, metadata=metadata)
        if count > 1:
            data = sharded(data, Processes(), ArrayStore(memory))
        for seed, own in zip(numbers, outputs, strict=True):
            given["seed"] = seed
            plan = Plan.of(data, settings, **given)
            runs.append(execute(plan, data, own, Monitor.of(writes)))
            if writes:
                show_run(runs[-1])
        if writes and len(runs) > 1:
            show_seeds(runs)


def _seeds(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    seeds = [int(part) for part in parts if part.isdecimal() and len(part) < 19]
    if len(set(seeds)) != len(parts):
        raise InputError(f"--seeds lists different whole numbers, as in 0,1,2. This is {text!r}.")
    return seeds
