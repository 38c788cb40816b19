"""Times an earlier release and the present code in turn, on the same cores, with no cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from harness import Bench, table
from locomotion_sets import ENVS, normalised_score, task_of
from peer_parts import mixture_of
from trials import GRID_EPISODES, LOCOMOTION_EPISODES, Figures, cost_of, labelled, played

import unbraid
from unbraid.api.demo import DATA_FILE
from unbraid.envs import GRID_SHOOTING
from unbraid.evaluation.statistics import adjusted_rand_index

RELEASE = "00d1643"
ROOT = Path(__file__).parents[1]


def release(bench: Bench) -> None:
    sources = _checkout(bench.cache / RELEASE), ROOT / "src"
    for source in sources:  # An installed package has its bytecode.
        subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
    jobs = {
        "`fit` on hopper-mixed": ("fit", bench.paths["hopper-mixed"]),
        "`cluster` on 100,000 steps": ("cluster", mixture_of(bench, 100_000)),
        "`cluster` on 1,000,000 steps": ("cluster", mixture_of(bench, 1_000_000)),
        "`demo`": ("demo", None),
    }
    table(
        f"The release {RELEASE}, and then the present code",
        "job | seconds | times as fast | peak GB | ARI | score of the best policy",
        (_row(name, sources, *job, min(bench.seeds, 3)) for name, job in jobs.items()),
    )


def _row(name: str, sources: tuple[Path, Path], verb: str, logs: Path | None, seeds: int) -> list:
    pairs = [[_timed(source, verb, logs, seed) for source in sources] for seed in range(seeds)]

    def cell(key: str, digits: int) -> str:
        sides = zip(*pairs, strict=True)
        lists = (
            ", ".join(f"{run[key]:.{digits}f}" for run in side if key in run) for side in sides
        )
        return " → ".join(filter(None, lists))

    ratio = median(old["seconds"] / new["seconds"] for old, new in pairs)
    return [
        name,
        cell("seconds", 0),
        f"{ratio:.1f}",
        cell("GB", 2),
        cell("ARI", 2),
        cell("score", 1),
    ]


def _timed(source: Path, verb: str, logs: Path | None, seed: int) -> Figures:
    environment = os.environ | {"PYTHONPATH": str(source), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "unbraid", verb, *filter(None, [logs])]
        figures = cost_of([*command, "--seed", seed, "--out", out], environment)
        run, (data, truth) = unbraid.load(out), labelled(logs or Path(out, DATA_FILE))
    figures["ARI"] = adjusted_rand_index(truth, np.asarray(run.styles.labels), data.lengths)
    if verb == "demo":
        figures["score"] = played(run.policy("best"), GRID_SHOOTING, GRID_EPISODES, 0).mean_return
    elif verb == "fit" and logs:
        score = played(run.policy("best"), ENVS[task_of(logs.stem)], LOCOMOTION_EPISODES, seed)
        figures["score"] = normalised_score(logs.stem, score.mean_return)
    return figures


def _checkout(folder: Path) -> Path:
    if not (folder / "src").exists():
        folder.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


PARTS = (release,)
