import os
import shutil
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import players
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import unbraid
from unbraid.cli import main

# The workers, and the commands that they start, share compiled code, outside the user's own cache.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache/compiled")
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**28)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
# Compiling is half of the tests' time. XLA aborts on a flag that its version lacks.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
if version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

# A core for each worker: the tests' networks are too small to gain from threads that compete.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    cores, worker = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER"][2:])
    os.sched_setaffinity(
        0, cores[worker % len(cores) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])]
    )
    threadpool_limits(1)

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "full_training: the module clusters as a user's run does")


@contextmanager
def brief_training():
    """Clustering's least numbers of steps are hundreds of passes over a test's tiny log."""
    # Not at the top: JAX reads the settings above when it is imported.
    from unbraid.training.budget import capped_steps

    with capped_steps(250):
        yield


@pytest.fixture(scope="module", autouse=True)
def _training(request):
    with nullcontext() if request.node.get_closest_marker("full_training") else brief_training():
        yield


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, so that compiled code is reused."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["unbraid", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def real_files():
    folder = Path(os.environ.get("UNBRAID_DATA", "/no-such-folder")) / "files"
    if not folder.is_dir():
        pytest.skip("UNBRAID_DATA does not name the folder of outside data")
    return folder


@pytest.fixture
def arrays():
    """Six episodes of ten steps, shaped for Pendulum-v1. The first three really end."""
    rng = np.random.default_rng(0)
    last = np.arange(60) % 10 == 9
    return {
        "observations": rng.normal(size=(60, 3)).astype(np.float32),
        "actions": rng.uniform(-2, 2, (60, 1)).astype(np.float32),
        "rewards": rng.normal(size=60).astype(np.float32),
        "terminals": last & (np.arange(60) < 30),
        "timeouts": last & (np.arange(60) >= 30),
    }


@pytest.fixture(scope="session")
def grouped_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("players")
    log = players.write(folder / "log.csv", players.columns())
    with brief_training():
        unbraid.cluster(log, styles=2, group="gamer", out=folder / "run", progress=False)
    return folder


@pytest.fixture
def grouped(grouped_original, tmp_path, monkeypatch):
    """The working folder, with `log.csv` and its `run`, which is grouped by `gamer`."""
    monkeypatch.chdir(shutil.copytree(grouped_original, tmp_path, dirs_exist_ok=True))
    return tmp_path
