"""What every learner and clusterer promises: fit, act, save, load, resume and export."""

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
from unbraid.evaluation.agreement import adjusted_rand_index

EPISODES, LENGTH = 24, 20
PUSHERS = np.arange(EPISODES) % 2
SMALL = {"hidden": (16, 16), "batch_size": 32}


class _Stop(KeyboardInterrupt):
    pass


def check_learner(learner: Any, *, settings: Mapping[str, Any] | None = None) -> None:
    """Raises `AssertionError` unless `learner`, an object or an installed name, keeps the contract.

    On small logs of two styles, with each kind of action that it takes, its policies must keep
    their styles, be the same after an interruption, and act alike once saved or exported.
    """
    given = {"learner": learner, "settings": {**SMALL, "steps": 300, **(settings or {})}}
    chosen = Plan.of(two_pushes(), None, learns=True, learner=learner).learner
    for discrete in (False,) if chosen and chosen.needs_continuous else (False, True):
        data = two_pushes(discrete)
        run = _fitted_twice(data, given | {"method": "kmeans"})
        for style in range(2):
            own = data.per_step(run.styles.labels == style)
            actions = np.ravel(run.policy(style).act(data.observations()[own]))
            recorded = np.ravel(data.action_space.decode(data.encoded_actions()[own]))
            _require(
                np.mean((actions > 0) == (recorded.mean() > 0.5 * discrete)) > 0.7,
                f"the policy of style {style} does not push the way that its episodes do",
            )


def check_clusterer(method: Any, *, settings: Mapping[str, Any] | None = None) -> None:
    """Likewise, for a clusterer. It must part two styles that differ in every way."""
    given = {"method": method, "settings": {**SMALL, "steps": 20, **(settings or {})}}
    run = _fitted_twice(two_pushes(), given | {"learner": "bc"})
    agreement = adjusted_rand_index(PUSHERS, run.styles.labels, np.ones(EPISODES))
    _require(agreement > 0.8, f"it does not part two plain styles (ARI {agreement:.2f})")


def two_pushes(discrete: bool = False) -> Trajectories:
    """One style pushes left and the other right. Each is paid for pushing steadily."""
    rng, sides = np.random.default_rng(0), 2 * PUSHERS[:, None] - 1
    pushes = sides[:, None] + rng.normal(0, 0.3 + 0.5 * discrete, (EPISODES, LENGTH, 2))
    states = rng.normal(size=pushes.shape)
    for step in range(1, LENGTH):
        states[:, step] = (
            0.7 * states[:, step - 1] + 0.15 * pushes[:, step - 1] + 0.6 * states[:, step]
        )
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


def _fitted_twice(data: Trajectories, given: dict[str, Any]) -> Run:
    """Once unbroken, and once interrupted at the last of its records of a loss."""
    given, records = given | {"styles": 2, "progress": False}, list[dict[str, Any]]()
    whole = fit(data, callback=records.append, **given)
    last = [each for each in records if "loss" in each][-1]

    def interrupt(record: dict[str, Any]) -> None:
        if record == last:
            raise _Stop

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with suppress(_Stop):
            fit(data, out=folder / "run", callback=interrupt, **given)
        run = fit(data, out=folder / "run", resume=True, **given)
        observations = data.observations()
        _require(
            all(
                np.array_equal(run.policy(k).act(observations), whole.policy(k).act(observations))
                for k in range(2)
            ),
            "a resumed run differs from an unbroken one; take all randomness from work.rng",
        )
        require_portable(run, data, folder)
    return run


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(f"The contract is broken: {fault}.")
