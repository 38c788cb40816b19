import gc
import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import players
import pytest
from brief import blank_figures, brief_training
from hypothesis import settings
from threadpoolctl import threadpool_limits

import unbraid
from unbraid.cli import main

# The workers, and the commands that they start, share compiled code, outside the user's own cache.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache/compiled")
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**28)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
# Source locations in the compiled code are slow to collect under pytest's deep stacks.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
# Compiling is half of the tests' time. XLA aborts on a flag that its version lacks.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
if version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
    os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"

# A core for each worker: the tests' networks are too small to gain from threads that compete.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    cores, worker = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER"][2:])
    os.sched_setaffinity(
        0, cores[worker % len(cores) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])]
    )
    threadpool_limits(1)

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


# The workers take these groups of files in order, longest first, and then each remaining file.
# The files of a group share a log or a fixture, and so they share compiled code.
GROUPS = (
    "contract extending experiments policy_kinds vae_baselines",
    "awkward_logs",
    "processes resuming runs",
    "clustering search splits",
    "actor_critics",
    "people_policies",
    "guides curating",
    "vq",
    "switching",
    "run_commands",
    "given_labels groups names reusing subsets select_kept",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {f"test_{name}": at for at, group in enumerate(GROUPS) for name in group.split()}
    items.sort(key=lambda item: places.get(item.path.stem, len(GROUPS)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(str(places.get(item.path.stem, item.path.stem))))


def pytest_collection_finish():
    """Tracing and drawing allocate so much that the garbage collector would run all the time."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _shared_simulations(tmp_path_factory):
    """The search simulates its null distributions once per process. The workers share them."""
    from unbraid.clustering.search import bimodality, isolation

    folder = tmp_path_factory.getbasetemp()
    disk = joblib.Memory(
        folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder, verbose=0
    )
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((bimodality, "simulated_evidence"), (isolation, "_null_isolation")):
            patch.setattr(module, name, cache(disk.cache(getattr(module, name).__wrapped__)))
        yield


@contextmanager
def without_assessment():
    """A job then saves its run as it does when the assessment fails: complete, with no report."""
    with ExitStack() as stack:
        for name in ("job.assess_run", "training.assess_styles", "training._search_again"):
            stack.enter_context(mock.patch(f"unbraid.api.{name}", lambda *_, **__: None))
        yield


@pytest.fixture(scope="session")
def unassessed():
    """The context manager behind the marker of this name, for a fixture."""
    return without_assessment


@contextmanager
def markers_applied(node):
    """pyproject.toml describes the markers."""
    training = node.get_closest_marker("training", pytest.mark.training.mark)
    with ExitStack() as stack:
        stack.enter_context(brief_training(*training.args, **training.kwargs))
        if node.get_closest_marker("blank_figures"):
            stack.enter_context(blank_figures())
        if node.get_closest_marker("unassessed"):
            stack.enter_context(without_assessment())
        yield


@pytest.fixture(scope="module", autouse=True)
def _module_markers(request):
    """A module's markers also apply to its fixtures."""
    with markers_applied(request.node):
        yield


@pytest.fixture(autouse=True)
def _test_markers(request):
    with markers_applied(request.node):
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
    with brief_training(), blank_figures():
        unbraid.cluster(log, styles=2, group="gamer", out=folder / "run", progress=False)
    return folder


@pytest.fixture
def grouped(grouped_original, tmp_path, monkeypatch):
    """The working folder, with `log.csv` and its `run`, which is grouped by `gamer`."""
    monkeypatch.chdir(shutil.copytree(grouped_original, tmp_path, dirs_exist_ok=True))
    return tmp_path
