"""BCQ, BEAR and MCQ: their formulas by hand, and a tiny problem with a known answer."""

import jax
import kinds
import numpy as np
import pytest

import unbraid
from unbraid.extend import contract
from unbraid.learners.baselines.bcq import soft_clipped_value
from unbraid.learners.baselines.bear import mmd
from unbraid.learners.baselines.mcq import critic_loss, pseudo_target
from unbraid.learners.baselines.per_style import StyleJob
from unbraid.learners.baselines.vae import VAE, kl_from_prior
from unbraid.policy.best_candidate import BestCandidate
from unbraid.training.loop import Trainer

# The contract test uses the same settings and action space, so that both share compiled code.
QUICK = contract.SMALL | {"steps": 1200, "learning_rate": 0.003, "discount": 0.5}
SETTINGS = {
    "bcq": QUICK | {"max_perturbation": 0.2},
    "bear": QUICK | {"kernel": "gaussian", "bandwidth": 20},
    "mcq": QUICK,
}


def linear(weight, bias):
    return ((np.float32(weight), np.float32(bias)),)


def test_the_kl_divergence_from_the_prior():
    found = kl_from_prior(np.array([0.0, 3, 0]), np.log([1, 1, 2]))
    assert np.asarray(found) == pytest.approx([0, 4.5, 1.5 - 0.69315], abs=1e-5)


def test_the_vaes_loss_averages_over_columns_and_latents():
    """The latents' means are 2 and 0, and the decoder always answers 0."""
    vae = VAE(linear(np.zeros((2, 4)), [2, 0, 0, 0]), linear(np.zeros((3, 1)), [0]))
    loss = jax.jit(VAE.loss)(vae, np.zeros((1, 1)), np.array([[0.5]]), jax.random.key(0))
    assert loss == pytest.approx(0.25 + 0.5 * (2 + 0) / 2)


def test_bcq_mixes_the_critics_before_it_takes_the_best_candidate():
    # The three candidates are worth 2, 3.5 and 3.
    assert soft_clipped_value(np.array([[[0, 5, 3]], [[8, 3, 3]]])) == pytest.approx([3.5])


@pytest.mark.parametrize(("kernel", "distance"), [("laplacian", 3), ("gaussian", 5)])
def test_the_mmd_of_two_points_from_one_of_them(kernel, distance):
    """With k between the points, the square is (1 + k) / 2 + 1 − (1 + k)."""
    both, one = np.array([[[0.0, 0], [1, -2]]]), np.zeros((1, 1, 2))
    found = jax.jit(mmd, static_argnums=2)(both, one, kernel, 2.0)
    assert found[0] == pytest.approx(np.sqrt((1 - np.exp(-distance / 4)) / 2), abs=1e-5)


def test_mcqs_pseudo_target_is_the_lower_of_the_critics_best_values():
    assert pseudo_target(np.array([[[-9], [-2]], [[-1], [-7]]])) == pytest.approx([-2])


def test_mcq_penalises_only_values_above_the_pseudo_target():
    loss = critic_loss(np.array([[1.0], [-2]]), np.array([[2.0, -5], [0, -5]]), 0.7)
    assert loss == pytest.approx(0.7 * (1 + 4) + 0.3 * (4 + 0) / 2)


def test_the_policy_takes_the_perturbed_candidate_with_the_highest_q():
    """Q is the action, and the decoder passes the latent on. The best is clipped to 0.5."""
    space = kinds.KINDS["history"](np.random.default_rng(0)).action_space
    second, noise = linear([[0], [1]], [0]), np.float32([[-1], [3], [0.2]])
    network = BestCandidate(noise, second, second, linear([[9], [0]], [0]), 0.1)
    actions = network.act(space, np.float32([[1], [-1]]), None, None)
    assert space.to_unit(actions).ravel() == pytest.approx([0.56212, 0.36212], abs=1e-4)


def test_sampling_draws_new_candidates():
    rng = np.random.default_rng(0)
    policy = kinds.untrained_best_candidate(kinds.KINDS["continuous"](rng), rng, perturbed=False)
    states = np.full((2, 2, 2), 5.0)
    assert np.allclose(*policy.act(states), atol=1e-4)
    assert not np.allclose(*policy.act(states, sample=True, seed=0), atol=1e-4)


def test_hidden_sets_the_widths_of_the_vae():
    data = contract.two_pushes()
    trainer = Trainer((5, 3), 1, 1, np.random.default_rng(0), None)
    for layers in VAE.of(StyleJob(0, data, None, None, trainer)):
        assert [len(bias) for _, bias in layers[:-1]] == [5, 3]


@pytest.mark.parametrize("learner", SETTINGS)
def test_each_improves_on_a_style_but_stays_near_its_actions(learner):
    """The styles push at ±1, give or take 0.3, and a push costs its square.

    With a linear cost, BEAR's actor and multiplier would circle their optimum and never settle.
    """
    data = contract.two_pushes()
    sides, pushes = data.per_step(2 * contract.TRUE_STYLES - 1), data.encoded_actions()[:, 0]
    data = data.replace(rewards=np.float32(-(pushes**2)))
    styles = kinds.known_styles(data, contract.TRUE_STYLES)
    options = {"learner": learner, "settings": SETTINGS[learner], "progress": False}
    run = unbraid.fit(data, styles=styles, **options)
    for style, side in enumerate([-1, 1]):
        actions = run.policy(style).act(data.observations()[sides == side])
        # Cloning gives 1. Without its constraint, a learner goes to 0 or beyond.
        assert 0.25 < side * actions[:, 0].mean() < 0.85
