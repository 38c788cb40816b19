"""The interface of a kind of policy, and the Equinox modules that a plugin may bring."""

import json
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import optax
import pytest

import unbraid
from unbraid.extend import Learner, check_learner
from unbraid.extend.contract import two_pushes
from unbraid.models.tracing import trace_module
from unbraid.policy.onnx_graph import FLOAT, Graph
from unbraid.training.transitions import Transitions, sequences

pytestmark = pytest.mark.blank_figures

KEY = jax.random.key(0)


def attention():
    layer = eqx.nn.MultiheadAttention(2, 4, dropout_p=0.5, key=KEY)
    causal = np.tril(np.ones((3, 3), bool))
    return lambda x: eqx.nn.inference_mode(layer)(*[x.reshape(3, 4)] * 3, mask=causal).mean(0)


def recurrent():
    cell = eqx.nn.GRUCell(4, 5, key=KEY)
    return lambda x: jax.lax.scan(
        lambda h, row: (cell(row, h), None), jnp.zeros(5), x.reshape(3, 4)
    )[0]


def convolution():
    layer, pool = eqx.nn.Conv1d(2, 3, 3, padding=1, key=KEY), eqx.nn.AvgPool1d(2, 2)
    return lambda x: pool(jax.nn.leaky_relu(layer(x.reshape(6, 2).T))).ravel()


def normalised():
    layers = (
        eqx.nn.Linear(12, 8, key=KEY),
        eqx.nn.LayerNorm(8),
        eqx.nn.Dropout(0.5),
        eqx.nn.RMSNorm(8),
    )
    return eqx.nn.Sequential([*layers, eqx.nn.Lambda(jax.nn.gelu)])


def activations(x):
    functions = jax.nn.silu, jax.nn.elu, jax.nn.softplus, jax.nn.log_softmax, jax.nn.relu6, jnp.sin
    exact = jax.nn.gelu(x, approximate=False)
    return jnp.concatenate(
        [*(function(x) for function in functions), exact, x**3, x.clip(0).astype(bool), jnp.ones(2)]
    )


MODULES = {
    "mlp": lambda: eqx.nn.MLP(12, 4, 16, 2, activation=jnp.tanh, key=KEY),
    "normalised": normalised,
    "attention": attention,
    "recurrent": recurrent,
    "convolution": convolution,
    "activations": lambda: activations,
    "indexing": lambda: lambda x: jnp.pad(x[::-2], 1).at[1].set(x[3]) * x[np.array([0])] + 1,
    "constant": lambda: lambda x: jnp.arange(4.0),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_computes_the_same_in_numpy_and_in_onnx(name):
    module, states = MODULES[name](), np.random.default_rng(0).normal(size=(7, 12)).astype("f")
    expected = jax.jit(jax.vmap(lambda x: eqx.nn.inference_mode(module)(x)))(states)
    network = trace_module(module, states)
    np.testing.assert_allclose(network.distribution(states), expected, atol=1e-5, rtol=1e-5)

    width, graph = expected.shape[1], Graph()
    space = unbraid.Trajectories.from_arrays(
        np.zeros((width, 1)), np.arange(width), episode_id=np.zeros(width), action_kind="discrete"
    ).action_space
    outputs = network.to_onnx(graph, space, graph.input("states", [12]), sample=False)
    graph.output("logits", outputs.logits, FLOAT, [width])
    session = onnxruntime.InferenceSession(graph.model({}).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"states": states})[0], expected, 1e-5, 1e-5)


