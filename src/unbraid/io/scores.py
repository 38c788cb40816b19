"""Reads `--scores`: one score per episode, which becomes the reward of its last step."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from unbraid.data.log import Log, require_usable
from unbraid.data.options import ReadOptions
from unbraid.data.roles import key_of, role_by_name
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError, abridged, naming
from unbraid.io.tables import cells
from unbraid.io.tables.files import load_table

ID_NAMES = ("episode_id", "id", "file", "filename", "name")
SCORE_NAMES = ("score", "return", "reward", "success", "won", "win", "rating")


def is_id(name: str) -> bool:
    return key_of(name) in ID_NAMES or role_by_name(name) == "episode"


def apply_scores(log: Log, options: ReadOptions) -> Log:
    if options.scores is None:
        return log
    with naming(options.scores):
        scores, notes = _read_scores(log, Path(options.scores).expanduser(), options.decimal)
        rewards = current_store().copy(np.broadcast_to(0.0, log.steps))
        rewards[log.lengths.cumsum() - 1] = scores
        if log.rewards is not None:
            notes.append("The scores replace the log's own rewards.")
        # No reward follows the score, so every episode counts as terminated.
        terminal = np.ones(len(scores), bool)
        log = replace(log, rewards=rewards, terminated=terminal, notes=(*log.notes, *notes))
        require_usable(log)
    return log


def _read_scores(log: Log, path: Path, decimal: str | None) -> tuple[np.ndarray, list[str]]:
    table = load_table(path, lambda n: is_id(n) or key_of(n) in SCORE_NAMES, is_id, decimal).table
    columns = {key_of(name): name for name in table.column_names}
    episodes = [key for key in columns if role_by_name(key) == "episode"]
    id_key = next((key for key in ("episode_id", *episodes, *ID_NAMES) if key in columns), None)
    others = [key for key in columns if key and key != id_key]
    score_key = next((key for key in SCORE_NAMES if key in others), None)
    if id_key is None or (score_key is None and len(others) != 1):
        raise InputError(
            f"scores need the columns episode_id and score. It has: {abridged(table.column_names)}."
        )
    score_name = columns[score_key or others[0]]

    log_ids, by = log.episode_ids, "id"
    if repeated := _duplicates(log_ids):
        if "episode" not in columns or "episode_id" not in columns:
            raise InputError(
                f"the logs have more than one episode {repeated[0]}, so an id is not enough. Add "
                "the scores to a run's episodes.csv, which also has each episode's position."
            )
        log_ids, id_key, by = list(map(str, range(len(log_ids)))), "episode", "position"
    ids = list(map(cells.clean_id, cells.as_strings(table[columns[id_key]]).to_pylist()))
    if id_key in ("file", "filename"):
        ids = [id_ if id_ in log_ids else id_.rsplit(".", 1)[0] for id_ in ids]
    if repeated := _duplicates(ids):
        raise InputError(f"episode {repeated[0]} has more than one score. Keep one.")
    mark = cells.decimal_mark(table.select([score_name]), decimal)
    values = cells.parse_scores(score_name, table[score_name], mark)
    scores = dict(zip(ids, values, strict=True))
    if missing := [id_ for id_ in log_ids if id_ not in scores]:
        raise InputError(
            f"{len(missing)} episodes have no score: {abridged(missing, limit=5)}. "
            f"The file has scores for {abridged(ids, limit=5)}."
        )
    notes = [f"Each episode's last reward is its {score_name} in {path.name}, joined by {by}."]
    if len(scores) > len(log_ids):
        notes.append(f"{len(scores) - len(log_ids)} scores are for episodes that the logs lack.")
    return np.array([scores[id_] for id_ in log_ids]), notes


def _duplicates(ids: list[str]) -> list[str]:
    return [id_ for id_, count in Counter(ids).items() if count > 1]
