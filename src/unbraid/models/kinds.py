"""Every kind of policy that a run can store."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Union

from msgspec import Struct

from unbraid.data.trajectories import Trajectories
from unbraid.policy.best_candidate import BestCandidate
from unbraid.policy.critic_actor import CriticActor
from unbraid.policy.flow import Flow
from unbraid.policy.mlp import MLP
from unbraid.policy.network import Network
from unbraid.policy.recurrent import Recurrent
from unbraid.policy.residual_actor import ResidualActor
from unbraid.policy.traced import TracedNetwork

if TYPE_CHECKING:
    from unbraid.models.policy_model import PolicyModel


class PolicyKind(NamedTuple):
    network: type[Network]  # It acts in NumPy, and is stored and exported.
    # Returns the Equinox module that is trained by cloning. It is a function so that opening a
    # run does not import JAX.
    model: Callable[[Trajectories], type["PolicyModel"]] | None = None


def _mlp_model(data: Trajectories) -> type["PolicyModel"]:
    from unbraid.models.mlp_policy import MLPPolicy
    from unbraid.models.pixel_policy import PixelPolicy

    return PixelPolicy if data.observation_space.images else MLPPolicy


def _flow_model(data: Trajectories) -> type["PolicyModel"]:
    from unbraid.models.flow_policy import FlowPolicy

    return FlowPolicy


def _recurrent_model(data: Trajectories) -> type["PolicyModel"]:
    from unbraid.models.recurrent_policy import RecurrentPolicy

    return RecurrentPolicy


POLICY_KINDS = {
    "mlp": PolicyKind(MLP, _mlp_model),
    "flow": PolicyKind(Flow, _flow_model),
    "recurrent": PolicyKind(Recurrent, _recurrent_model),
    "residual-actor": PolicyKind(ResidualActor),
    "critic-actor": PolicyKind(CriticActor),
    "best-candidate": PolicyKind(BestCandidate),
    "traced": PolicyKind(TracedNetwork),
}
NETWORKS = {kind.network.Description: kind.network for kind in POLICY_KINDS.values()}

if TYPE_CHECKING:
    PolicyDescription = Struct
else:
    PolicyDescription = Union[*NETWORKS]
