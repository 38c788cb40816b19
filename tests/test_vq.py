import jax
import jax.numpy as jnp
import numpy as np
import pytest
import synthetic

import unbraid
from unbraid.clustering.vq.autoencoder import Codebook, SequenceBuffer, encoder_inputs
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.models.s5 import S5

QUICK = {"vq.steps": 80}


def test_the_s5_scan_is_the_plain_loop_and_forgets_at_each_first_step():
    rng = np.random.default_rng(0)
    layer, rows = S5.create(5, 4, rng), rng.normal(size=(13, 1, 5)).astype(np.float32)
    firsts = np.isin(np.arange(13), (4, 5, 9))[:, None]
    poles = -np.exp(layer.log_damping) + 1j * np.asarray(layer.frequencies)
    decays = np.exp(poles * np.exp(layer.log_time_steps))
    into = (
        np.asarray(layer.input_matrix[:, :4] + 1j * layer.input_matrix[:, 4:])
        * (decays - 1)
        / poles
    )
    state, expected = np.zeros(4), []
    for (row,), (first,) in zip(rows, firsts, strict=True):
        state = (not first) * decays * state + row @ into
        expected.append(np.append(state.real, state.imag) @ layer.output_matrix + row)
    np.testing.assert_allclose(jax.jit(S5.__call__)(layer, rows, firsts)[:, 0], expected, atol=1e-4)


def test_a_code_moves_towards_its_points_and_an_unused_one_is_reset():
    book, points = Codebook(jnp.eye(2), jnp.array([1.0, 0])), jnp.array([[0.8, 0.6], [0.8, -0.6]])
    moved = book.update(points, jnp.zeros(2, int))
    np.testing.assert_allclose(moved.sums, [[0.994, 0], [0, 1]], atol=1e-6)
    revived = moved.restart_unused(points, True, jax.random.key(0))
    np.testing.assert_allclose(np.abs(revived.codes), [[1, 0], [0.8, 0.6]], atol=1e-5)


def test_the_encoder_never_sees_an_action(arrays):
    other = arrays | {"actions": arrays["actions"][::-1]}
    first, second = (unbraid.Trajectories.from_arrays(**each) for each in (arrays, other))
    assert np.array_equal(encoder_inputs(first, None), encoder_inputs(second, None))


def drifting(lengths, labels):
    """Each style presses its own button most, and the state shows the last one pressed."""
    rng = np.random.default_rng(0)
    own = np.repeat(labels, lengths)
    actions = np.where(rng.random(len(own)) < 0.8, own, rng.integers(0, 3, len(own)))
    seen = np.hstack([np.eye(3)[np.roll(actions, 1)], rng.normal(size=(len(own), 1))])
    ids = np.repeat(np.arange(len(lengths)), lengths)
    return unbraid.Trajectories.from_arrays(seen, actions, episode_id=ids)


@pytest.mark.training(steps=50)
def test_episodes_of_very_different_lengths_with_discrete_actions_and_no_rewards():
    lengths = np.array([10_000] + [1] * 50 + [150] * 90)
    labels = np.arange(len(lengths)) % 3
    data = drifting(lengths, labels)
    assert sum(each.size for each in SequenceBuffer.of(data, None)) < 15 * data.steps
    styles = unbraid.cluster(data, method="vq", styles=3, settings=QUICK, progress=False)
    assert styles.count == 3
    assert adjusted_rand_index(labels[51:], styles.labels[51:], lengths[51:]) > 0.95


@pytest.mark.parametrize("sizes", [(60, 40), (80,)])
def test_the_count_is_found_and_the_styles_serve_a_learner(sizes):
    data, labels = synthetic.linear_styles(sizes)
    settings = QUICK | {"vq.reward_weight": 0.1, "hidden": (32,)}
    options = {"settings": settings, "steps": 50, "learner": "bc", "progress": False}
    run = unbraid.fit(data, method="vq", **options)
    assert (run.styles.count, run.best) == (len(sizes), 0)
    assert adjusted_rand_index(labels, run.styles.labels, data.lengths) > 0.95


@pytest.mark.training(optimise=True)
def test_a_given_count_is_met_from_the_codes_where_episodes_are_few():
    """Without merging, neither the search nor EM can mend the labels that the codes give."""
    labels = np.array([0, 1, 0, 1])
    data = drifting(np.full(4, 100), labels)
    settings = {"vq.steps": 200, "vq.merge": False}
    styles = unbraid.cluster(data, method="vq", styles=2, settings=settings, progress=False)
    assert adjusted_rand_index(labels, styles.labels, data.lengths) == 1
