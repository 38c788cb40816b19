"""Trials of the verdict, estimated returns, `label`, ONNX export and the report."""

import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
from locomotion_sets import ENVS, SETS, cached_source, normalised_score, task_of
from scipy.stats import spearmanr
from trials import LOCOMOTION_EPISODES, Figures, labelled, one_clone, played

import unbraid
from unbraid.envs.datasets import DATASETS, encode_dataset
from unbraid.evaluation.statistics import adjusted_rand_index

STRANGERS = ("trpo", "ppo", "tqc", "trip")


def mixed(seed: int, path: Path, fresh: tuple[Path, int]) -> Figures:
    """Tests the verdict and the estimates. `fresh` is the folder and seed of held-out episodes."""
    (data, _), name = labelled(path), path.stem
    run = unbraid.fit(data, seed=seed, progress=False)
    shown = run.evaluate(progress=False)
    estimated = [style["estimate"]["mean_return"] for style in shown["styles"]]
    truth = [_played(policy, name, seed) for policy in run.policies]
    figures = {
        "real": shown["styles_are_real"],
        "restarts": shown["restart_agreement"],
        "gain": shown["held_out_gain"],
        "Spearman": spearmanr(estimated, truth).statistic,
        "error": np.mean(
            [
                abs(normalised_score(name, a) - normalised_score(name, b))
                for a, b in zip(estimated, truth, strict=True)
            ]
        ),
    }
    return figures | (_labelled(run, name, fresh) if name == "hopper-mixed" else {})


def _labelled(run: unbraid.Run, name: str, fresh: tuple[Path, int]) -> Figures:
    found, lengths = {}, {}
    for source in (*SETS[name], *STRANGERS):
        data = unbraid.Trajectories.from_arrays(**cached_source(task_of(name), source, *fresh))
        found[source], lengths[source] = run.label(data, progress=False), data.lengths
    sources = np.repeat(SETS[name], [len(lengths[each]) for each in SETS[name]])
    labels = np.concatenate([found[each].labels for each in SETS[name]])
    steps = np.concatenate([lengths[each] for each in SETS[name]])
    figures = {source: each.novel.mean() for source, each in found.items()}
    return figures | {"ARI": adjusted_rand_index(sources, labels, steps)}


def medium(seed: int, path: Path) -> Figures:
    """Compares the improved policy with the run's own clone, and with a run of `--learner bc`."""
    (data, _), name = labelled(path), path.stem
    run, cloned = unbraid.fit(data, seed=seed, progress=False), one_clone(data, seed)
    own, other = (each.evaluate(progress=False)["best_policy"] for each in (run, cloned))
    subjects = {
        "policy": (own["estimate"], run.policy("best")),
        "clone": (own["clone_estimate"], run.styles.clones[run.best]),
        "bc": (other["estimate"], cloned.policy("best")),
    }
    figures = {}
    for key, (estimate, policy) in subjects.items():
        figures[f"{key} estimated"] = normalised_score(name, estimate["mean_return"])
        figures[f"{key} played"] = normalised_score(name, _played(policy, name, seed))
    for key in ("clone", "bc"):
        estimated, real = (
            figures[f"policy {how}"] > figures[f"{key} {how}"] for how in ("estimated", "played")
        )
        figures[f"{key} ordered"] = estimated == real
    return figures


def forced(seed: int, path: Path) -> Figures:
    """Forces three styles on the log of a single agent, and returns the verdict."""
    with tempfile.TemporaryDirectory() as out:
        unbraid.cluster(labelled(path)[0], styles=3, seed=seed, out=out, progress=False)
        manifest = unbraid.load(out).manifest
    verdict = manifest.assessment.verdict
    return {
        "real": verdict.real,
        "restarts": verdict.restart_agreement,
        "gain": manifest.held_out_gain,
    }


def exported(seed: int, path: Path, learner: str) -> Figures:
    """Compares the speed and actions of an ONNX model with `act`, after brief training."""
    data, _ = labelled(path)
    run = unbraid.fit(data, styles=2, learner=learner, steps=500, seed=seed, progress=False)
    rows = np.random.default_rng(seed).choice(data.steps, 1000, replace=False)
    observations, policy = data.observations(rows), run.policy("best")
    with tempfile.TemporaryDirectory() as folder:
        run.export("best", Path(folder, "best.onnx"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(Path(folder, "best.onnx"), options)
    actions = session.run(["action"], {"observation": observations})[0]
    calls = {
        "onnxruntime": lambda: session.run(["action"], {"observation": observations[:1]}),
        "act": lambda: policy.act(observations[0]),
    }
    figures = {
        key: min(timeit.repeat(call, number=200, repeat=5)) * 5 for key, call in calls.items()
    }
    return figures | {"difference": np.abs(actions - policy.act(observations)).max()}


def large_report(seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        logs, out = Path(folder, "grid.npz"), Path(folder, "run")
        logs.write_bytes(encode_dataset(DATASETS["grid"].record(10_000, seed)))
        unbraid.fit(logs, out=out, env="unbraid/GridShooting-v0", steps=500, progress=False)
        figures = {}
        for command, target in (("inspect", logs), ("report", out)):
            start = time.perf_counter()
            arguments = [sys.executable, "-m", "unbraid", command, target]
            subprocess.run(arguments, check=True, capture_output=True)
            figures[command] = time.perf_counter() - start
        return figures | {"MB": (out / "report.html").stat().st_size / 1e6}


def _played(policy: unbraid.Policy, name: str, seed: int) -> float:
    return played(policy, ENVS[task_of(name)], LOCOMOTION_EPISODES, seed).mean_return
