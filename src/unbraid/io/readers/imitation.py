"""Reads the `imitation` library's trajectories: `.npz` until 0.3, then a Hugging Face folder.

Both formats pickle their `infos`, so those are never read.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from unbraid.data.log import Log
from unbraid.errors import InputError
from unbraid.io.joining import Episode, log_from_episodes
from unbraid.io.readers.archives import Archive
from unbraid.io.tables.cells import to_array
from unbraid.io.tables.columnar import read_arrow_stream

NAME = "imitation"


def recognises(archive: Archive) -> bool:
    return "acts" in archive and "indices" in archive


def read(archive: Archive) -> Log:
    observations, actions = archive["obs"], archive["acts"]
    splits, ends = archive["indices"].astype(int), archive["terminal"]
    rewards: Any = archive["rews"] if "rews" in archive else None  # noqa: SIM401
    episodes = len(splits) + 1
    rising = (np.diff([0, *splits, len(actions)]) >= 0).all()
    if not rising or len(ends) != episodes or len(observations) != len(actions) + episodes:
        raise InputError(
            f"indices, terminal ({len(ends)} rows) and obs ({len(observations)}) do not fit "
            f"{episodes} episodes of {len(actions)} actions in all. Export it again."
        )
    observations = np.split(observations, splits + np.arange(1, episodes))
    actions = np.split(actions, splits)
    rewards = [None] * episodes if rewards is None else np.split(rewards, splits)
    return log_from_episodes(
        Episode(str(i), observations[i], actions[i], rewards[i], bool(ends[i]), has_final=True)
        for i in range(episodes)
    )


def recognises_folder(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def read_folder(folder: Path) -> Log:
    shards = json.loads((folder / "state.json").read_bytes())["_data_files"]
    paths = [folder / Path(shard["filename"]).name for shard in shards]
    table = pa.concat_tables(map(read_arrow_stream, paths))
    if not {"obs", "acts", "terminal"} <= set(table.column_names):
        raise InputError(
            "this Hugging Face dataset is not imitation's, which has obs, acts and terminal. "
            "If it has a row per step, save it with to_parquet."
        )

    def rows(name: str, i: int) -> np.ndarray:
        return to_array(name, pa.chunked_array([table[name][i].values]))

    return log_from_episodes(
        Episode(
            id=str(i),
            observations=rows("obs", i),
            actions=rows("acts", i),
            rewards=rows("rews", i) if "rews" in table.column_names else None,
            terminated=table["terminal"][i].as_py(),
            has_final=True,
        )
        for i in range(table.num_rows)
    )
