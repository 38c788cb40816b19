"""Every kind of model for Unity stays within what the importer of Sentis 2.1 and later accepts.

The rules come from the package's ONNXModelConverter.cs, ONNXConstantsLoader.cs, table of supported
operators, FuseDensePass.cs and LinearLayerFusing.cs.
"""

from collections import Counter
from pathlib import Path

import kinds
import numpy as np
import onnx
import pytest
from image_policies import untrained_on_images
from onnx import TensorProto, numpy_helper
from test_stateful_export import random_policies

import unbraid
from unbraid.export.engine_actions import controls_of
from unbraid.export.unity import unity_model
from unbraid.policy.ensembles import Blend, Hysteresis, StyleSelector, Switch
from unbraid.policy.onnx_graph import FLOAT, Graph
from unbraid.policy.traced import OPERATORS

# For each group of operators: the inputs as (f)loat, (i)nteger or (n)umber of either type, and the
# attributes that the importer honours. To Sentis, a flag is an integer.
RULES = {
    "Abs Neg Sign Identity": ("n", ""),
    "Atan Cos Sin Erf Exp Log Sqrt Floor Relu Sigmoid Tanh GlobalMaxPool": ("f", ""),
    "Add Sub Mul Div Pow Max Min Equal Greater GreaterOrEqual Less": ("nn", ""),
    "And Or": ("ii", ""),
    "Where": ("inn", ""),
    "MatMul": ("ff", ""),
    "Gemm": ("fff", ""),
    "Conv": ("fff", "kernel_shape strides pads"),
    "AveragePool": ("f", "kernel_shape strides"),
    "Softmax": ("f", "axis"),
    "ArgMax": ("n", "axis keepdims"),
    "ReduceMax": ("n", "axes keepdims"),
    "ReduceMean": ("f", "axes keepdims"),
    "ReduceSum": ("ni", "keepdims"),
    "RandomNormalLike RandomUniformLike": ("f", ""),
    "Cast": ("n", "to"),
    "Concat": ("n*", "axis"),
    "Gather": ("ni", "axis"),
    "Reshape": ("ni", ""),
    "Slice": ("niii", ""),
    "Transpose": ("n", "perm"),
}
ACCEPTED = {name: rule for names, rule in RULES.items() for name in names.split()}
TYPES = {TensorProto.FLOAT: "f", TensorProto.INT64: "i", TensorProto.BOOL: "i"}
MAX_RANK = 8


