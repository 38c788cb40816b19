"""The tracker, blends, and the bot that changes style."""

from functools import partial

import jax
import kinds
import numpy as np
import onnxruntime
import pytest
import synthetic
from kinds import layers, untrained
from test_export import outputs

import unbraid
from unbraid.clustering.switching.transition_matrix import sticky
from unbraid.data.actions import encode_single_action
from unbraid.export.onnx_model import onnx_model
from unbraid.models import distributions
from unbraid.policy.ensembles import Blend, Hysteresis, StyleSelector, Switch
from unbraid.policy.likelihood import log_likelihood
from unbraid.policy.mlp import MLP
from unbraid.policy.tracker import Tracker

pytestmark = pytest.mark.unassessed

PLAIN = ["continuous", "discrete", "buttons", "one-hot", "history", "hybrid"]


def observations_for(kind, rng, count=100):
    shape = {"continuous": (2, 2), "history": (3, 2)}.get(kind, (3,))
    return np.float32(rng.normal(0, 3, (count, *shape)))


def constant(data, outputs):
    layer = np.zeros((data.state_size, len(outputs)), np.float32), np.float32(outputs)
    return unbraid.Policy(data.observation_space, data.normaliser, MLP((layer,)), data.action_space)


@pytest.fixture
def habits():
    """Two styles with fixed chances of the actions -1, 4 and 7."""
    data = kinds.KINDS["discrete"](np.random.default_rng(0))
    return [constant(data, np.log(each)) for each in ([0.6, 0.35, 0.05], [0.05, 0.35, 0.6])]


def test_the_tracker_is_bayes_rule_with_a_chance_of_change(habits):
    tracker = Tracker(habits, sticky(2, 0.1), tempering=1)
    assert tracker.update([0, 0, 0], -1) == pytest.approx([12 / 13, 1 / 13])
    foreseen = np.array([10.9, 2.1]) / 13
    assert tracker.update([0, 0, 0], None) == pytest.approx(foreseen)
    tracker.reset()
    assert tracker.update([0, 0, 0], 5) == pytest.approx([0.5, 0.5])
    # With 7 forbidden, the second style takes 4 seven times in eight, and the first in nineteen.
    assert tracker.update([0, 0, 0], 4, mask=[1, 1, 0]) == pytest.approx([8 / 27, 19 / 27])


@pytest.mark.parametrize("action", ["left", 0.5, [4, 4], np.nan, {"a": 1}])
def test_the_tracker_refuses_an_invalid_action_and_keeps_its_belief(habits, action):
    tracker = Tracker(habits, sticky(2, 0.1), tempering=1)
    before = tracker.update([0, 0, 0], 7)
    with pytest.raises(unbraid.InputError, match="one action"):
        tracker.update([0, 0, 0], action)
    assert np.array_equal(tracker.probabilities, before)


def test_the_tracker_counts_an_action_beyond_a_bound_as_that_bound():
    data = unbraid.Trajectories.from_arrays(np.eye(3), [-0.5, 0.1, 0.5], episode_id=[0, 0, 0])
    clones = [constant(data, [mean, 0]) for mean in (0, 0.2)]
    at, beyond = (Tracker(clones, np.eye(2), 1).update([0, 0, 0], action) for action in (0.5, 2))
    assert beyond == pytest.approx(at)


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_the_tracker_and_training_compute_the_same_likelihood(kind):
    rng = np.random.default_rng(0)
    data = kinds.KINDS[kind](rng)
    space, recorded = data.action_space, data.encoded_actions()
    outputs = np.float32(rng.normal(size=(60, sum(space.output_sizes))))
    actions = [encode_single_action(space, space.decode(each)) for each in recorded]
    assert np.array(actions) == pytest.approx(recorded, abs=1e-5)
    ours = [
        log_likelihood(space, outputs[at, None], actions[at][None], None)[0] for at in range(60)
    ]
    theirs = jax.jit(partial(distributions.log_likelihood, space))(
        outputs, recorded, np.zeros((60, 0), bool)
    )
    assert ours == pytest.approx(np.array(theirs), abs=2e-3, rel=1e-4)