class WithLayerNorm(Learner):
    """Clones sequences of steps with modules that are no ReLU networks."""

    name = "with-layer-norm"

    def policies(self, work):
        first, second = jax.random.split(jax.random.key(work.rng.integers(2**31)))
        module = eqx.nn.Sequential(
            [
                eqx.nn.Linear(work.state_size, 8, key=first),
                eqx.nn.LayerNorm(8),
                eqx.nn.Lambda(jax.nn.gelu),
                eqx.nn.Linear(8, work.output_size, key=second),
            ]
        )
        modules, optimiser = [module] * work.styles, optax.adam(1e-2)

        def loss(modules, batch):
            fits = jnp.stack([work.log_likelihood(module, batch) for module in modules], -1)
            return -(batch.style_weights * fits).mean()

        def update(state, batch, key):
            value, gradient = eqx.filter_value_and_grad(loss)(state[0], batch)
            updates, moments = optimiser.update(gradient, state[1])
            return (eqx.apply_updates(state[0], updates), moments), value

        state = modules, optimiser.init(eqx.filter(modules, eqx.is_array))
        sizes = {"steps": self.steps, "batch_size": self.batch_size, "sequence_length": 3}
        return work.train("cloning sequences", update, state, **sizes)[0]


class Continuous(WithLayerNorm):
    needs_continuous = True


@pytest.mark.unassessed
def test_a_plugin_with_its_own_module_keeps_the_contract():
    check_learner(Continuous())


def test_such_a_run_acts_without_the_plugin_or_jax_and_runs_no_other_operator(tmp_path):
    data = two_pushes(discrete=True)
    options = {"styles_by": np.arange(24) % 2, "steps": 20, "progress": False}
    run = unbraid.fit(data, learner=WithLayerNorm(), out=tmp_path / "run", **options)
    observations = data.observations(slice(40))
    code = (
        f"import sys, unbraid; run = unbraid.load({str(run.path)!r}); "
        f"print(run.blend({{0: 1}}).act({observations.tolist()}).tolist(), 'jax' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed == f"{run.policy(0).act(observations).tolist()} False\n"

    manifest = json.loads((run.path / "manifest.json").read_text())
    policy = manifest["styles"][1]["policy"]
    valid, last = policy["operations"], f"x{len(policy['operations'])}"
    for operation in ("load x0", "", f"Exp {last} {last}", f"Concat {last} {last}"):
        policy["operations"] = [*valid, operation]
        (run.path / "manifest.json").write_text(json.dumps(manifest))
        with pytest.raises(unbraid.InputError, match="damaged"):
            unbraid.load(run.path)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (jnp.sort, "sort"),
        (lambda x: x[x.argmax(), None], "integers"),
        (lambda x: (x * 1e5).astype("f2"), "other outputs"),
    ],
)
def test_a_module_that_cannot_be_stored_is_refused_with_the_cause(module, cause):
    with pytest.raises(ValueError, match=cause):
        trace_module(module, np.ones((2, 4), "f"))


def test_a_module_that_returns_a_tuple_is_refused():
    with pytest.raises(TypeError, match="tuple"):
        trace_module(lambda x: (x, x), np.ones((2, 4), "f"))


def two_episodes():
    """The first terminates after three steps, and the second is truncated after two."""
    return unbraid.Trajectories.from_arrays(
        np.arange(5.0)[:, None],
        [0, -1, 1, 0, 1],
        rewards=[1, 2, 4, 8, 16],
        terminals=[0, 0, 1, 0, 0],
        timeouts=[0, 0, 0, 0, 1],
        missing_action=-1,
    )


def test_n_step_transitions_stop_at_the_end_of_an_episode():
    data = two_episodes()
    steps = Transitions.of(data, np.arange(5), discount=0.5, n_step=2)
    assert steps.rewards.tolist() == [2, 4, 4, 16, 16]
    assert steps.discounts.tolist() == [0.25, 0, 0, 0.25, 0.5]
    assert np.array_equal(steps.next_states, data.states(np.array([2, 2, 2, 4, 4])))


def test_sequences_flag_padding_and_unknown_actions():
    data = two_episodes()
    rewards, counted = sequences(data, np.array([0, 2, 3]), 3, data.step_rewards)
    assert rewards.tolist() == [[1, 2, 4], [4, 4, 4], [8, 16, 16]]
    assert counted.tolist() == [[1, 0, 1], [1, 0, 0], [1, 1, 0]]
