"""`unbraid label`: the styles of episodes that a run has not seen."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from unbraid.api.assess import assess_run
from unbraid.api.sources import listed, own_data
from unbraid.clustering.labelling import timeline_of
from unbraid.data.conforming import conformed
from unbraid.data.grouping import groups_by
from unbraid.data.groups import Groups
from unbraid.data.metadata import column_named
from unbraid.data.options import PathLike, ReadOptions
from unbraid.data.segmenting import cut_at
from unbraid.data.timeline import Segments
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, naming
from unbraid.evaluation.anomaly import anomaly_score
from unbraid.io.readers import read_with_log
from unbraid.storage.episodes import as_plain_text, episodes_csv
from unbraid.storage.folder import new_file, require_new, write_new_file
from unbraid.storage.groups import groups_csv, groups_table
from unbraid.storage.manifest import DataRecord
from unbraid.storage.results import Results
from unbraid.storage.segments import segments_csv
from unbraid.training.monitor import Monitor

# Of an episode's steps, with a category or an action that the run's logs never had.
MAX_STRANGE = 0.1


@dataclass(frozen=True, eq=False)
class Labels:
    """For each episode: the `posterior` of each style, the likeliest, and whether none fits.

    A run of the method switching also gives `segments`, and for each whether it is novel. An
    episode's posterior is then the mean of its steps', and it is novel if most of them are.

    Where the episodes were pooled by the run's `group`, `groups` has the columns of `groups.csv`.
    """

    posterior: np.ndarray
    novel: np.ndarray
    segments: Segments | None = None
    novel_segments: np.ndarray | None = None
    groups: dict[str, list[Any]] | None = None

    @property
    def labels(self) -> np.ndarray:
        return self.posterior.argmax(1)


def label(
    run: Results,
    new: Any,
    out: Path | None,
    groups_out: Path | None,
    scores: PathLike | None,
    data: Any,
    monitor: Monitor,
) -> Labels:
    for path in filter(None, (out, groups_out)):
        require_new(path)
    if out and groups_out and out.resolve() == groups_out.resolve():
        raise InputError(f"--out and --groups-out both name {out}. Give each a file of its own.")
    manifest, styles = run.manifest, run.styles
    if not isinstance(new, Trajectories):
        new, _ = read_with_log(listed(new), _options(manifest.data, scores), inherited=True)
    with naming(f"{new.sources[0].path if new.sources else 'The new data'} does not fit the run"):
        spaces = manifest.observation_space, manifest.action_space
        new, strange = conformed(
            new, *spaces, styles.clones[0].normaliser, manifest.data.action_names
        )
    new = new.replace(groups=_groups(styles.groups, new, groups_out is not None, monitor))
    for note in new.notes:
        monitor.note(note)
    assess_run(run, lambda: own_data(run, data), monitor, estimates=False)
    if unjudged := [style for style, norm in enumerate(run.novelty_models) if norm is None]:
        monitor.note(f"Styles {unjudged} have too few episodes to tell what is novel for them.")

    timeline = timeline_of(styles, new)
    segments, posterior = timeline.segments, timeline.episode_posterior
    pieces = cut_at(new, timeline.segment_firsts) if len(segments) > new.episodes else new
    odd = _novel(run, pieces, segments.posterior, strange)
    novel = np.bincount(segments.episode, odd * pieces.episode_fractions) > 0.5
    if not manifest.switching:
        table = groups_table(new.groups, posterior) if new.groups else None
        with ExitStack() as files:
            if out:
                content = episodes_csv(new, posterior, styles.names, novel)
                files.enter_context(new_file(out)).write_bytes(content)
            if groups_out and table:
                files.enter_context(new_file(groups_out)).write_bytes(
                    groups_csv(table, styles.names)
                )
        return Labels(posterior, novel, groups=table)
    if out:
        ids = [as_plain_text(new.episode_ids[at]) for at in segments.episode]
        content = segments_csv(segments, styles.names, novel=odd.astype(int), episode_id=ids)
        write_new_file(out, lambda: content)
    return Labels(posterior, novel, segments, odd)


def _groups(own: Groups | None, new: Trajectories, needed: bool, monitor: Monitor) -> Groups | None:
    """The new episodes', by the column of the run's `own`."""
    if own is None:
        if needed:
            raise InputError("--groups-out needs a run that was made with --group. Leave it out.")
        return None
    if column_named(new.metadata, own.column) is not None:
        return groups_by(new, own.column)
    lack = f"The new data has no column {own.column}, by which the run groups episodes"
    if needed:
        raise InputError(f"{lack}. Add it, or leave --groups-out out.")
    monitor.note(f"{lack}, so each episode is judged alone.")
    return None


def _novel(
    run: Results, new: Trajectories, posterior: np.ndarray, strange: np.ndarray
) -> np.ndarray:
    styles = run.styles
    # The likeliest style usually fits, so the others are tried only where it does not.
    likeliest = posterior.argmax(1)[:, None] == np.arange(styles.count)
    novel = anomaly_score(new, run.novelty_models, styles.frequencies, likeliest)[likeliest] > 1
    if novel.any():
        others = anomaly_score(
            new, run.novelty_models, styles.frequencies, novel[:, None] & ~likeliest
        )
        novel &= ~(others <= 1).any(1)
    return novel | (np.add.reduceat(strange, new.starts) > MAX_STRANGE * new.lengths)


def _options(record: DataRecord, scores: PathLike | None) -> ReadOptions:
    """The run's. A few episodes may leave a category blank, or never press a button."""
    own = record.options
    categories = {name: role for name, role in record.roles.items() if role == "category"}
    return structs.replace(
        own,
        scores=scores and str(scores),
        columns={name: role for name, role in categories.items() if not own.role_of(name)}
        | own.columns,
        action_kind=None if own.action_kind == "hybrid" else own.action_kind,
    )