def test_a_blend_is_the_mixture(habits):
    seen = np.zeros((4000, 3))
    dial = [Blend.of(habits, {0: 1 - w, 1: w}).act(seen[0]) for w in (0, 0.4, 0.5, 0.6, 1)]
    assert dial == [-1, -1, 4, 7, 7]
    blend = Blend.of(habits, {0: 3, 1: 1})
    drawn = np.unique(blend.act(seen, sample=True, seed=0), return_counts=True)[1] / len(seen)
    assert drawn == pytest.approx([0.4625, 0.35, 0.1875], abs=0.03)
    assert outputs(blend, observation=seen[:1])[1][0] == pytest.approx([0.4625, 0.35, 0.1875])


@pytest.mark.parametrize("weights", [{}, {0: 0}, {2: 1}, {0: -1, 1: 2}, {0: np.nan}, [0.5, 0.5]])
def test_a_blend_that_makes_no_sense_is_refused(habits, weights):
    with pytest.raises(unbraid.InputError, match=r"weight|no style"):
        Blend.of(habits, weights)


def test_the_selector_holds_a_style_until_another_is_clearly_better_or_it_is_not_credible():
    def picking(first):
        return ((np.eye(4, dtype=np.float32)[:, first : first + 2], np.zeros(2, np.float32)),)

    selector = StyleSelector(Hysteresis(credibility=10, hold=3, margin=0.5), picking(0), picking(2))
    first, second, barely, unheard_of = [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0.4, 0], [0, -3, 0, 9]
    memory, played = np.zeros((1, 2)), []
    for state in [first, second, second, second, first, first, barely, unheard_of]:
        memory = selector.select(np.array([state]), memory)
        played.append(memory[0, 0])
    assert played == [0, 0, 0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("kind", [*PLAIN, "masked"])
def test_blend_and_switch_act_the_same_in_onnx_and_numpy(kind):
    rng = np.random.default_rng(0)
    data = kinds.KINDS[kind](rng)
    members = tuple(untrained(data, rng) for _ in range(3))
    seen, mask = observations_for(kind, rng), data.masks
    seen, more = (seen, {}) if mask is None else (seen[:60], {"action_mask": np.float32(mask)})
    blend = Blend.of(members, {0: 0.6, 2: 0.4})
    action = outputs(blend, data.mask_width, observation=seen, **more)[0]
    np.testing.assert_allclose(action, blend.act(seen, mask=mask), atol=1e-4, strict=True)

    networks = (layers(rng, data.state_size, 8, 3) for _ in range(2))
    spaces = data.observation_space, data.normaliser, members[0].network, data.action_space
    bot = Switch(*spaces, members, StyleSelector(Hysteresis(2, 3, 0.1), *networks))
    session = onnxruntime.InferenceSession(onnx_model(bot, data.mask_width).SerializeToString())
    memory, ours, styles = np.zeros((len(seen), 2), np.float32), None, set()
    for _ in range(8):
        seen = rng.permutation(seen)
        given = {"observation": seen, "memory": memory, **more}
        action, memory = session.run(["action", "next_memory"], given)
        expected, ours = bot.respond(bot.inputs(seen), mask, None, ours)
        np.testing.assert_allclose(action, expected, atol=1e-4, strict=True)
        styles |= set(memory[:, 0])
    assert np.array_equal(memory, ours)
    assert len(styles) > 1


@pytest.mark.training(steps=100)
def test_switch_follows_the_style_with_the_higher_value_in_each_state(tmp_path):
    """One always pushes left and the other right, and a push pays if it has the state's sign."""
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    states = rng.uniform(-1, 1, (60, 30, 1))
    actions = 2 * labels[:, None, None] - 1 + rng.normal(0, 0.1, states.shape)
    data = synthetic.as_data(states, actions, (states * actions)[..., 0])
    options = {
        "styles": kinds.known_styles(data, labels),
        "learner": "bc",
        "steps": 600,
        "progress": False,
    }
    unbraid.fit(data, out=tmp_path, settings={"hidden": (16, 16), "batch_size": 32}, **options)
    bot = unbraid.load(tmp_path).policy("switch")
    assert bot.act([[-0.7], [0.7]]).ravel() == pytest.approx([-1, 1], abs=0.2)
    player = bot.player()
    pushes = [np.sign(player.act([state]).item()) for state in [-0.7, *[0.7] * 6]]
    assert pushes == [-1] * 5 + [1] * 2
    player.reset()
    assert player.act([-0.7]) < 0
