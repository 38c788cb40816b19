"""The S5 state-space layer (Smith, Warrington and Linderman, 2023), over packed episodes."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

MIN_TIME_STEP, MAX_TIME_STEP = 0.02, 0.5


def linear_scan(
    decays: Complex[Array, "time ..."], inputs: Complex[Array, "time ..."]
) -> Complex[Array, "time ..."]:
    """`x[t] = decays[t] · x[t − 1] + inputs[t]`, in parallel over time."""

    def joined(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * then[0], first[1] * then[0] + then[1]

    return jax.lax.associative_scan(joined, (decays, inputs))[1]


class S5(eqx.Module):
    """A diagonal complex system, discretised by a zero-order hold."""

    log_damping: Float[Array, " state"]
    frequencies: Float[Array, " state"]
    log_time_steps: Float[Array, " state"]
    into: Float[Array, "width parts"]  # The states' real parts, then their imaginary ones.
    out_of: Float[Array, "parts width"]
    skip: Float[Array, " width"]

    @classmethod
    def create(cls, width: int, states: int, rng: np.random.Generator) -> "S5":
        """With the poles of HiPPO's normal part, one of each conjugate pair."""
        roots = np.sqrt(np.arange(2 * states) + 0.5)
        skew = np.triu(np.outer(roots, roots), 1)
        arrays = (
            np.full(states, np.log(0.5)),
            np.linalg.eigvalsh(1j * (skew - skew.T))[states:],
            rng.uniform(np.log(MIN_TIME_STEP), np.log(MAX_TIME_STEP), states),
            rng.normal(0, width**-0.5, (width, 2 * states)),
            rng.normal(0, states**-0.5, (2 * states, width)),
            np.ones(width),
        )
        return cls(*(jax.device_put(array.astype(np.float32)) for array in arrays))

    def __call__(
        self, rows: Float[Array, "time window width"], firsts: Bool[Array, "time window"]
    ) -> Float[Array, "time window width"]:
        """The state is forgotten at each of `firsts`, so no episode reads another."""
        poles = jax.lax.complex(-jnp.exp(self.log_damping), self.frequencies)
        decays = jnp.exp(poles * jnp.exp(self.log_time_steps))
        inputs = jax.lax.complex(*jnp.split(rows @ self.into, 2, -1)) * ((decays - 1) / poles)
        states = linear_scan(jnp.where(firsts[..., None], 0, decays), inputs)
        return jnp.concatenate([states.real, states.imag], -1) @ self.out_of + self.skip * rows
