"""Every kind of policy that a run can store."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Union

from msgspec import Struct

from unbraid.data.trajectories import Trajectories
from unbraid.policy.mlp import MLP
from unbraid.policy.network import Network
from unbraid.policy.residual_actor import ResidualActor
from unbraid.policy.traced import TracedNetwork

if TYPE_CHECKING:
    from unbraid.models.policy_model import PolicyModel


class PolicyKind(NamedTuple):
    network: type[Network]  # It acts in NumPy, and is stored and exported.
    # Returns the Equinox module that is trained by cloning. `BC.learn` uses that of "mlp". It is
    # a function so that opening a run does not import JAX.
    model: Callable[[Trajectories], type["PolicyModel"]] | None = None


def _mlp_model(data: Trajectories) -> type["PolicyModel"]:
    from unbraid.models.mlp_policy import MLPPolicy
    from unbraid.models.pixel_policy import PixelPolicy

    return PixelPolicy if data.observation_space.images else MLPPolicy


POLICY_KINDS = {
    "mlp": PolicyKind(MLP, _mlp_model),
    "residual-actor": PolicyKind(ResidualActor),
    "traced": PolicyKind(TracedNetwork),
}
NETWORKS = {kind.network.Description: kind.network for kind in POLICY_KINDS.values()}

if TYPE_CHECKING:
    PolicyDescription = Struct
else:
    PolicyDescription = Union[*NETWORKS]
