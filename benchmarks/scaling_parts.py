"""Prints the tables on images, logs larger than memory, killed jobs, and jobs of two processes."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import SCORE_SEEDS, Bench, table
from large_logs import measured_fit, write_log
from locomotion_sets import ENVS, build_set, normalised_score
from trials import Figures, played

import unbraid
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.storage.manifest import CHECKPOINT

UNBRAID = [sys.executable, "-m", "unbraid"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
INVADERS = "ALE/SpaceInvaders-v5"
KILLS = 20
BLOCK = 500  # Frames of Ms. Pac-Man: about eight seconds of play.


def _timed(*arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run([*UNBRAID, *map(str, arguments)], check=True, **QUIET)
    return time.perf_counter() - began


def _weights(run: Path) -> bytes:
    return (run / "weights.safetensors").read_bytes()


def invaders(bench: Bench) -> None:
    logs = bench.cache / f"atari-{bench.data_seed}.npz"
    if not logs.exists():
        _timed("generate", "atari", "--out", logs, "--seed", bench.data_seed)

    def row(method: str, seed: int) -> list[object]:
        with tempfile.TemporaryDirectory() as out:
            flags = "--method", method, "--seed", seed, "--env", INVADERS
            seconds = _timed("fit", logs, "--out", out, *flags)
            run = unbraid.load(out)
            ari = run.evaluate(labels="label", episodes=1, progress=False)["ari"]
        apart = run.manifest.evaluations[0].discrimination or 0
        return [method, seed, run.styles.count, f"{ari:.3f}", f"{apart:.2f}", f"{seconds:.0f}"]

    trials = [*(("em", seed) for seed in range(min(bench.seeds, SCORE_SEEDS))), ("vq", 0)]
    header = "method | seed | styles found | ARI | discrimination | seconds"
    table("Space Invaders from pixels, without --styles", header, (row(*each) for each in trials))


def _pacman(seed: int, split: str, kind: str | None) -> Figures:
    arrays = np.load(Path(os.environ["UNBRAID_DATA"], "files", "mspacman-human.npz"))
    frames, actions = arrays["observations"], arrays["actions"]
    blocks = np.arange(len(actions)) // BLOCK
    held = blocks >= 0.8 * blocks[-1] if split == "last fifth" else blocks % 5 == seed + 1
    data = unbraid.Trajectories.from_arrays(
        frames[~held], actions[~held], episode_id=blocks[~held], missing_action=-1
    )
    run = unbraid.fit(data, styles=1, seed=seed, settings={"encoder.kind": kind}, progress=False)
    held &= actions >= 0
    return {
        "commonest": np.bincount(actions[held]).max() / held.sum(),
        "accuracy": np.mean(run.policy(0).act(frames[held]) == actions[held]),
    }


def pacman(bench: Bench) -> None:
    trials = [(0, "last fifth", None), (0, "every fifth block", None)]
    runs = [bench.pool.submit(_pacman, *each) for each in trials]
    rows = (
        [split, seed, kind or "chosen", *(f"{each:.3f}" for each in run.result().values())]
        for (seed, split, kind), run in zip(trials, runs, strict=True)
    )
    table("Ms. Pac-Man", "held out | seed | encoder | commonest action | accuracy", rows)


def streaming(bench: Bench) -> None:
    def row(width: int) -> list[object]:
        with tempfile.TemporaryDirectory(dir=bench.cache) as folder:
            logs = Path(folder, "logs.h5")
            write_log(logs, 4e9, width, bench.data_seed)
            held, streamed = (
                measured_fit(logs, "--out", Path(folder, memory), "--memory", memory)
                for memory in ("200GB", "1GB")
            )
            found = unbraid.load(Path(folder, "1GB")).evaluate(labels="label", progress=False)
        return [
            f"{width:,}",
            f"{found['ari']:.3f}",
            f"{streamed['anonymous']:.2f} ({streamed['resident']:.2f})",
            f"{held['anonymous']:.1f}",
            f"{streamed['rate']:.0f} / {held['rate']:.0f} = {streamed['rate'] / held['rate']:.2f}",
            f"{streamed['seconds']:.0f} / {held['seconds']:.0f}",
        ]

    header = "numbers a step | ARI | GB, streamed | GB, in memory | steps a second | seconds"
    table("4 GB with --memory 1GB", header, map(row, (17, 1000)))


def _newest(run: Path) -> tuple[float, str]:
    """Returns the time and the stage of the newest checkpoint."""
    try:
        saved = [(path.stat().st_mtime, path.stem) for path in run.glob(f"{CHECKPOINT}/[!.]*")]
    except FileNotFoundError:
        return _newest(run)
    when, name = max(saved, default=(0, "none"))
    return when, name.rstrip("-0123456789")


def kills(bench: Bench) -> None:
    rng = np.random.default_rng(bench.data_seed)
    with tempfile.TemporaryDirectory() as folder:
        logs, whole, broken = (Path(folder, name) for name in ("grid.npz", "whole", "broken"))
        _timed("generate", "grid", "--out", logs, "--seed", bench.data_seed)
        seconds, reached = _timed("fit", logs, "--out", whole), []
        command = [*UNBRAID, "fit", logs, "--out", broken, "--resume"]
        for turn in range(KILLS):
            before = _newest(broken)
            with subprocess.Popen(command, **QUIET) as process:
                # Three kills in four wait for a new checkpoint, so that they reach every stage.
                while turn % 4 and process.poll() is None and _newest(broken) == before:
                    time.sleep(0.05)
                time.sleep(rng.uniform(0, seconds / KILLS))
                if process.poll() is None:
                    process.kill()
                    reached.append(_newest(broken)[1])
        subprocess.run(command, check=True, **QUIET)
        row = [len(reached), ", ".join(dict.fromkeys(reached)), _weights(whole) == _weights(broken)]
    table("SIGKILL at random", "kills | last checkpoints | same weights", [row])


def _pair(*arguments: object) -> list[subprocess.Popen[bytes]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", "2"]
    command = [*UNBRAID, "fit", *map(str, arguments), "--resume", *flags]
    return [subprocess.Popen([*command, "--process-id", at], **QUIET) for at in "01"]


def processes(bench: Bench) -> None:
    name = "hopper-mixed"
    logs, folder = build_set(name, bench.cache, bench.data_seed), Path(tempfile.mkdtemp())
    lengths = unbraid.read(logs).lengths

    def score(run: unbraid.Run) -> str:
        earned = played(run.policy("best"), ENVS["hopper"], 20, 0).mean_return
        return f"{normalised_score(name, earned):.1f}"

    alone = [folder / str(seed) for seed in range(min(bench.seeds, SCORE_SEEDS))]
    seconds = [_timed("fit", logs, "--out", out, "--seed", out.name) for out in alone]
    out, began, deaths = folder / "pair", time.perf_counter(), []
    for victim, stage in ((1, "fitting"), (0, "training")):
        pair = _pair(logs, "--out", out)
        while pair[0].poll() is None and not any(out.glob(f"{CHECKPOINT}/{stage}-*")):
            time.sleep(0.1)
        pair[victim].kill()
        killed, code = time.perf_counter(), pair[1 - victim].wait()
        deaths.append([victim, stage, code, f"{time.perf_counter() - killed:.1f}"])
    codes = [each.wait() for each in _pair(logs, "--out", out)]
    seconds.append(time.perf_counter() - began)
    table("One of two is killed", "process | stage | the other's exit | after seconds", deaths)

    runs = [unbraid.load(each) for each in (*alone, out)]
    rows = (
        [
            f"two, exits {codes}" if run.path == out else "one",
            run.manifest.seed,
            f"{adjusted_rand_index(runs[0].styles.labels, run.styles.labels, lengths):.3f}",
            score(run),
            f"{taken:.0f}",
        ]
        for run, taken in zip(runs, seconds, strict=True)
    )
    table(name, "processes | seed | ARI against the first | score | seconds", rows)
    shutil.rmtree(folder)


PARTS = (invaders, pacman, streaming, kills, processes)
