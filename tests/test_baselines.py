"""AWR, IQL and CQL: their formulas by hand, and tiny problems with known answers."""

import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
import synthetic
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_ndtr, softmax

import unbraid
from unbraid.learners.baselines.cql import GRADIENT_SAMPLES, resample
from unbraid.learners.baselines.iql import expectile_loss
from unbraid.learners.baselines.sac import sample_tanh_gaussian
from unbraid.policy.likelihood import log_normal_cdf

pytestmark = pytest.mark.training(steps=250)

FAST = {"hidden": (32, 32), "learning_rate": 0.003, "batch_size": 64, "steps": 1500}


def best_of(data, learner, **settings):
    run = unbraid.fit(
        data,
        styles=kinds.known_styles(data),
        learner=learner,
        settings=FAST | settings,
        progress=False,
    )
    return run.policy("best")


def test_the_expectile_loss_weights_positive_errors_more():
    assert expectile_loss(jnp.array([2.0, -1.0]), 0.7) == pytest.approx((0.7 * 4 + 0.3) / 2)


def test_a_squashed_sample_has_the_density_of_its_change_of_variable():
    drawn, density = sample_tanh_gaussian(jnp.array([[0.5, np.log(2)]]), jnp.array([[0.25]]))
    assert drawn[0, 0] == pytest.approx(0.76159, abs=1e-5)
    assert density[0] == pytest.approx(-0.03125 - 0.91894 - 0.69315 + 0.86756, abs=1e-4)


@given(st.lists(st.floats(-5, 5), min_size=6, max_size=6))
def test_resampled_probes_come_as_often_as_the_softmax_says(scores):
    places = (np.arange(200)[:, None] + 0.5) / 200
    drawn = np.asarray(resample(jnp.tile(jnp.array(scores), (200, 1)), places))
    shares = np.bincount(drawn.ravel(), minlength=6) / (200 * GRADIENT_SAMPLES)
    assert shares == pytest.approx(softmax(scores), abs=0.002)


@pytest.mark.parametrize("backend", [(), (jnp, jax.scipy.special)], ids=["NumPy", "JAX"])
def test_the_log_normal_cdf_agrees_with_scipy(backend):
    distances = np.linspace(-40, 10, 501, dtype=np.float32)
    found = log_normal_cdf(distances, *backend)
    np.testing.assert_allclose(found, log_ndtr(distances.astype(float)), atol=1e-3)


@pytest.mark.parametrize("learner", ["awr", "iql", "cql"])
def test_a_delayed_reward_outweighs_the_most_frequent_action(learner):
    """At the start, action 1 is taken 40% of the time. It pays nothing, but opens a door."""
    first = (np.random.default_rng(0).random(400) < 0.4).astype(int)
    states = np.stack([np.zeros(400), 2 * first - 1], 1)[..., None]
    actions, rewards = np.stack([first, 0 * first], 1), np.stack([1 - first, 5 * first], 1)
    assert best_of(synthetic.as_data(states, actions, rewards, True), learner).act([0.0]) == 1


@pytest.mark.parametrize(
    ("learner", "settings"), [("awr", {}), ("iql", {}), ("cql", {"alpha": 0.1, "steps": 1000})]
)
def test_a_continuous_action_moves_from_the_logged_mean_to_the_reward_peak(learner, settings):
    rng = np.random.default_rng(0)
    actions = rng.normal(50, 10, (2000, 1, 1))
    rewards = 10 * np.exp(-(((actions[..., 0] - 58) / 10) ** 2))
    data = synthetic.as_data(rng.normal(size=actions.shape), actions, rewards, True)
    assert best_of(data, learner, **settings).act([0.0])[0] == pytest.approx(58, abs=3.5)


def test_cql_refuses_hybrid_actions_up_front():
    data = kinds.hybrid(np.random.default_rng(0), rewards=np.ones(60))
    with pytest.raises(unbraid.InputError, match="--learner iql"):
        unbraid.fit(data, learner="cql")
