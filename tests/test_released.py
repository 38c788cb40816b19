"""Everything in released.toml still works. test_formats.py opens a run of each released format."""

import importlib
import inspect
import operator
import tomllib
from pathlib import Path

import gymnasium
import msgspec
import numpy as np
import pytest
import typer

import unbraid
import unbraid.extend
from unbraid.api.plan import Plan
from unbraid.cli import app
from unbraid.data.timeline import Timeline
from unbraid.envs.datasets import DATASETS
from unbraid.extend.contract import two_pushes
from unbraid.storage.manifest import FORMAT_VERSION

RELEASED = tomllib.loads(Path(__file__).with_name("released.toml").read_text())
RUNS = Path(__file__).with_name("runs")


@pytest.mark.parametrize("module", RELEASED["names"])
def test_names(module):
    names, imported = RELEASED["names"][module].split(), importlib.import_module(module)
    assert sorted(imported.__all__) == sorted(names)
    assert all(callable(getattr(imported, name)) for name in names)


def test_attributes():
    data, run = two_pushes(), unbraid.load(RUNS / "version-4-switching")
    timeline = Timeline.of_episodes(data.lengths, np.ones((data.episodes, 1)))
    objects = {
        "Trajectories": data,
        "Styles": run.styles,
        "Segments": run.styles.segments,
        "Run": run,
        "Labels": unbraid.Labels(np.eye(2), np.zeros(2, bool)),
        "Tracker": run.tracker(),
        "Workbench": unbraid.extend.Workbench(data, 1, timeline, None, None),
        "Learner": unbraid.extend.Learner(),
    }
    for name, attributes in RELEASED["attributes"].items():
        assert not [each for each in attributes.split() if not hasattr(objects[name], each)], name
    assert unbraid.extend.Batch._fields == tuple(RELEASED["batch_fields"].split())


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_signatures(name):
    """Arguments keep their names, places and defaults. New ones are optional keywords."""
    released = inspect.signature(
        eval(f"lambda {' '.join(RELEASED['signatures'][name].split())}: 0")
    )
    current = inspect.signature(operator.attrgetter(name)(unbraid)).parameters
    current = [p.replace(annotation=p.empty) for p in current.values() if p.name != "self"]
    added = [p for p in current if p.name not in released.parameters]
    assert all(p.kind == p.KEYWORD_ONLY and p.default is not p.empty for p in added)
    assert inspect.Signature([p for p in current if p not in added]) == released


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command):
    parameters = typer.main.get_command(app).commands[command].params
    flags = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}
    assert flags >= set(RELEASED["flags"][command].split())


@pytest.mark.parametrize(
    ("role", "name"),
    [(role, name) for role in ("learner", "method") for name in RELEASED[f"{role}s"]],
)
def test_settings(role, name):
    data, prefix = two_pushes(), f"{name}." * (role == "method")

    def planned(settings):
        plan = Plan.of(data, {role: name, "styles": 2, **settings}, learns=True)
        return msgspec.to_builtins(getattr(plan, role))

    defaults = planned({})
    for names in RELEASED[f"{role}s"][name].split():
        stored, *_ = names.split("/")
        # A value other than the default shows that the setting has an effect.
        others = {"start": "random", "window": 4, "states": 4, "slope": 4}
        value = (others | {"policy": "flow", "dial": True}).get(stored, defaults[stored])
        value = value + 1 if type(value) is int else 0.9 * value if type(value) is float else value
        for key in names.split("/"):
            assert planned({prefix + key: value})[stored] == value, key


def test_settings_of_the_image_encoder():
    images = np.zeros((4, 40, 40, 3), np.uint8)
    data = unbraid.Trajectories.from_arrays(images, [0, 1, 0, 1], episode_id=[0, 0, 1, 1])
    values = {"kind": "details", "steps": 7, "channels": (2, 3, 4), "features": 5}
    assert list(values) == RELEASED["encoder"]["settings"].split()
    plan = Plan.of(data, {"encoder": values}, learns=True)
    assert msgspec.to_builtins(plan.encoder) == values


def test_datasets_and_environments():
    assert set(DATASETS) >= set(RELEASED["datasets"].split())
    for name in RELEASED["environments"].split():
        env = gymnasium.make(f"unbraid.envs:{name}")
        assert env.reset(seed=0)[0] in env.observation_space


def test_a_run_of_every_format_opens():
    versions = {unbraid.load(folder).manifest.format_version for folder in RUNS.iterdir()}
    assert versions == set(range(1, FORMAT_VERSION + 1))
