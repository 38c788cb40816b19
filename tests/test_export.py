import json
from dataclasses import replace
from pathlib import Path

import kinds
import numpy as np
import onnx
import onnxruntime
import pytest
from kinds import layers, untrained
from msgspec import structs

import unbraid
from unbraid.export.onnx_model import onnx_model
from unbraid.policy.critic_actor import CriticActor
from unbraid.policy.residual_actor import ResidualActor
from unbraid.policy.support import Coordinates

RUNS = Path(__file__).parent / "runs"


def outputs(policy, mask_width=None, **inputs):
    session = onnxruntime.InferenceSession(onnx_model(policy, mask_width).SerializeToString())
    return session.run(None, {name: np.float32(each) for name, each in inputs.items()})


@pytest.mark.parametrize(
    "kind", ["continuous", "discrete", "buttons", "one-hot", "history", "hybrid"]
)
def test_each_kind_answers_as_act_does_in_its_shape_and_type(kind):
    rng = np.random.default_rng(0)
    policy = untrained(kinds.KINDS[kind](rng), rng)
    shape = {"continuous": (2, 2), "history": (3, 2)}.get(kind, (3,))
    # Wide enough to meet the limits on states and on actions.
    observations = np.float32(rng.normal(0, 8, (200, *shape)))
    action, *others = outputs(policy, observation=observations)
    np.testing.assert_allclose(action, policy.act(observations), atol=1e-4, strict=True)
    assert len(others) == (kind not in ("continuous", "history"))
    assert len(np.unique(action)) > 1


def test_strings_go_in_and_out_as_positions_in_the_models_own_lists():
    rng = np.random.default_rng(0)
    table = kinds.table(rng)
    policy = untrained(unbraid.read(table), rng)
    legend = {each.key: json.loads(each.value) for each in onnx_model(policy, None).metadata_props}
    assert [column["name"] for column in legend["observation"]] == ["east", "km/h", "ground"]
    grounds = [
        legend["observation"][2]["values"].index(each) for each in table["ground"].to_pylist()
    ]
    action, _ = outputs(
        policy, observation=np.column_stack([table["east"], table["km/h"], grounds])
    )
    words = [legend["action"][0]["values"][each] for each in action]
    assert words == policy.act(table.to_pydict()).tolist()
    assert len(set(words)) > 1


def test_the_mask_is_the_logs_own_and_the_probabilities_are_those_of_sampling():
    rng = np.random.default_rng(0)
    data = kinds.masked(rng)
    policy, observations = untrained(data, rng), data.observations()
    action, chances = outputs(policy, 5, observation=observations, action_mask=data.masks)
    assert np.array_equal(action, policy.act(observations, mask=data.masks))
    assert not np.array_equal(action, policy.act(observations))
    assert np.array_equal(chances > 0, data.masks[:, [0, 2, 3]])
    row = data.masks[:, [0, 2, 3]].all(1).argmax()
    drawn = policy.act(np.tile(observations[row], (5000, 1)), sample=True, seed=0)
    assert np.bincount(drawn)[[0, 2, 3]] / 5000 == pytest.approx(chances[row], abs=0.03)


def paper_form(policy):
    actor, rng = policy.network, np.random.default_rng(0)
    region = structs.replace(actor.support.region, atanh=True)
    support = replace(
        actor.support, region=region, coordinates=Coordinates(policy.action_space, True)
    )
    return replace(policy, network=CriticActor(support, layers(rng, 2, 8, 1), actor.residual))


def earlier_paper_form(policy):
    """Up to format 7, the paper's form was stored as a residual actor without a radius."""
    actor = paper_form(policy).network
    description = ResidualActor.Description(actor.support.region, None)
    restored = ResidualActor.restore(description, actor.tensors(), policy.action_space)
    assert not restored.normalised
    return replace(policy, network=restored)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("version-2", replace),
        ("version-2", paper_form),
        ("version-2", earlier_paper_form),
        ("version-2-squashed", replace),
    ],
)
def test_actors_and_squashed_policies_answer_as_act_does(name, change):
    policy = change(unbraid.load(RUNS / name).policy("best"))
    observations = np.linspace(-2, 2, 500, dtype=np.float32)[:, None]
    (action,) = outputs(policy, observation=observations)
    np.testing.assert_allclose(action, policy.act(observations), atol=1e-4, strict=True)


@pytest.mark.parametrize("perturbed", [True, False], ids=["bcq", "bear"])
def test_the_best_candidate_is_the_one_that_act_takes(perturbed):
    rng = np.random.default_rng(0)
    policy = kinds.untrained_best_candidate(kinds.KINDS["continuous"](rng), rng, perturbed)
    observations = np.float32(rng.normal(5, 3, (200, 2, 2)))
    (action,) = outputs(policy, observation=observations)
    np.testing.assert_allclose(action, policy.act(observations), atol=1e-4, strict=True)


def test_the_command_needs_the_folder_alone_and_replaces_nothing(cli, tmp_path):
    out = tmp_path / "bot.onnx"
    assert cli("export", RUNS / "version-1", "--style", 5, "--out", out).code == 2
    assert not out.exists()
    assert cli("export", RUNS / "version-1", "--style", 1, "--out", out).code == 0
    model = onnx.load(out)
    assert (model.ir_version, model.opset_import[0].version) == (8, 15)
    (action,) = onnxruntime.InferenceSession(out).run(
        ["action"], {"observation": [[0.5, -1, 0, 1]]}
    )
    assert action[0] == pytest.approx([0.39012, 0.33405], abs=1e-4)
    assert "exists already" in cli("export", RUNS / "version-1", "--out", out).err
