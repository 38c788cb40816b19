"""Learners and clusterers from outside."""

import sys
import tomllib
from collections.abc import Callable
from pathlib import Path

import equinox as eqx
import kinds
import msgspec
import numpy as np
import pytest

import unbraid
from unbraid.api.plan import Plan
from unbraid.api.resuming import _require_same, describe_job
from unbraid.data.timeline import Timeline
from unbraid.extend import Clusterer, Learner, Workbench, check_clusterer, check_learner
from unbraid.extend.contract import two_pushes
from unbraid.training.monitor import Monitor

pytestmark = pytest.mark.unassessed

EXAMPLE = Path(__file__).parents[1] / "examples/top_share"


def install_example(folder, monkeypatch, **more):
    """What pip leaves of it: its module on the path, and its own entry points."""
    declared = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    ((group, names),) = declared.items()
    (about := folder / "unbraid_top_share-0.1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: unbraid-top-share\nVersion: 0.1.0\n")
    lines = (f"{name} = {place}\n" for name, place in (names | more).items())
    (about / "entry_points.txt").write_text(f"[{group}]\n{''.join(lines)}")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.syspath_prepend(EXAMPLE)


class BySide(Clusterer):
    name = "by-side"
    column: int = 0

    def assign(self, work):
        return [each.actions[:, self.column].mean() > 0 for each in work.episodes()]


class Untrained(Learner):
    name = "untrained"
    count: int = 2
    outputs: int | None = None

    def policies(self, work):
        return [self._network(work) for _ in range(self.count)]

    def _network(self, work):  # The base class must leave such a name to its plugins.
        return work.network(self.hidden, outputs=self.outputs)


def test_the_installed_example_keeps_the_contract(tmp_path, monkeypatch):
    install_example(tmp_path, monkeypatch)
    check_learner("top-share", settings={"steps": 260})
    assert "top_share" in sys.modules


def test_an_outside_clusterer_keeps_the_contract():
    check_clusterer(BySide(column=1))


def test_an_unseeded_learner_fails_the_contract():
    class Unseeded(Untrained):
        def policies(self, work):
            work.rng = np.random.default_rng()
            return super().policies(work)

    with pytest.raises(AssertionError, match="resumed run differs"):
        check_learner(Unseeded())


def test_a_batch_holds_what_followed_each_step(arrays):
    following = arrays["observations"] + 1
    data = unbraid.Trajectories.from_arrays(**arrays, next_observations=following)
    timeline = Timeline.of_episodes(data.lengths, np.eye(2)[[0, 1, 0, 1, 0, 1]])
    work = Workbench(data, 2, timeline, np.random.default_rng(0), Monitor())
    batches = list(work.episodes())
    assert [each.terminal.sum() for each in batches] == [1, 1, 1, 0, 0, 0]
    expected = np.vstack([arrays["observations"][11:20], following[19]])
    np.testing.assert_allclose(batches[1].next_states, data.normaliser(expected))
    assert np.array_equal(batches[1].rewards, arrays["rewards"][10:20])
    assert (batches[1].style_weights == [0, 1]).all()
    assert work.labels.tolist() == [0, 1] * 3


def test_settings_override_an_objects_fields():
    given = {"learner": Untrained(count=3, steps=7), "method": BySide(column=1)}
    plan = Plan.of(two_pushes(), {"count": "4"}, learns=True, **given)
    assert (plan.learner, plan.method) == (Untrained(count=4, steps=7), BySide(column=1))


def test_a_plugins_own_fields_keep_their_values_and_resume(tmp_path):
    class Own(Untrained):
        steps: int | None = None
        top_share: float = msgspec.field(default=0.5, name="topShare")

    plan = Plan.of(data := two_pushes(), None, learns=True, learner=Own())
    assert plan.learner == Own()
    job, released = describe_job(plan, data), describe_job(plan, data)
    released.settings["top_share"] = released.settings.pop("topShare")
    _require_same(tmp_path, released, job, plan)


@pytest.fixture
def work():
    timeline = Timeline.of_episodes((data := two_pushes()).lengths, np.ones((data.episodes, 1)))
    return Workbench(data, 1, timeline, np.random.default_rng(0), Monitor())


def test_the_likelihood_needs_only_states_actions_and_masks(work):
    policy, batch = work.network(()), next(work.episodes())
    few = batch._replace(states=batch.states[:3], actions=batch.actions[:3])
    expected = work.log_likelihood(policy, batch)[:3]
    np.testing.assert_allclose(work.log_likelihood(policy, few), expected, 1e-5)


def test_plain_numbers_in_a_state_can_change(work):
    class Shift(eqx.Module):
        offset: float
        width: int

        def __call__(self, rows):
            return rows[:, : self.width] + self.offset

    def update(state, batch, key):
        return (Shift(state[0].offset + 1, state[0].width), False), state[0](batch.states).mean()

    shift, first = work.train("shifting", update, (Shift(0.5, 1), True), steps=3, batch_size=2)
    assert (shift.offset, shift.width, first) == (3.5, 1, False)


class Impostor(Untrained):
    name = "bc"


class Opaque(Untrained):
    loss: Callable = len


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        ("top_share:TopShare", "Choose from: .*top-share"),
        ("broken", "cannot be imported"),
        ("renamed", "its name is top-share"),
        (object(), "inherits from unbraid.extend.Learner"),
        (BySide(), "inherits from unbraid.extend.Learner"),
        (Impostor(), "a name of its own"),
        (Opaque(), "loss|JSON"),
        (Untrained(steps=0), "steps cannot be 0"),
        (Untrained(count=3), "list of 1 networks"),
        (Untrained(count=1, outputs=9), "9 outputs"),
    ],
)
def test_refusals(tmp_path, monkeypatch, learner, cause):
    install_example(tmp_path, monkeypatch, broken="no_such_module:A", renamed="top_share:TopShare")
    styles = kinds.known_styles(data := two_pushes())
    with pytest.raises(unbraid.InputError, match=cause):
        unbraid.fit(data, learner=learner, styles=styles, progress=False)


def test_a_clusterers_unused_styles_are_dropped():
    styles = unbraid.cluster(two_pushes(), method=BySide(), styles=3, progress=False)
    assert np.bincount(styles.labels).tolist() == [12, 12]
