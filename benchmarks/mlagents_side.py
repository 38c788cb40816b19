"""Calls ML-Agents' loader and exporter, and onnxruntime 1.15. Run it with MLAGENTS_PYTHON."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnxruntime
import torch
from mlagents.trainers.buffer import BufferKey
from mlagents.trainers.demo_loader import demo_to_buffer
from mlagents.trainers.settings import NetworkSettings
from mlagents.trainers.torch_entities.model_serialization import ModelSerializer
from mlagents.trainers.torch_entities.networks import SimpleActor
from mlagents.trainers.trajectory import ObsUtil


def load_and_export(demo: str, stem: str) -> None:
    spec, buffer = demo_to_buffer(demo, 1)
    kinds = [
        key for key in (BufferKey.CONTINUOUS_ACTION, BufferKey.DISCRETE_ACTION) if key in buffer
    ]
    sensors = ObsUtil.from_buffer(buffer, len(spec.observation_specs))
    np.savez(
        stem,
        actions=np.hstack([[list(row) for row in buffer[key]] for key in kinds]),
        rewards=np.array(buffer[BufferKey.ENVIRONMENT_REWARDS]),
        done=np.array(buffer[BufferKey.DONE]),
        **{f"obs_{at}": np.array(each) for at, each in enumerate(sensors)},
    )
    actor = SimpleActor(spec.observation_specs, NetworkSettings(), spec.action_spec)

    # ML-Agents needs PyTorch's older ONNX exporter, which is not the default.
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)
    policy = SimpleNamespace(behavior_spec=spec, actor=actor, export_memory_size=0)
    ModelSerializer(policy).export_policy_model(stem)


def run_model(model: str, inputs: str, out: str) -> None:
    assert onnxruntime.__version__.startswith("1.15.")
    session, rows = onnxruntime.InferenceSession(model), np.load(inputs)
    feeds = ({"obs": row[None], "state_ins": np.ones(1, np.float32)} for row in rows)
    np.save(out, [session.run(["output", "state_outs"], each)[0][0] for each in feeds])


if __name__ == "__main__":
    {"load": load_and_export, "run": run_model}[sys.argv[1]](*sys.argv[2:])
