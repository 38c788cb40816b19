"""What every clusterer and every learner promises: fit, act, save, load, export."""

import kinds
import numpy as np
import onnxruntime
import pytest
import synthetic
import test_vae_baselines

import unbraid
from unbraid.api.algorithms import LEARNERS, METHODS
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.extend import contract

pytestmark = pytest.mark.blank_figures

SMALL = {"hidden": (16, 16), "batch_size": 32, "steps": 20}
BRIEF = {"vq": {"vq.steps": 10}, "infogail": {"infogail.steps": 10}}
# The other methods end in the same kind of styles as "em", and its assessment has many tests.
CLUSTERERS = [
    pytest.param(name, marks=() if name == "switching" else pytest.mark.unassessed)
    for name in METHODS.built_in
]


@pytest.fixture(scope="module")
def two_pushes():
    data, labels = contract.two_pushes(), contract.TRUE_STYLES
    return data, labels, unbraid.cluster(data, styles=2, progress=False)


@pytest.mark.parametrize("method", CLUSTERERS)
def test_every_clusterer(method, two_pushes, tmp_path):
    data, labels, _ = two_pushes
    options = {"learner": "bc", "settings": SMALL | BRIEF.get(method, {}), "progress": False}
    run = unbraid.fit(data, out=tmp_path / "run", styles=2, method=method, **options)
    # InfoGAIL's codes may mean something else in each state. It has a test of its own.
    assert (
        method == "infogail" or adjusted_rand_index(labels, run.styles.labels, data.lengths) > 0.8
    )
    contract.require_portable(run, data, tmp_path)


def test_infogail_separates_two_styles_in_a_single_state():
    labels = np.arange(24) % 2
    actions = 2 * labels[:, None, None] + np.random.default_rng(0).normal(0, 0.5, (24, 20, 1))
    data = synthetic.as_data(np.zeros_like(actions), actions)
    options = {"styles": 2, "settings": {"infogail.steps": 300}, "progress": False}
    styles = unbraid.cluster(data, method="infogail", **options)
    assert adjusted_rand_index(labels, styles.labels, data.lengths) == 1


@pytest.mark.parametrize("learner", LEARNERS.built_in)
@pytest.mark.unassessed
def test_every_learner(learner, two_pushes, tmp_path):
    data, _, styles = two_pushes
    settings = test_vae_baselines.SETTINGS.get(learner, SMALL)
    options = {"learner": learner, "settings": settings, "progress": False}
    run = unbraid.fit(data, out=tmp_path / "run", styles=styles, **options)
    contract.require_portable(run, data, tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "best.onnx")
    (exported,) = session.run(["action"], {"observation": data.observations()})
    acted = run.policy("best").act(data.observations())
    np.testing.assert_allclose(exported, acted, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("learner", "kind"),
    [("iql", "hybrid"), ("iql", "masked"), ("cql", "masked"), ("cql", "buttons")],
)
def test_the_baselines_take_other_kinds_of_action(learner, kind):
    rng = np.random.default_rng(0)
    data = kinds.KINDS[kind](rng, rewards=rng.normal(size=60))
    run = unbraid.fit(
        data, styles=kinds.known_styles(data), learner=learner, settings=SMALL, progress=False
    )
    actions = run.policy(0).act(data.observations(), mask=data.masks)
    assert len(np.unique(actions)) > 1
    assert data.masks is None or data.masks[np.arange(60), actions].all()
