"""Checks that a learner or a clusterer can fit, act, save, load, resume and export."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator

from unbraid.api.fit import fit
from unbraid.api.plan import Plan
from unbraid.api.run import Run, load
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.statistics import adjusted_rand_index

EPISODES, LENGTH = 24, 20
TRUE_STYLES = np.arange(EPISODES) % 2
SMALL = {"hidden": (16, 16), "batch_size": 32}


class _Stop(KeyboardInterrupt):
    pass


def check_learner(learner: Any, *, settings: Mapping[str, Any] | None = None) -> None:
    """Raises `AssertionError` unless `learner`, an object or an installed name, passes the checks.

    It is trained on small logs of two styles, with each kind of action that it takes. Its policies
    must keep their styles, and act the same after resuming, saving or exporting.
    """
    arguments = {"learner": learner, "settings": {**SMALL, "steps": 300, **(settings or {})}}
    instance = Plan.of(two_pushes(), settings, learns=True, learner=learner).learner
    for discrete in (False,) if instance and instance.needs_continuous else (False, True):
        data = two_pushes(discrete)
        run = _fit_twice(data, arguments | {"method": "kmeans"})
        for style in range(2):
            steps = data.per_step(run.styles.labels == style)
            actions = np.ravel(run.policy(style).act(data.observations()[steps]))
            recorded = np.ravel(data.action_space.decode(data.encoded_actions()[steps]))
            _require(
                np.mean((actions > 0) == (recorded.mean() > 0.5 * discrete)) > 0.7,
                f"the policy of style {style} does not push the way that its episodes do",
            )


def check_clusterer(method: Any, *, settings: Mapping[str, Any] | None = None) -> None:
    """Raises `AssertionError` unless `method` separates two obvious styles, also after resuming."""
    arguments = {"method": method, "settings": {**SMALL, "steps": 20, **(settings or {})}}
    run = _fit_twice(two_pushes(), arguments | {"learner": "bc"})
    agreement = adjusted_rand_index(TRUE_STYLES, run.styles.labels, np.ones(EPISODES))
    _require(agreement > 0.8, f"it does not separate two obvious styles (ARI {agreement:.2f})")


def two_pushes(discrete: bool = False) -> Trajectories:
    """Returns a log in which one style pushes left and the other right. Steadiness is rewarded."""
    rng = np.random.default_rng(0)
    sides = 2 * TRUE_STYLES[:, None] - 1
    pushes = sides[:, None] + rng.normal(0, 0.3 + 0.5 * discrete, (EPISODES, LENGTH, 2))
    states = rng.normal(size=pushes.shape)
    for step in range(1, LENGTH):
        drift = 0.7 * states[:, step - 1] + 0.15 * pushes[:, step - 1]
        states[:, step] = drift + 0.6 * states[:, step]
    actions = (pushes[..., 0] > 0).astype(int) if discrete else pushes
    return Trajectories.from_arrays(
        states.reshape(-1, 2).astype(np.float32),
        actions.reshape(EPISODES * LENGTH, -1),
        rewards=(1 - np.abs(pushes[..., 0] - sides)).ravel(),
        episode_id=np.repeat(np.arange(EPISODES), LENGTH),
    )


def require_portable(run: Run, data: Trajectories, folder: Path) -> None:
    assert run.path
    loaded, observations = load(run.path), data.observations()
    _require(np.array_equal(loaded.styles.posterior, run.styles.posterior), "saving changes styles")
    for style in (*range(run.styles.count), "best"):
        actions, policy = run.policy(style).act(observations), loaded.policy(style)
        _require(np.array_equal(policy.act(observations), actions), "saving changes the actions")
        alone = policy.act(observations[0])
        _require(np.allclose(alone, actions[0], atol=1e-4), "one step differs from a batch")
        loaded.export(style, path := folder / f"{style}.onnx")
        exported: Any = ReferenceEvaluator(str(path)).run(["action"], {"observation": observations})
        _require(np.allclose(exported[0], actions, atol=1e-4), "exporting changes the actions")


def _fit_twice(data: Trajectories, arguments: dict[str, Any]) -> Run:
    """Fits once without a break, and once with an interruption at the last recorded loss."""
    arguments = arguments | {"styles": 2, "progress": False}
    records: list[dict[str, Any]] = []
    unbroken = fit(data, callback=records.append, **arguments)
    last = [record for record in records if "loss" in record][-1]

    def interrupt(record: dict[str, Any]) -> None:
        if record == last:
            raise _Stop

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with suppress(_Stop):
            fit(data, out=folder / "run", callback=interrupt, **arguments)
        run = fit(data, out=folder / "run", resume=True, **arguments)
        observations = data.observations()
        for style in range(2):
            expected = unbroken.policy(style).act(observations)
            _require(
                np.array_equal(run.policy(style).act(observations), expected),
                "a resumed run differs from an unbroken one; take all randomness from work.rng",
            )
        require_portable(run, data, folder)
    return run


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise AssertionError(f"The contract is broken: {problem}.")
