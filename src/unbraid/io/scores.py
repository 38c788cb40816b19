"""A score for each episode, from a table of its own, paid at the episode's last step."""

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


def with_scores(log: Log, options: ReadOptions) -> Log:
    if options.scores is None:
        return log
    with naming(options.scores):
        scores, notes = _scores(log, Path(options.scores).expanduser(), options.decimal)
        rewards = current_store().copied(np.broadcast_to(0.0, log.steps))
        rewards[log.lengths.cumsum() - 1] = scores
        if log.rewards is not None:
            notes.append("The scores replace the log's own rewards.")
        # Nothing is earned after the score, so no value is carried past it.
        ended = np.ones(len(scores), bool)
        log = replace(log, rewards=rewards, terminated=ended, notes=(*log.notes, *notes))
        require_usable(log)
    return log


def _scores(log: Log, path: Path, decimal: str | None) -> tuple[np.ndarray, list[str]]:
    def is_known(name: str) -> bool:
        return key_of(name) in (*ID_NAMES, *SCORE_NAMES) or role_by_name(name) == "episode"

    def is_id(name: str) -> bool:
        return is_known(name) and key_of(name) not in SCORE_NAMES

    if not path.is_file():
        raise InputError("no such file. Check the path.")
    table = load_table(path, is_known, is_id, decimal).table
    columns = {key_of(name): name for name in table.column_names}
    episodes = [key for key in columns if role_by_name(key) == "episode"]
    id_key = next((key for key in ("episode_id", *episodes, *ID_NAMES) if key in columns), None)
    others = [key for key in columns if key and key != id_key]
    score_key = next((key for key in SCORE_NAMES if key in others), None)
    if id_key is None or (score_key is None and len(others) != 1):
        raise InputError(
            "scores need the columns episode_id and score. "
            f"These are: {abridged(table.column_names)}."
        )
    score_name = columns[score_key or others[0]]

    wanted, by = log.episode_ids, "id"
    if repeated := _repeated(wanted):
        if "episode" not in columns or "episode_id" not in columns:
            raise InputError(
                f"the logs have more than one episode {repeated[0]}, so an id is not enough. Add "
                "the scores to a run's episodes.csv, which also has each episode's position."
            )
        wanted, id_key, by = [str(at) for at in range(len(wanted))], "episode", "position"
    ids = [cells.plain_id(each) for each in cells.as_strings(table[columns[id_key]]).to_pylist()]
    if id_key in ("file", "filename"):
        ids = [each if each in wanted else each.rsplit(".", 1)[0] for each in ids]
    if repeated := _repeated(ids):
        raise InputError(f"episode {repeated[0]} has more than one score. Keep one.")
    mark = cells.decimal_mark(table.select([score_name]), decimal)
    values = cells.scores_of(score_name, table[score_name], mark)
    scores = dict(zip(ids, values, strict=True))
    if missing := [each for each in wanted if each not in scores]:
        raise InputError(
            f"{len(missing)} episodes have no score: {abridged(missing, most=5)}. "
            f"The file has scores for {abridged(ids, most=5)}."
        )
    notes = [f"Each episode is paid its {score_name} from {path.name}, joined by {by}, at its end."]
    if len(scores) > len(wanted):
        notes.append(f"{len(scores) - len(wanted)} scores are for episodes that the logs lack.")
    return np.array([scores[each] for each in wanted]), notes


def _repeated(ids: list[str]) -> list[str]:
    return [each for each, count in Counter(ids).items() if count > 1]
