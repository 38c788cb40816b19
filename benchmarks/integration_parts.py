"""Checks Unbraid's readers, exports and `select` against the other tools' own code.

Each tool runs in its own virtual environment.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from harness import Bench, table

import unbraid
from unbraid.data.options import ReadOptions
from unbraid.io.readers import read_with_log

RECORDINGS = ("3dball", "pyramids", "breakout")


def _files() -> Path:
    return Path(os.environ["UNBRAID_DATA"], "files")


def _peer(variable: str, script: str, *arguments: object) -> str:
    command = [os.environ[variable], Path(__file__).with_name(script), *arguments]
    return _printed(*command, environment=os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": ""})


def _printed(*command: object, environment: dict[str, str] | None = None) -> str:
    arguments = list(map(str, command))
    return subprocess.run(
        arguments, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def _unbraid(*arguments: object) -> str:
    return _printed(sys.executable, "-m", "unbraid", *arguments)


def _has(variable: str) -> bool:
    if variable not in os.environ:
        print(f"\nLeft out: {variable} is not set. See docs/benchmarks.md.")
    return variable in os.environ


def _interface(path: Path) -> list[list[tuple[str, int, list[int]]]]:
    """Lists the name, type and shape of each input and output. An axis of any length is 0."""
    graph = onnx.load(path).graph
    return [
        [
            (each.name, kind.elem_type, [axis.dim_value for axis in kind.shape.dim])
            for each in values
            if (kind := each.type.tensor_type)
        ]
        for values in (graph.input, graph.output)
    ]


def _flat(actions: object) -> np.ndarray:
    return np.column_stack(list(actions.values()) if isinstance(actions, dict) else [actions])


def _unity_row(name: str, folder: Path) -> list[object]:
    demo, out, ours = _files() / f"unity/{name}.demo", folder / name, folder / f"{name}-ours.onnx"
    _peer("MLAGENTS_PYTHON", "mlagents_side.py", "load", demo, out)
    theirs, log = np.load(f"{out}.npz"), read_with_log([demo], ReadOptions(pairing="mlagents"))[1]
    sensors, done = {each.name: each.values for each in log.observations}, np.zeros(log.steps, bool)
    done[log.lengths.cumsum() - 1] = log.terminated
    arrays = sensors | {"rewards": log.rewards, "done": done}
    arrays["actions"] = np.hstack([each.table for each in log.actions])
    equal = all(np.array_equal(arrays[key], theirs[key]) for key in {*theirs, *arrays})

    _unbraid("fit", demo, "--out", out)
    _unbraid("export", out, "--target", "unity", "--out", ours)
    run, flags = unbraid.load(out), sum(log.engine.branches)
    masks = {"action_masks": np.ones((log.steps, flags), np.float32)} if flags else {}
    session = onnxruntime.InferenceSession(ours)
    greedy = [each.name for each in session.get_outputs() if each.name.startswith("deterministic")]
    error = np.abs(
        np.hstack(session.run(greedy, sensors | masks)) - _flat(run.policy("best").act(sensors))
    )
    same = _interface(ours) == _interface(Path(f"{out}.onnx"))
    if not same:
        print(_interface(ours), _interface(Path(f"{out}.onnx")), sep="\n")
    return [
        name,
        run.manifest.action_space.kind,
        equal,
        same,
        f"{error.max():.0e}",
        _godot(run, sensors),
    ]


def _godot(run: unbraid.Run, sensors: dict[str, np.ndarray]) -> str:
    model, rows, out = (run.path / name for name in ("godot.onnx", "rows.npy", "output.npy"))
    parts = [
        each.split(":") for each in run.export("best", model, target="godot")["actions"].split(",")
    ]
    np.save(rows, np.hstack(list(sensors.values())))
    _peer("MLAGENTS_PYTHON", "mlagents_side.py", "run", model, rows, out)
    output, decoded, hybrid = np.load(out), [], any(kind == "discrete" for kind, _ in parts)
    for kind, size in parts:
        own, skipped = output[:, : int(size)], int(size) * (hybrid and kind == "continuous")
        decoded.append(
            own.clip(-1, 1) if kind == "continuous" else own.argmax(1) * (own.max(1) > 0)
        )
        output = output[:, int(size) + skipped :]
    return f"{np.abs(np.column_stack(decoded) - _flat(run.policy('best').act(sensors))).max():.0e}"


def engines(bench: Bench) -> None:
    if _has("MLAGENTS_PYTHON"):
        with tempfile.TemporaryDirectory() as folder:
            header = "file | actions | same arrays | same interface | Unity against act | Godot"
            table("Engines", header, (_unity_row(name, Path(folder)) for name in RECORDINGS))


def _robot_rows(tool: str, logs: Path, folder: Path) -> Iterator[list[object]]:
    def yielded(*arguments: object) -> dict[str, int]:
        return json.loads(
            _peer("ROBOTS_PYTHON", "robots_side.py", tool, *arguments).splitlines()[-1]
        )

    _unbraid("cluster", logs, "--styles", 2, "--out", out := folder / tool)
    data, labels = unbraid.read(logs), unbraid.load(out).styles.labels
    for style in range(2):
        select = "select", out, "--style", style, "--format", tool
        if tool == "lerobot":
            found = [yielded(logs, _unbraid(*select))]
        else:
            _unbraid(*select, "--out", copy := folder / f"{style}.hdf5")
            found = [yielded(copy, f"style_{style}_{part}") for part in ("train", "valid")]
        own = [(data.episode_ids[at], data.lengths[at]) for at in np.flatnonzero(labels == style)]
        exact = sorted(own) == sorted(pair for each in found for pair in each.items())
        yield [tool, style, " + ".join(str(len(each)) for each in found), exact]


def robots(bench: Bench) -> None:
    if _has("ROBOTS_PYTHON"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _peer(
                "ROBOTS_PYTHON",
                "robots_side.py",
                "convert",
                _files() / "g1-lerobot2",
                folder / "g1",
            )
            logs = {"lerobot": folder / "g1", "robomimic": _files() / "reach-robomimic.hdf5"}
            rows = (row for tool, at in logs.items() for row in _robot_rows(tool, at, folder))
            table("Selections", "tool | style | episodes yielded | exactly the style's", rows)


PARTS = (engines, robots)
