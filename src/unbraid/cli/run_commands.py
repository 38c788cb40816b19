"""The commands that start from a run."""

import json
import re
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import unbraid
from unbraid.cli.options import (
    Data,
    Env,
    Episodes,
    Json,
    Labels,
    Memory,
    OwnData,
    Parallel,
    RunFolder,
    Sample,
    Scores,
    Style,
)
from unbraid.cli.output import monitor, show_findings, style_title
from unbraid.data.style_names import RESERVED, name_key
from unbraid.errors import InputError


def evaluate(
    run: RunFolder,
    env: Env = None,
    episodes: Episodes = 100,
    sample: Sample = False,
    seed: Annotated[int, Option(min=0)] = 0,
    parallel: Parallel = None,
    labels: Labels = None,
    data: OwnData = None,
    as_json: Json = False,
    memory: Memory = None,
) -> None:
    """Measure a run, by its logs and in an environment.

    That is the one that --env names, or else the one that fit was given, if any.
    """
    from unbraid.api.evaluate import RolloutOptions, measure
    from unbraid.report.tables import metric_tables, return_tables

    loaded = unbraid.load(run)
    playing = RolloutOptions.of(
        env=env, episodes=episodes, sample=sample, seed=seed, parallel=parallel
    )
    with _within(memory):
        measured = measure(loaded, playing, labels, data or None, monitor())
    if as_json:
        print(json.dumps(measured.as_json(), indent=2))
        return
    played = [measured.played] if measured.played else []
    tables = metric_tables(loaded, played, measured.agreement) + return_tables(loaded, played)
    show_findings(loaded, tables)


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs, or folders of --seeds.")],
    out: Annotated[Path, Option(metavar="F.html", help="The page to write.")] = Path(
        "compare.html"
    ),
    env: Env = None,
    episodes: Episodes = 100,
    sample: Sample = False,
    seed: Annotated[int, Option(min=0)] = 0,
    parallel: Parallel = None,
    labels: Labels = None,
    as_json: Json = False,
) -> None:
    """Put several runs in one table and one radar plot."""
    from unbraid.api import compare
    from unbraid.api.evaluate import RolloutOptions

    playing = RolloutOptions.of(
        env=env, episodes=episodes, sample=sample, seed=seed, parallel=parallel
    )
    comparison = compare.compare(runs, playing, labels, out, monitor())
    if as_json:
        print(json.dumps(comparison.as_json(), indent=2))
    else:
        tables = (comparison.table(), *comparison.seed_tables())
        print(*(each.as_text() for each in tables), f"The radar plot is in {out}", sep="\n\n")


def report(
    run: RunFolder,
    out: Annotated[Path | None, Option(metavar="F.html", help="A new file, not the run's.")] = None,
    env: Env = None,
    labels: Labels = None,
    data: OwnData = None,
    memory: Memory = None,
) -> None:
    """Write a run's report.html again."""
    with _within(memory):
        path = unbraid.load(run).report(out=out, env=env, labels=labels, data=data or None)
    print(f"Wrote {path}")


def name(
    run: RunFolder,
    names: Annotated[
        list[str], Argument(metavar="K=NAME...", help="Such as 0=hunter. 0= removes the name.")
    ],
) -> None:
    """Name styles. A name then works wherever the style's number does."""
    changes: dict[int | str, str] = {}
    for assignment in names:
        style, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"name needs K=NAME, such as 0=hunter, not {assignment!r}.")
        if _style(style) in changes:
            raise InputError(f"Style {style} is given twice. Give it once.")
        changes[_style(style)] = text
    loaded = unbraid.load(run)
    loaded.name(changes)
    for number in range(loaded.styles.count):
        print(style_title(loaded, number))
    print(f"To put the names in report.html: unbraid report {run}", file=sys.stderr)


def label(
    run: RunFolder,
    new: Data,
    out: Annotated[Path, Option(metavar="F.csv", help="The file to write.")],
    groups_out: Annotated[
        Path | None,
        Option(metavar="F.csv", help="Also write each player's style, if the run had --group."),
    ] = None,
    scores: Scores = None,
    data: OwnData = None,
    memory: Memory = None,
) -> None:
    """Give new episodes, or their segments, their styles, and mark those that fit none."""
    with _within(memory):
        loaded = unbraid.load(run)
        found = loaded.label(new, out=out, groups_out=groups_out, scores=scores, data=data or None)
    labels, novel, units = found.labels, found.novel, "episodes"
    if found.segments is not None and found.novel_segments is not None:
        labels, novel, units = found.segments.style, found.novel_segments, "segments"
    for style in range(found.posterior.shape[1]):
        print(f"{style_title(loaded, style)}: {((labels == style) & ~novel).sum():,}")
    print(f"novel: {novel.sum():,}\nWrote {len(novel):,} {units} to {out}")
    if found.groups:
        count = len(found.groups["group"])
        print(
            f"Wrote {count:,} groups to {groups_out}"
            if groups_out
            else f"They are of {count:,} groups. --groups-out F.csv writes a row for each."
        )


def select(
    run: RunFolder,
    style: Style,
    out: Annotated[
        Path | None, Option(metavar="PATH", help="The folder or file to write, such as hunters-v0.")
    ] = None,
    format: Annotated[
        str,
        Option(help="minari: a dataset; lerobot: the list of episodes; robomimic: a masked copy."),
    ] = "minari",
    data: OwnData = None,
    memory: Memory = None,
) -> None:
    """Hand one style's episodes to another tool."""
    from unbraid.api.select import as_list

    with _within(memory):
        found = unbraid.load(run).select(_style(style), out, format=format, data=data or None)
    print(as_list(found) if isinstance(found, list) else f"Wrote {found:,} episodes to {out}")


def export(
    run: RunFolder,
    out: Annotated[Path, Option(metavar="F.onnx", help="The file to write.")],
    style: Annotated[
        str,
        Option(
            metavar="K",
            help="A style's number or name, best, switch, or a blend such as 0=0.7,1=0.3.",
        ),
    ] = "best",
    target: Annotated[str, Option(help="onnx, unity or godot.")] = "onnx",
    actions: Annotated[
        str | None,
        Option(metavar="PARTS", help="An engine's agent's, such as continuous:2,discrete:3."),
    ] = None,
) -> None:
    """Write a policy as ONNX, plain or for a game engine."""
    loaded = unbraid.load(run)
    blends = "=" in style and name_key(style) not in map(name_key, loaded.styles.names)
    chosen = _blend(style) if blends else _style(style)
    needs = loaded.export(chosen, out, target=target, actions=actions)
    print(f"Wrote {out}")
    for name, value in needs.items():
        print(f"The agent's {name} must be: {value}")


def _within(memory: str | None) -> AbstractContextManager[None]:
    from unbraid.data.stores.array_store import memory_budget

    return memory_budget(memory)


def _blend(text: str) -> dict[int | str, float]:
    # A name may hold a comma or an equals sign, and a weight neither.
    pairs = re.findall(r"(.+?)=([^,=]*)(?:,|$)", text)
    try:
        weights = {_style(style): float(weight) for style, weight in pairs}
    except ValueError:
        weights = {}
    if len(weights) != len(pairs) or ",".join(map("=".join, pairs)) != text:
        raise InputError(f"A blend names each style once, as in 0=0.7,1=0.3. This is {text!r}.")
    return weights


def _style(text: str) -> int | str:
    text = text.strip()
    if text.isdecimal() and len(text) < 10:
        return int(text)
    return text.lower() if text.lower() in RESERVED else text
