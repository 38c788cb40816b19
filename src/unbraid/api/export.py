"""`unbraid export`: writing a policy as plain ONNX, or for a game engine."""

from pathlib import Path

from unbraid.api.settings import require_choice
from unbraid.errors import InputError
from unbraid.export.engine_actions import controls_of
from unbraid.export.godot import godot_model
from unbraid.export.onnx_model import onnx_model
from unbraid.export.unity import unity_model
from unbraid.policy.policy import Policy
from unbraid.storage.folder import require_new, write_new_file
from unbraid.storage.manifest import DataRecord


def export(
    policy: Policy,
    logs: DataRecord,
    out: Path,
    target: str,
    actions: str | None,
    stateful: bool = False,
) -> dict[str, str]:
    """Writes the model, and returns what the engine's agent must have to use it."""
    target = require_choice("target", str(target).strip().lower(), ("onnx", "unity", "godot"))
    require_new(out)
    if target == "onnx":
        if actions is not None:
            raise InputError("--actions describes an engine's agent. Give --target unity or godot.")
        write_new_file(out, onnx_model(policy, logs.mask_width, stateful).SerializeToString())
        return {}
    controls = controls_of(policy.action_space, logs.engine, logs.mask_width, actions)
    if target == "unity":
        model = unity_model(policy, controls, logs.engine, stateful and bool(policy.dial))
    else:
        model = godot_model(policy, controls, stateful)
    write_new_file(out, model.SerializeToString())
    return {entry.key: entry.value for entry in model.metadata_props}
