"""One small dataset, and a writer of it for every format and every form of table."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet

LENGTHS = np.array([4, 2, 5, 3, 2, 3, 2, 4, 2, 3, 2, 3])  # More than ten, so that order shows.
ENDED = np.arange(len(LENGTHS)) % 3 != 1
STEPS = LENGTHS.sum()
_rng = np.random.default_rng(0)
OBSERVATIONS = _rng.integers(-4000, 4000, (STEPS, 3)) / 16
ACTIONS = _rng.integers(-99, 99, (STEPS, 2)) / 16
REWARDS = _rng.integers(-99, 99, STEPS) / 16
EPISODE = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
STEP = np.concatenate([np.arange(length) for length in LENGTHS])
LAST = LENGTHS[EPISODE] - 1 == STEP
ARRAYS = {
    "observations": OBSERVATIONS,
    "actions": ACTIONS,
    "rewards": REWARDS,
    "terminals": LAST & ENDED[EPISODE],
    "timeouts": LAST & ~ENDED[EPISODE],
}
COLUMNS = {
    "episode": EPISODE,
    "step": STEP,
    **{f"obs_{at}": column for at, column in enumerate(OBSERVATIONS.T)},
    **{f"action_{at}": column for at, column in enumerate(ACTIONS.T)},
    "reward": REWARDS,
    "terminated": ARRAYS["terminals"],
    "truncated": ARRAYS["timeouts"],
}
HEADER = list(COLUMNS)
ROWS = [[str(value) for value in row] for row in zip(*COLUMNS.values(), strict=True)]


def episodes():
    for at in range(len(LENGTHS)):
        own = {name: values[at == EPISODE] for name, values in ARRAYS.items()}
        yield at, own | {"with_final": np.vstack([own["observations"], np.ones(3)])}


def hdf5(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def npz(path, arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)
    return path


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


def parquet(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.table(columns), path)
    return path


def lists(values):
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def csv(path, header=HEADER, rows=ROWS, separator=",", before="", end="\n", cell=str):
    lines = [separator.join(header), *(separator.join(map(cell, row)) for row in rows)]
    return text(path, before + end.join(lines) + end)


def d3rlpy1(path):
    arrays = {name: values for name, values in ARRAYS.items() if name != "timeouts"}
    return hdf5(path, arrays | {"episode_terminals": LAST, "discrete_action": False})


def d3rlpy2(path):
    arrays = {"num_episodes": len(LENGTHS), "version": "2.1"}
    for at, own in episodes():
        arrays |= {f"{name}_{at}": own[name] for name in ("observations", "actions")}
        arrays |= {f"rewards_{at}": own["rewards"][:, None], f"terminated_{at}": ENDED[at]}
    return hdf5(path, arrays)


def imitation(path):
    return npz(
        path,
        {
            "obs": np.vstack([own["with_final"] for _, own in episodes()]),
            "acts": ACTIONS,
            "rews": REWARDS,
            "infos": np.array([{}] * STEPS),
            "terminal": ENDED,
            "indices": LENGTHS.cumsum()[:-1],
        },
    )


def imitation_folder(path):
    names = {"obs": "with_final", "acts": "actions", "rews": "rewards"}
    columns = {key: [own[name].tolist() for _, own in episodes()] for key, name in names.items()}
    table = pa.table(columns | {"terminal": ENDED})
    text(path / "state.json", json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
    text(path / "dataset_info.json", "{}")
    with pa.ipc.new_stream(str(path / "data.arrow"), table.schema) as writer:
        writer.write_table(table)
    return path


def robomimic(path):
    arrays = {"mask/better_operator_1_train": np.array(["demo_2"], "S")}
    for at, own in episodes():
        demo = {
            "obs/arm": own["observations"][:, :2],
            "obs/grip": own["observations"][:, 2:],
            "actions": own["actions"],
            "rewards": own["rewards"],
            "dones": np.full(LENGTHS[at], int(ENDED[at])),
        }
        arrays |= {f"data/demo_{at}/{name}": values for name, values in demo.items()}
    return hdf5(path, arrays)


def lerobot(path, version):
    features = {
        "observation.state": {"dtype": "float32", "names": None},
        "action": {"dtype": "float32", "names": {"motors": ["elbow", "wrist"]}},
        "observation.images.top": {"dtype": "video"},
    }
    text(path / "meta/info.json", json.dumps({"codebase_version": version, "features": features}))
    if version == "v2.1":
        text(path / "meta/tasks.jsonl", '{"task_index": 0, "task": "Lift it"}\n')
    else:
        parquet(path / "meta/tasks.parquet", {"task_index": [0], "__index_level_0__": ["Lift it"]})
    table = pa.table(
        {
            "observation.state": lists(OBSERVATIONS),
            "action": lists(ACTIONS),
            "next.reward": REWARDS,
            "next.done": ENDED[EPISODE] & (STEP > 0),
            "timestamp": STEP / 30,
            "frame_index": STEP,
            "episode_index": EPISODE,
            "index": np.arange(STEPS),
            "task_index": np.zeros(STEPS, int),
        }
    )
    files = EPISODE if version == "v2.1" else np.arange(STEPS) // 8
    for at in np.unique(files):
        parquet(path / f"data/chunk-000/file-{at:03}.parquet", table.filter(files == at))
    return path


def box(*shape):
    return {"type": "Box", "dtype": "float64", "shape": shape, "low": -np.inf, "high": np.inf}


def minari_description(path, observation_space, action_space, steps):
    spaces = {"observation_space": observation_space, "action_space": action_space}
    described = {name: json.dumps(space) for name, space in spaces.items()}
    text(path / "data/metadata.json", json.dumps(described | {"total_steps": int(steps)}))


def minari(path, storage):
    minari_description(path, box(3), box(2), STEPS)
    names = {"actions": "actions", "rewards": "rewards", "terminations": "terminals"}
    arrays = {}
    for at, own in episodes():
        columns = {"observations": own["with_final"]} | {k: own[v] for k, v in names.items()}
        arrays |= {f"episode_{at}/{name}": values for name, values in columns.items()}
        if storage != "hdf5":
            minari_table(path / f"data/{at}", columns, storage)
    if storage == "hdf5":
        hdf5(path / "data/main_data.hdf5", arrays)
    return path


def minari_table(folder, columns, storage):
    padded = {
        name: values
        if name == "observations"
        else np.concatenate([values, np.zeros_like(values[:1])])
        for name, values in columns.items()
    }
    table = pa.table(
        {name: lists(each) if each.ndim > 1 else each for name, each in padded.items()}
    )
    text(folder / "metadata.json", json.dumps({"id": int(folder.name), "seed": 7}))
    if storage == "parquet":
        parquet(folder / "part-0.parquet", table)
    else:
        with pa.ipc.new_file(str(folder / "part-0.arrow"), table.schema) as writer:
            writer.write_table(table, max_chunksize=2**15)


def listed_columns(convert):
    kept = {name: values for name, values in COLUMNS.items() if "_" not in name}
    return kept | {"observation": convert(OBSERVATIONS), "action": convert(ACTIONS)}


def json_lines(path, columns):
    return text(path, "".join(f"{json.dumps(row)}\n" for row in pa.table(columns).to_pylist()))


def csv_folder(path):
    for at in range(len(LENGTHS)):
        csv(path / f"game{at}.csv", HEADER[2:], [row[2:] for row in ROWS if row[0] == str(at)])
    return path


def npz_folder(path):
    path.mkdir()
    for at, own in episodes():
        npz(path / f"game{at}.npz", {name: own[name] for name in ARRAYS})
    return path


FORMATS = {
    "npz": lambda path: npz(path, ARRAYS),
    "D4RL": lambda path: hdf5(path, ARRAYS),
    "d3rlpy 1": d3rlpy1,
    "d3rlpy 2": d3rlpy2,
    "imitation": imitation,
    "imitation folder": imitation_folder,
    "robomimic": robomimic,
    "LeRobot 2": lambda path: lerobot(path, "v2.1"),
    "LeRobot 3": lambda path: lerobot(path, "v3.0"),
    "Minari HDF5": lambda path: minari(path, "hdf5"),
    "Minari Arrow": lambda path: minari(path, "arrow"),
    "Minari Parquet": lambda path: minari(path, "parquet"),
    "CSV": csv,
    "Parquet": lambda path: parquet(path, COLUMNS),
    "JSON Lines": lambda path: json_lines(path, COLUMNS),
    "folder of CSV": csv_folder,
    "folder of npz": npz_folder,
}

_BY_STEP = sorted(ROWS, key=lambda row: int(row[1]))
_BACKWARDS = sorted(ROWS, key=lambda row: (int(row[0]), -int(row[1])))
_DONE = [[*row[:-2], str("True" in row[-2:]), row[-1]] for row in ROWS]
TABLE_FORMS = {
    "tabs": lambda path: csv(path, separator="\t"),
    "semicolons and decimal commas": lambda path: csv(
        path, separator=";", cell=lambda cell: cell.replace(".", ",")
    ),
    "quoted decimal commas": lambda path: csv(
        path, cell=lambda cell: f'"{cell.replace(".", ",")}"'
    ),
    "byte-order mark and CRLF": lambda path: csv(path, before="\ufeff", end="\r\n"),
    "capitals and spaces": lambda path: csv(path, [f" {name.upper()} " for name in HEADER]),
    "spaces in names": lambda path: csv(path, [name.replace("_", " ").title() for name in HEADER]),
    "spaces after separators": lambda path: csv(path, separator=", "),
    "title": lambda path: csv(path, before='Arena logs, "spring; 2026\n\n'),
    "padded title": lambda path: csv(path, before="Date,2026-03-14,,,,,,,,\n,,,,,,,,,\n"),
    "empty rows": lambda path: csv(path, rows=[[], *ROWS[:5], [""] * 10, [" "], *ROWS[5:], []]),
    "header twice": lambda path: csv(path, rows=[*ROWS[:6], HEADER, *ROWS[6:]]),
    "separator at the end": lambda path: csv(path, rows=[[*row, ""] for row in ROWS]),
    "pandas index": lambda path: csv(
        path, ["", *HEADER], [[at, *row] for at, row in enumerate(ROWS)]
    ),
    "TRUE flags": lambda path: csv(path, cell=str.upper),
    "1 flags": lambda path: csv(path, cell=lambda c: {"True": "1", "False": "0"}.get(c, c)),
    "yes or empty flags": lambda path: csv(
        path, cell=lambda c: {"True": "Yes", "False": ""}.get(c, c)
    ),
    "done beside truncated": lambda path: csv(path, [*HEADER[:-2], "done", "truncated"], _DONE),
    "interleaved": lambda path: csv(path, rows=_BY_STEP),
    "steps backwards": lambda path: csv(path, rows=_BACKWARDS),
    "columns backwards": lambda path: csv(path, HEADER[::-1], [row[::-1] for row in ROWS]),
    "flags alone": lambda path: csv(path, HEADER[2:], [row[2:] for row in ROWS]),
    "a player and a time": lambda path: csv(
        path, [*HEADER, "Player", "when"], [[*row, "7", "14.03.2026 10:00"] for row in ROWS]
    ),
    "lists in Parquet": lambda path: parquet(path, listed_columns(lists)),
    "lists in JSON": lambda path: json_lines(path, listed_columns(np.ndarray.tolist)),
    "lists as text": lambda path: parquet(path, listed_columns(lambda rows: [*map(str, rows)])),
}
