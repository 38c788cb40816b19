"""Turning any Equinox module into a `TracedNetwork`, by translating what JAX traces of it.

The module is traced on one state. Each traced array becomes a matrix that has a row for each state
of a batch, with the array's elements as its columns. Whatever does not depend on the state, such
as the weights, is computed here and stored as a constant.
"""

from collections.abc import Callable, Sequence
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from unbraid.policy.traced import OPERATORS, TracedNetwork

MAX_MATRIX_SIZE = 2**24
UNCHANGED = {"convert_element_type", "stop_gradient", "copy", "optimization_barrier", "name"}
# These only move elements about, so they become a `Gather`.
REARRANGING = {
    *("reshape", "squeeze", "broadcast_in_dim", "transpose", "rev", "tile", "pad", "gather"),
    *("slice", "dynamic_slice", "split", "unstack", "concatenate", "stack", "scatter"),
    "dynamic_update_slice",
}
# These are linear in their one variable input, so they become a `MatMul`.
LINEAR = {"conv_general_dilated", "cumsum", "reduce_window_sum"}
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name.lower(): lambda op, *x, name=name: op(name, *x) for name in OPERATORS},
    "logistic": lambda op, x: op("Sigmoid", x),
    "neg": lambda op, x: op("Mul", x, -1),
    "square": lambda op, x: op("Mul", x, x),
    "integer_pow": lambda op, x, power: op("Pow", x, power),
    "rsqrt": lambda op, x: op("Pow", x, -0.5),
    "log1p": lambda op, x: op("Log", op("Add", x, 1)),
    "expm1": lambda op, x: op("Sub", op("Exp", x), 1),
    "erfc": lambda op, x: op("Sub", 1, op("Erf", x)),
    "lt": lambda op, x, y: op("Less", x, y),
    "gt": lambda op, x, y: op("Less", y, x),
    "le": lambda op, x, y: op("Sub", 1, op("Less", y, x)),
    "ge": lambda op, x, y: op("Sub", 1, op("Less", x, y)),
    "eq": lambda op, x, y: op("Equal", x, y),
    "ne": lambda op, x, y: op("Sub", 1, op("Equal", x, y)),
    "is_finite": lambda op, x: op("Less", op("Abs", x), np.inf),
    "select_n": lambda op, flag, no, yes: op("Where", flag, yes, no),
}


class Variable(NamedTuple):
    """An array that depends on the state. `shape` is its shape for one state."""

    name: str
    shape: tuple[int, ...]


def trace_module(module: Callable[[Any], Any], states: np.ndarray) -> TracedNetwork:
    """Raises `ValueError` if the module uses an operation that has no translation."""
    state_size = states.shape[1]
    module, program = eqx.nn.inference_mode(module), _Program()
    with jax.disable_jit():  # Loops are then unrolled.
        jaxpr = jax.make_jaxpr(lambda state: module(state))(np.zeros(state_size, np.float32))
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(jax.vmap(lambda state: jnp.ravel(module(state))))(states)
        (outputs,) = program.translate(jaxpr, [Variable("x0", (state_size,))])
    if not isinstance(outputs, Variable):
        zeros = program.op("MatMul", "x0", np.zeros((state_size, outputs.size)))
        outputs = Variable(program.op("Add", zeros, np.ravel(outputs)), outputs.shape)
    program.reshape(outputs, prod(outputs.shape))
    network = TracedNetwork(tuple(program.operations), program.constants)
    if not np.allclose(network.distribution(states), expected, 1e-3, 1e-3, equal_nan=True):
        raise ValueError("its stored form would compute other outputs; use float32 throughout")
    return network


