"""The `imitation` library's trajectories: `.npz` until 0.3, then a Hugging Face folder.

Their `infos` are pickled in both, and are never read.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from unbraid.data.log import Log
from unbraid.errors import InputError
from unbraid.io.readers.archives import Archive
from unbraid.io.readers.episodes import Episode, log_from_episodes
from unbraid.io.tables.cells import listed_numbers
from unbraid.io.tables.columnar import read_arrow_stream

NAME = "imitation"


def recognises(archive: Archive) -> bool:
    return "acts" in archive and "indices" in archive


def read(archive: Archive) -> Log:
    observations, actions = archive["obs"], archive["acts"]
    splits, ends = archive["indices"].astype(int), archive["terminal"]
    rewards = archive["rews"] if "rews" in archive else None  # noqa: SIM401
    episodes, rising = len(splits) + 1, (np.diff([0, *splits, len(actions)]) >= 0).all()
    if not rising or len(ends) != episodes or len(observations) != len(actions) + episodes:
        raise InputError(
            f"indices, terminal ({len(ends)} rows) and obs ({len(observations)}) do not fit "
            f"{episodes} episodes of {len(actions)} actions in all. Export it again."
        )
    seen, done = np.split(observations, splits + np.arange(1, episodes)), np.split(actions, splits)
    paid = [None] * episodes if rewards is None else np.split(rewards, splits)
    return log_from_episodes(
        Episode(str(at), seen[at], done[at], paid[at], bool(ends[at]), has_final=True)
        for at in range(episodes)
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

    def rows(name: str, at: int) -> np.ndarray:
        return listed_numbers(name, pa.chunked_array([table[name][at].values]))

    return log_from_episodes(
        Episode(
            id=str(at),
            observations=rows("obs", at),
            actions=rows("acts", at),
            rewards=rows("rews", at) if "rews" in table.column_names else None,
            terminated=table["terminal"][at].as_py(),
            has_final=True,
        )
        for at in range(table.num_rows)
    )
