"""The CSV files of a run, together."""

from contextlib import suppress
from pathlib import Path

from unbraid.clustering.styles import Styles
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.storage import episodes, groups, levels, segments
from unbraid.storage.manifest import read_manifest


def tables_of(styles: Styles, data: Trajectories) -> dict[str, bytes]:
    tables = {
        episodes.NAME: episodes.episodes_csv(data, styles.posterior, styles.names),
        segments.NAME: segments.segments_csv(styles.timeline_in(data).segments, styles.names),
        levels.NAME: levels.levels_csv(styles),
    }
    if styles.groups:
        table = groups.groups_table(styles.groups, styles.posterior)
        tables[groups.NAME] = groups.groups_csv(table, styles.names)
    return tables


def outdated_tables(folder: Path, styles: Styles) -> list[Path]:
    """What the run in `folder` wrote, and a run of `styles` would not replace."""
    with suppress(InputError):
        if styles.groups is None and read_manifest(folder).groups:
            return [folder / groups.NAME]
    return []