class _Program:
    def __init__(self) -> None:
        self.operations: list[str] = []
        self.constants: dict[str, np.ndarray] = {}

    def op(self, operator: str, *inputs: Any, dtype: type = np.float32) -> str:
        """Appends an operation, and returns the name of its result."""
        names = [value.name if isinstance(value, Variable) else value for value in inputs]
        for place, value in enumerate(names):
            if not isinstance(value, str):
                names[place] = f"constant{len(self.constants)}"
                self.constants[names[place]] = np.array(value, dtype, ndmin=1, order="C")
        self.operations.append(" ".join([operator, *names]))
        return f"x{len(self.operations)}"

    def reshape(self, value: Any, *shape: int) -> str:
        return self.op("Reshape", value, (-1, *shape), dtype=np.int64)

    def move(self, value: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        """Applies a NumPy function that only rearranges or repeats elements."""
        if not isinstance(value, Variable):
            return function(np.asarray(value))
        unmoved = np.arange(prod(value.shape))
        places = function(unmoved.reshape(value.shape))
        if np.array_equal(places.ravel(), unmoved):
            return Variable(value.name, places.shape)
        return Variable(self.op("Gather", value, places.ravel(), dtype=np.int64), places.shape)

    def translate(self, closed: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

        for equation in jaxpr.eqns:
            results = self._equation(equation, read(equation.invars))
            values.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _equation(self, equation: Any, inputs: list[Any]) -> list[Any]:
        name, params = equation.primitive.name, equation.params
        if called := params.get("call_jaxpr", params.get("jaxpr")):
            return self.translate(called, inputs)

        def evaluate(*replacements: Any) -> list[Any]:
            """Runs the equation, with its variable inputs replaced in order."""
            waiting = iter(replacements)
            arrays = (next(waiting) if isinstance(x, Variable) else x for x in inputs)
            results = equation.primitive.bind(*arrays, **params)
            return results if equation.primitive.multiple_results else [results]

        variables = [value for value in inputs if isinstance(value, Variable)]
        if not variables:
            return evaluate()
        result = equation.outvars[0].aval
        if np.issubdtype(result.dtype, np.integer):
            raise ValueError(f"it computes integers from the state, with {name}")
        if name == "convert_element_type" and result.dtype == bool:
            name, inputs = "ne", [*inputs, 0]
        if name in UNCHANGED:
            return inputs
        if name in REARRANGING:
            return self._rearrange(evaluate, variables)
        return [Variable(self._arithmetic(name, params, inputs, result, evaluate), result.shape)]

    def _arithmetic(
        self, name: str, params: Any, inputs: list[Any], result: Any, evaluate: Callable[..., Any]
    ) -> str:
        shape, variables = result.shape, [x for x in inputs if isinstance(x, Variable)]
        if name in ELEMENTWISE:
            flat = (self.move(x, lambda x: np.broadcast_to(x, shape).ravel()) for x in inputs)
            return ELEMENTWISE[name](self.op, *flat, *[params.get("y")] * (name == "integer_pow"))
        if name in ("reduce_sum", "reduce_max"):
            axes, operator = params["axes"], name.title().replace("_", "")
            ordered = self.move(inputs[0], lambda x: np.moveaxis(x, axes, range(-len(axes), 0)))
            reduced_size = prod(ordered.shape[len(shape) :])
            return self.op(operator, self.reshape(ordered, result.size, reduced_size))
        if name == "dot_general":
            return self._product(*inputs, *params["dimension_numbers"]).name
        size = prod(variables[0].shape)
        if name in LINEAR and len(variables) == 1 and size * result.size <= MAX_MATRIX_SIZE:
            basis = np.eye(size, dtype=np.float32).reshape(size, *variables[0].shape)
            return self.op("MatMul", variables[0], jax.vmap(evaluate)(basis)[0].reshape(size, -1))
        raise ValueError(f"Unbraid cannot store its use of JAX's {name}")

    def _rearrange(self, evaluate: Callable[..., Any], variables: list[Variable]) -> list[Any]:
        """Finds where each element goes by running the equation on the elements' numbers."""
        sizes = [prod(variable.shape) for variable in variables]
        joined = self.op("Concat", *variables) if len(variables) > 1 else variables[0].name
        parts = np.split(np.arange(1, sum(sizes) + 1, dtype=np.float32), np.cumsum(sizes)[:-1])
        numbers = [part.reshape(x.shape) for part, x in zip(parts, variables, strict=True)]
        results = []
        # An element that stays the same when the numbers are zeros came from a constant.
        zeros = map(np.zeros_like, numbers)
        for moved, fixed in zip(evaluate(*numbers), evaluate(*zeros), strict=True):
            is_variable = np.ravel(moved > fixed)
            places = np.where(is_variable, np.ravel(moved) - 1, 0).astype(int)
            name = self.move(Variable(joined, (sum(sizes),)), itemgetter(places)).name
            if not is_variable.all():
                name = self.op("Where", is_variable, name, np.ravel(fixed))
            results.append(Variable(name, moved.shape))
        return results

    def _product(self, left: Any, right: Any, contracted: Any, batched: Any) -> Variable:
        """`dot_general`, as a product of [batch, row, inner] and [batch, inner, column]."""
        if not isinstance(left, Variable):
            swapped = self._product(right, left, contracted[::-1], batched[::-1])
            return self.move(swapped, lambda x: x.mT)

        def matrices(x: np.ndarray, side: int) -> np.ndarray:
            first, last = batched[side], contracted[side]
            order = *first, *(axis for axis in range(x.ndim) if axis not in first + last), *last
            batch, inner = (prod(x.shape[axis] for axis in axes) for axes in (first, last))
            stacked = x.transpose(order).reshape(batch, -1, inner)
            return stacked.mT if side else stacked

        left = self.move(left, lambda x: matrices(x, 0))
        right = self.move(right, lambda x: matrices(x, 1))
        shape = (*left.shape[:2], right.shape[2])
        if isinstance(right, Variable):
            factors = self.reshape(left, *left.shape), self.reshape(right, *right.shape)
        elif len(right) > 1:
            factors = self.reshape(left, *left.shape), right
        else:  # A plain linear layer is then one large product, which is much faster.
            factors = self.reshape(left, left.shape[2]), right[0]
        return Variable(self.reshape(self.op("MatMul", *factors), prod(shape)), shape)
