"""The skill dial: a style's network with one more input, which says how well to play."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from unbraid.errors import InputError
from unbraid.policy.network import Network

MAX_SKILL = 2
SKILLS = np.linspace(0, MAX_SKILL, 41, dtype="f")


@dataclass(frozen=True, eq=False)
class Dial:
    network: Network  # An `MLP`, a `Flow` or a `Recurrent`. Its last input is the skill's code.
    codes: np.ndarray  # The code of each of `SKILLS`.

    def code(self, skills: Any) -> Any:
        """Interpolates the codes for a column of skills, in NumPy or in ONNX."""
        passed = ((skills - SKILLS[:-1]) / np.diff(SKILLS)).clip(0, 1)
        return passed @ np.diff(self.codes)[:, None] + self.codes[0]

    def at(self, skill: Any) -> Network:
        """Returns the network with its last input fixed, and folded into the first bias."""
        if not isinstance(skill, Real) or not 0 <= float(skill) <= MAX_SKILL:
            raise InputError(
                f"The skill must be a number from 0 to {MAX_SKILL}, not {skill!r}. 0.2 is the "
                "20th percentile of the style's players, and above 1 is beyond the best of them."
            )
        network: Any = self.network
        (weight, bias), *others = network.layers
        bias = bias + self.code(np.full((1, 1), skill, "f"))[0] * weight[-1]
        return replace(network, layers=((weight[:-1], bias), *others))

    def tensors(self) -> Mapping[str, np.ndarray]:
        return self.network.tensors() | {"codes": self.codes}
