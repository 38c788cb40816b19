"""Dunk City Dynasty's human games: JSON Lines of `state` and `action`, a file per episode."""

from dataclasses import replace

from unbraid.data.log import Log
from unbraid.data.options import ReadOptions
from unbraid.io.tables.convert import log_from_table
from unbraid.io.tables.episodes import Files
from unbraid.io.tables.files import Sheet

NAME = "Dunk City Dynasty"
ACTION_IDS = range(52)


def recognises(sheet: Sheet) -> bool:
    groups = {path[:2] for path in sheet.paths.values()}
    return {("state", "global_states"), ("state", "self_state"), ("action",)} <= groups


def read(sheet: Sheet, options: ReadOptions, files: Files) -> Log:
    log = log_from_table(sheet, options, files)
    actions = tuple(replace(each, discrete=True, ids=(ACTION_IDS,)) for each in log.actions)
    return replace(log, actions=actions)