def faults(model):
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    ports = {x.name: x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)}
    types = {name: TYPES.get(port.elem_type) for name, port in ports.items()}
    types |= {each.name: TYPES.get(each.data_type) for each in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    uses = Counter(name for node in graph.node for name in node.input)
    if not 7 <= model.opset_import[0].version <= 15:
        yield "the opset"
    yield from (f"the type of {name}" for name, kind in types.items() if kind is None)
    yield from (f"the rank of {x}" for x, port in ports.items() if len(port.shape.dim) > MAX_RANK)
    for name, array in constants.items():
        if not array.size or (array.dtype == np.int64 and (array != np.int32(array)).any()):
            yield f"the values of {name}"
    for node in graph.node:
        if node.op_type not in ACCEPTED:
            yield f"the operator of {node.name}"
            continue
        inputs, attributes = ACCEPTED[node.op_type]
        inputs = "n" * len(node.input) if inputs == "n*" else inputs
        pairs = zip(inputs, node.input, strict=False)
        if len(inputs) != len(node.input) or any(x not in ("n", types[y]) for x, y in pairs):
            yield f"the inputs of {node.name}"
        if not {each.name for each in node.attribute} <= set(attributes.split()):
            yield f"the attributes of {node.name}"
        yield from fusion_faults(node, makers, constants, uses)


def fusion_faults(node, makers, constants, uses):
    """The importer merges some pairs of nodes, and gets these two wrong."""
    vectors = [constants[x] for x in node.input if x in constants and constants[x].size > 1]
    before = [makers[x] for x in node.input if x in makers and uses[x] == 1]
    if not (vectors and before):
        return
    operators, weights = (before[0].op_type, node.op_type), constants.get(before[0].input[-1])
    if operators == ("MatMul", "Add") and weights is not None and weights.shape[-1] == 1:
        yield f"the broadcast bias of {node.name}"
    adds_constant = any(x in constants for x in before[0].input)
    if operators == ("Add", "Sub") and adds_constant and node.input[0] in constants:
        yield f"the subtraction {node.name}"


def unity_faults(policy, mask_width=None):
    controls = controls_of(policy.action_space, None, mask_width, None)
    return list(faults(unity_model(policy, controls, None, bool(policy.dial))))


def with_ensembles(members, state_size):
    """The first member, and a blend and `switch` both of that one alone and of them all."""
    first, rng = members[0], np.random.default_rng(0)
    yield first
    spaces = first.observation_space, first.normaliser, first.network, first.action_space
    for count in {1, len(members)}:
        yield Blend.of(members[:count], dict.fromkeys(range(count), 1))
        networks = (kinds.layers(rng, state_size, 4, count) for _ in range(2))
        yield Switch(*spaces, members[:count], StyleSelector(Hysteresis(10, 3, 0.1), *networks))


def test_the_rules_notice_a_sum_of_one_input_and_an_unknown_attribute():
    graph = Graph()
    total = graph("Sum", graph.input("x", [2]))
    graph.output("y", graph("RandomNormalLike", total, dtype=FLOAT), FLOAT, [2])
    assert list(faults(graph.model({}))) == [
        "the operator of sum0",
        "the attributes of randomnormallike1",
    ]


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_plain_policies(kind):
    rng = np.random.default_rng(0)
    data = kinds.KINDS[kind](rng)
    for policy in with_ensembles([kinds.untrained(data, rng) for _ in "ab"], data.state_size):
        assert not unity_faults(policy, data.mask_width)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("flow", "history"), ("recurrent", "hybrid"), ("recurrent", "masked"), ("mlp", "hybrid")],
)
def test_policies_with_a_memory_or_a_dial(name, kind):
    data = kinds.KINDS[kind](np.random.default_rng(0))
    for policy in with_ensembles(random_policies(name, data), data.state_size):
        assert not unity_faults(policy, data.mask_width)


@pytest.mark.parametrize(
    ("shape", "encoder", "history"), [((140, 40, 3), "layout", 2), ((2, 32, 32), "details", 1)]
)
def test_images(shape, encoder, history):
    rng = np.random.default_rng(0)
    seen = {"top": rng.integers(0, 256, (60, *shape), np.uint8), "x": rng.normal(size=(60, 2))}
    data = kinds._arrays(seen, rng.normal(size=(60, 2)), history=history)
    assert not unity_faults(untrained_on_images(data, rng, encoder))


@pytest.mark.parametrize("perturbed", [True, False], ids=["bcq", "bear"])
def test_policies_that_choose_among_candidates(perturbed):
    rng = np.random.default_rng(0)
    data = kinds.KINDS["continuous"](rng)
    members = [kinds.untrained_best_candidate(data, rng, perturbed) for _ in "ab"]
    for policy in with_ensembles(members, data.state_size):
        assert not unity_faults(policy)


def test_angles():
    rng, steps = np.random.default_rng(0), np.arange(600)[:, None]
    turning = np.hstack([steps * 0.21, np.pi + np.sin(steps / 5)])
    angles = (turning + np.pi) % (2 * np.pi) - np.pi
    data = unbraid.Trajectories.from_arrays(angles, angles, episode_id=steps[:, 0] // 100)
    assert {angle.centre is None for angle in data.action_space.angles} == {True, False}
    assert not unity_faults(kinds.untrained(data, rng))


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "runs").iterdir()), ids=lambda x: x.name
)
def test_stored_runs_with_their_actors(folder):
    run = unbraid.load(folder)
    for policy in filter(None, (run.policy(0), run.actor)):
        assert not unity_faults(policy, run.manifest.data.mask_width)


def test_a_plugins_policy_can_name_only_these_operators():
    assert set(OPERATORS) <= set(ACCEPTED)
