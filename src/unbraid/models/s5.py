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
    """Computes `x[t] = decays[t] · x[t − 1] + inputs[t]`."""

    def advance(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        state = step[0] * state + step[1]
        return state, state

    # For short windows on a CPU, a loop compiles much faster than a parallel scan.
    return jax.lax.scan(advance, jnp.zeros_like(inputs[0]), (decays, inputs))[1]


class S5(eqx.Module):
    """A diagonal complex linear system, discretised with a zero-order hold."""

    log_damping: Float[Array, " state"]
    frequencies: Float[Array, " state"]
    log_time_steps: Float[Array, " state"]
    input_matrix: Float[Array, "width parts"]  # The real parts, then the imaginary parts.
    output_matrix: Float[Array, "parts width"]
    skip: Float[Array, " width"]

    @classmethod
    def create(cls, width: int, states: int, rng: np.random.Generator) -> "S5":
        """Initialises the poles from HiPPO's normal part, keeping one of each conjugate pair."""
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
        self, rows: Float[Array, "time window width"], resets: Bool[Array, "time window"]
    ) -> Float[Array, "time window width"]:
        """Resets the state wherever `resets` is true, so that episodes stay independent."""
        poles = jax.lax.complex(-jnp.exp(self.log_damping), self.frequencies)
        decays = jnp.exp(poles * jnp.exp(self.log_time_steps))
        inputs = jax.lax.complex(*jnp.split(rows @ self.input_matrix, 2, -1))
        inputs *= (decays - 1) / poles
        states = linear_scan(jnp.where(resets[..., None], 0, decays), inputs)
        parts = jnp.concatenate([states.real, states.imag], -1)
        return parts @ self.output_matrix + self.skip * rows
