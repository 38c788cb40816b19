"""The commands that start from a run."""

import json
import re
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import unbraid
from unbraid.cli import options
from unbraid.cli.options import Json, Labels, Memory, RolloutFlags, RunData, RunFolder
from unbraid.cli.output import console_monitor, show_findings, style_title
from unbraid.data.style_names import RESERVED, name_key
from unbraid.errors import InputError

COMPARISON_PAGE = Path("compare.html")


def evaluate(
    run: RunFolder,
    rollouts: RolloutFlags,
    labels: Labels = None,
    data: RunData = None,
    as_json: Json = False,
    memory: Memory = None,
) -> None:
    """Print a run's verdict and metrics.

    The policies are rolled out in --env, or else in the environment that fit was given, if any.
    """
    from unbraid.api.evaluate import RolloutOptions, measure
    from unbraid.report.estimates import estimate_tables
    from unbraid.report.tables import metric_tables, rollout_tables

    loaded = unbraid.load(run)
    rollout_options = RolloutOptions.of(**rollouts._asdict())
    with _memory_limit(memory):
        metrics = measure(loaded, rollout_options, labels, data or None, console_monitor())
    if as_json:
        print(json.dumps(metrics.as_json(), indent=2))
        return
    scores = [metrics.rollouts] if metrics.rollouts else []
    tables = metric_tables(loaded, scores, metrics.agreement) + estimate_tables(loaded)
    show_findings(loaded, tables + rollout_tables(loaded, scores), scores)


def compare(
    *,
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs, or folders of runs.")],
    out: Annotated[Path, Option(metavar="F.html", help="The page to write.")] = COMPARISON_PAGE,
    rollouts: RolloutFlags,
    labels: Labels = None,
    as_json: Json = False,
) -> None:
    """Compare several runs in one table and one radar plot."""
    from unbraid.api.compare import compare_runs
    from unbraid.api.evaluate import RolloutOptions

    rollout_options = RolloutOptions.of(**rollouts._asdict())
    comparison = compare_runs(runs, rollout_options, labels, out, console_monitor())
    if as_json:
        print(json.dumps(comparison.as_json(), indent=2))
    else:
        tables = (comparison.table(), *comparison.seed_tables())
        print(*(table.as_text() for table in tables), f"The radar plot is in {out}", sep="\n\n")


def report(
    run: RunFolder,
    out: Annotated[Path | None, Option(metavar="F.html", help="A new file for the report.")] = None,
    env: options.Env = None,
    labels: Labels = None,
    data: RunData = None,
    memory: Memory = None,
) -> None:
    """Write a run's report.html again."""
    with _memory_limit(memory):
        path = unbraid.load(run).report(out=out, env=env, labels=labels, data=data or None)
    print(f"Wrote {path}")


def name(
    run: RunFolder,
    names: Annotated[
        list[str],
        Argument(metavar="K=NAME...", help="0=hunter names style 0, and 0= removes its name."),
    ],
) -> None:
    """Name styles. A name then works wherever the style's number does."""
    changes: dict[int | str, str] = {}
    for assignment in names:
        style, text = options.split_assignment(assignment, "name needs K=NAME, such as 0=hunter")
        if _parse_style(style) in changes:
            raise InputError(f"Style {style} is given twice. Give it once.")
        changes[_parse_style(style)] = text
    loaded = unbraid.load(run)
    loaded.name(changes)
    for number in range(loaded.styles.count):
        print(style_title(loaded, number))
    print(f"To put the names in report.html: unbraid report {run}", file=sys.stderr)


