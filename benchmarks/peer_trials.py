"""Trials of Unbraid and d3rlpy. Slow trials cache their results, so the benchmark can resume."""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from locomotion_sets import ENVS, normalised_score, task_of
from trials import LOCOMOTION_EPISODES, Figures, cost_of, labelled, played
from unbraid_side import SIZES

import unbraid
from unbraid.data.normaliser import Normaliser
from unbraid.policy.mlp import MLP

HERE = Path(__file__).parent
# The gradient steps to time, for Unbraid and for d3rlpy. Unbraid's outlast its assessment.
TIMED_STEPS = {"bc": (16_000, 1500), "td3-bc": (6000, 600), "iql": (4000, 500), "cql": (1000, 100)}


def d3rlpy_python(cache: Path) -> Path:
    """Returns the Python of d3rlpy's virtual environment, and creates that on first use."""
    python = cache / "d3rlpy-venv" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "torch==2.13.0", "d3rlpy"], check=True)
    return python


def timed(learner: str, path: Path, python: Path) -> tuple[Figures, Figures]:
    """Times Unbraid and then d3rlpy, in subprocesses. `other` is the seconds outside training."""

    def run(command: list[object], steps: int) -> Figures:
        cost, rate = cost_of([*command, steps]), float(np.load(out)["rate"])
        return cost | {"rate": rate, "other": cost["seconds"] - steps / rate}

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.npz")
        ours = [sys.executable, HERE / "unbraid_side.py", learner, path, out]
        theirs = [python, HERE / "d3rlpy_side.py", learner, path, out, "--steps"]
        return run(ours, TIMED_STEPS[learner][0]), run(theirs, TIMED_STEPS[learner][1])


def multiply_limit() -> float:
    """Returns the FLOP/s of a large float32 matrix product, in the faster of NumPy and XLA."""
    squares = np.ones((2048, 2048), np.float32), jnp.ones((2048, 2048), jnp.float32)
    seconds = (
        timeit.repeat(lambda square=square: np.asarray(square @ square), number=1, repeat=10)
        for square in squares
    )
    return 2 * 2048**3 / min(map(min, seconds))


def our_score(seed: int, path: Path, learner: str, steps: int) -> Figures:
    kept = path.parent / "unbraid" / f"{path.stem}-{learner}-{seed}-{steps}.json"
    if not kept.exists():
        options = {"styles": 1, "steps": steps, "settings": SIZES, "progress": False}
        run = unbraid.fit(labelled(path)[0], learner=learner, seed=seed, **options)
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps({"score": _score(run.policy(0), path, seed)}))
    return json.loads(kept.read_text())


def their_score(seed: int, path: Path, learner: str, python: Path, steps: int) -> Figures:
    """Scores d3rlpy's final policy, from the same initial states as Unbraid's policy."""
    kept = path.parent / "d3rlpy" / f"{path.stem}-{learner}-{seed}-{steps}.npz"
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        options = ["--seed", seed, "--steps", steps, "--untimed"]
        cost_of([python, HERE / "d3rlpy_side.py", learner, path, kept, *options])
    data, arrays = labelled(path)[0], np.load(kept)
    layers = tuple((arrays[f"arr_{at}"], arrays[f"arr_{at + 1}"]) for at in (0, 2, 4))
    size, space = data.observation_space.size, data.action_space
    raw = _Unchanged(np.zeros(size), np.ones(size))
    # A squashed policy spans the recorded range, and d3rlpy's spans ±1.
    np.testing.assert_allclose(np.abs(space.decode(np.array(space.bounds))), 1, atol=0.02)
    policy = unbraid.Policy(data.observation_space, raw, MLP(layers, True), space)
    return {"score": _score(policy, path, seed)}


class _Unchanged(Normaliser):
    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows


def default_fit(path: Path) -> Figures:
    """Times and scores `unbraid fit` on all cores, without the compilation cache."""
    kept = path.parent / "unbraid" / f"{path.stem}-fit.json"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "unbraid", "fit", path, "--out", out]
            cost = cost_of(command, os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"})
            score = _score(unbraid.load(out).policy("best"), path, 0)
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(cost | {"score": score}))
    return json.loads(kept.read_text())


def _score(policy: unbraid.Policy, path: Path, seed: int) -> float:
    score = played(policy, ENVS[task_of(path.stem)], LOCOMOTION_EPISODES, seed)
    return normalised_score(path.stem, score.mean_return)