def label(
    run: RunFolder,
    new: Annotated[list[Path], Argument(metavar="DATA...", help="The new logs to label.")],
    out: Annotated[Path, Option(metavar="F.csv", help="The file to write.")],
    groups_out: Annotated[
        Path | None,
        Option(metavar="F.csv", help="Also write each player's style, if the run had --group."),
    ] = None,
    scores: options.Scores = None,
    data: RunData = None,
    memory: Memory = None,
) -> None:
    """Assign styles to new episodes, and mark the novel ones."""
    with _memory_limit(memory):
        loaded = unbraid.load(run)
        result = loaded.label(new, out=out, groups_out=groups_out, scores=scores, data=data or None)
    labels, novel, units = result.labels, result.novel, "episodes"
    if result.segments is not None and result.novel_segments is not None:
        labels, novel, units = result.segments.style, result.novel_segments, "segments"
    for style in range(result.posterior.shape[1]):
        print(f"{style_title(loaded, style)}: {((labels == style) & ~novel).sum():,}")
    print(f"novel: {novel.sum():,}\nWrote {len(novel):,} {units} to {out}")
    if result.groups:
        count = len(result.groups["group"])
        if groups_out:
            print(f"Wrote {count:,} groups to {groups_out}")
        else:
            print(f"They belong to {count:,} groups. --groups-out F.csv writes a row for each.")


def select(
    run: RunFolder,
    style: Annotated[
        str | None, Option(metavar="K|best", help="A style's number or name, or best.")
    ] = None,
    kept: Annotated[
        bool, Option("--kept", help="The episodes that the run's episodes.csv keeps.")
    ] = False,
    trim: Annotated[bool, Option("--trim", help="With --kept, remove idle ends.")] = False,
    out: Annotated[Path | None, Option(metavar="PATH", help="The folder or file to write.")] = None,
    format: Annotated[
        str | None,
        Option(
            help="minari (a dataset), lerobot (episode indices) or robomimic (a file copy). "
            "The default is minari, or with --kept the logs' own format."
        ),
    ] = None,
    data: RunData = None,
    memory: Memory = None,
) -> None:
    """Export a style's episodes, or the kept ones, for another tool."""
    from unbraid.api.select import format_indices

    chosen = None if style is None else _parse_style(style)
    with _memory_limit(memory):
        result = unbraid.load(run).select(
            chosen, out, format=format, kept=kept, trim=trim, data=data or None
        )
    if isinstance(result, list):
        print(format_indices(result))
    else:
        print(f"Wrote {result:,} episodes to {out}")


def export(
    run: RunFolder,
    out: Annotated[Path, Option(metavar="F.onnx", help="The file to write.")],
    style: Annotated[
        str,
        Option(metavar="K", help="A style's number or name, best, switch, or a blend: 0=0.7,1=0.3"),
    ] = "best",
    target: Annotated[str, Option(help="The model's layout: onnx, unity or godot.")] = "onnx",
    actions: Annotated[
        str | None,
        Option(metavar="PARTS", help="Your game agent's actions, as in continuous:2,discrete:3."),
    ] = None,
    stateful: Annotated[
        bool,
        Option("--stateful", help="Carry the policy's memory, and take a skill as input."),
    ] = False,
) -> None:
    """Export a policy as plain ONNX, or for a game engine."""
    loaded = unbraid.load(run)
    is_blend = "=" in style and name_key(style) not in map(name_key, loaded.styles.names)
    policy = loaded.blend(_parse_blend(style)) if is_blend else loaded.policy(_parse_style(style))
    requirements = loaded.export(policy, out, target=target, actions=actions, stateful=stateful)
    print(f"Wrote {out}")
    if policy.samples and not stateful and target.strip().lower() != "unity":
        note = "This model has no memory. With --stateful, it plays more like the recorded players."
        print(note, file=sys.stderr)
    for name, value in requirements.items():
        print(f"The agent's {name} must be: {value}")


def _memory_limit(memory: str | None) -> AbstractContextManager[None]:
    from unbraid.data.stores.array_store import memory_budget

    return memory_budget(memory)


def _parse_blend(text: str) -> dict[int | str, float]:
    # A name may contain a comma or an equals sign, but a weight cannot.
    pairs = re.findall(r"(.+?)=([^,=]*)(?:,|$)", text)
    try:
        weights = {_parse_style(style): float(weight) for style, weight in pairs}
    except ValueError:
        weights = {}
    if len(weights) != len(pairs) or ",".join(map("=".join, pairs)) != text:
        raise InputError(f"A blend names each style once, as in 0=0.7,1=0.3. This is {text!r}.")
    return weights


def _parse_style(text: str) -> int | str:
    text = text.strip()
    if text.isdecimal() and len(text) < 10:
        return int(text)
    return text.lower() if text.lower() in RESERVED else text
