"""An ensemble of networks that predict what follows an action. See docs/evaluation.md.

A network first predicts the step's *event*: whether the episode terminates and, if there are few
different rewards, which one is paid. It has a head for each event, which predicts the rest. A coin
can thus jump elsewhere in exactly the steps that pay for it.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.off_policy.columns import split_columns
from unbraid.models.mlp import init_layers
from unbraid.policy.layers import Layers, apply_layers
from unbraid.training.budget import steps_for_epochs
from unbraid.training.loop import Stage, StepContext, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import resampling_table
from unbraid.training.train_state import TrainState, warmup_cosine

MEMBERS = 3
HIDDEN = (128, 128)
BATCH_SIZE = 256
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.01
MAX_REWARD_LEVELS = 8
MIN_EVENT_FRACTION = 0.02  # Rarer events are sampled more often, and their logits corrected.
MAX_OVERSAMPLING = 20
LOG_STD_RANGE = (-6.0, 2.0)
MAX_LOGIT = 30.0
RESIDUALS = 1024  # This many are kept for each member and event.


def model_states(data: Trajectories, rows: Any) -> np.ndarray:
    """Returns the states followed by the action masks, which the model must predict too."""
    return np.hstack([data.states(rows), data.legal_actions(rows)], dtype=np.float32)


class Dynamics:
    def __init__(self, data: Trajectories, rng: np.random.Generator, monitor: Monitor) -> None:
        states, rewards = model_states(data, slice(None)), np.asarray(data.step_rewards())
        self._space, self._state_size = data.action_space, data.state_size
        self._width = data.state_size // data.observation_space.history
        self._older = data.state_size - self._width  # The columns of the history are only shifted.
        newest, lasts = states[:, self._older :], data.lengths.cumsum() - 1
        self._continuous, self._variables = split_columns(newest)
        self._range, self._reward_range = (newest.min(0), newest.max(0)), np.sort(rewards)[[0, -1]]
        sizes = [len(variable.levels) for variable in self._variables]
        self._spans = [slice(*pair) for pair in pairwise(accumulate(sizes, initial=0))]

        ends, continues = np.zeros(data.steps, bool), np.ones(data.steps, bool)
        ends[lasts], continues[lasts] = data.terminated, False
        levels, level = np.unique(rewards, return_inverse=True)
        codes = 2 * level * (len(levels) <= MAX_REWARD_LEVELS) + ends
        codes, events, counts = np.unique(codes, return_inverse=True, return_counts=True)
        self._terminates, self._usual_event = codes % 2 == 1, counts.argmax()
        oversampling = (MIN_EVENT_FRACTION * data.steps / counts).clip(1, MAX_OVERSAMPLING)
        self._logit_offsets = -np.log(oversampling)

        following = np.roll(newest, -1, 0)
        changes = (following - newest)[:, self._continuous]
        values = np.column_stack([rewards, changes]).astype(np.float32)
        known = np.column_stack([np.ones_like(ends), np.tile(continues[:, None], changes.shape[1])])
        self._centres, self._scales = _moments(values, known, events)
        values = (values - self._centres[events]) / np.maximum(self._scales[events], 1e-12) * known
        flags = [variable.one_hot(following) & continues[:, None] for variable in self._variables]
        inputs = self._inputs(states, data.encoded_actions())
        rows = inputs, events.astype(np.int32), values, known, np.hstack([known[:, :0], *flags])

        outputs = len(codes) * (1 + 2 * values.shape[1] + sum(sizes))
        sampler = resampling_table(oversampling[events] * data.action_known)
        steps = steps_for_epochs(data.steps, 15, BATCH_SIZE, 500, 9000)
        step = _LikelihoodStep(len(codes), tuple(sizes))
        self._members: list[Layers] = []
        with monitor.progress("learning dynamics", MEMBERS * steps) as advance:
            for _ in range(MEMBERS):
                state = TrainState.of(init_layers((inputs.shape[1], *HIDDEN, outputs), rng))
                stage = Stage("fitting dynamics", steps, BATCH_SIZE, stage_seed(rng))
                state = train(stage, step, state, rows, sampler, monitor, advance)
                self._members.append(jax.device_get(state.model))

        # Noise is drawn from the errors on the log, which are seldom Gaussian or independent.
        self._residuals = np.zeros((MEMBERS, len(codes), RESIDUALS, values.shape[1]), np.float32)
        for event in np.unique(events[usable := continues & data.action_known]):
            own = rng.choice(np.flatnonzero(usable & (events == event)), RESIDUALS)
            for member, layers in enumerate(self._members):
                heads = apply_layers(layers, inputs[own]).reshape(RESIDUALS, len(codes), -1)
                means, log_stds, _ = _split_head(heads[:, event], values.shape[1], np)
                self._residuals[member, event] = (values[own] - means) * np.exp(-log_stds)
        self._residuals[..., 0] = 0  # Noise in the reward would only blur the mean return.

    def step(
        self,
        members: np.ndarray,
        states: np.ndarray,
        actions: np.ndarray,
        noise_scale: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Samples the next states, the rewards and the terminations. `members` must be sorted."""
        parts = np.split(self._inputs(states, actions), members.searchsorted(range(1, MEMBERS)))
        outputs = np.vstack(list(map(apply_layers, self._members, parts)))
        heads = outputs.reshape(len(states), len(self._terminates), -1)
        events = _sample(heads[..., 0] + self._logit_offsets, rng)
        head = heads[np.arange(len(states)), events]
        means, log_stds, logits = _split_head(head, self._centres.shape[1], np)
        noise = self._residuals[members, events, rng.integers(RESIDUALS, size=len(states))]
        noise *= np.exp(log_stds)
        noise[events == self._usual_event] *= noise_scale
        values = self._centres[events] + self._scales[events] * (means + noise)
        newest = states[:, self._older :].copy()
        newest[:, self._continuous] += values[:, 1:]
        for variable, span in zip(self._variables, self._spans, strict=True):
            newest[:, variable.columns] = variable.levels[_sample(logits[:, span], rng)]
        following = np.hstack(
            [states[:, self._width : self._state_size], newest.clip(*self._range)]
        )
        return following, values[:, 0].clip(*self._reward_range), self._terminates[events]

    def _inputs(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.hstack([states, self._space.as_vectors(actions)])


@dataclass(frozen=True)
class _LikelihoodStep:
    events: int
    sizes: tuple[int, ...]  # The number of levels of each categorical variable.

    def __call__(self, state: TrainState, batch: Any, context: StepContext) -> tuple[Any, Array]:
        inputs, events, values, known, flags = batch
        chosen = jax.nn.one_hot(events, self.events)
        variable_of_level = np.repeat(np.eye(len(self.sizes), dtype="f"), self.sizes, 0)

        def loss(layers: Layers) -> Array:
            heads = apply_layers(layers, inputs, jnp).reshape(len(inputs), self.events, -1)
            head = (heads * chosen[..., None]).sum(1)
            means, log_stds, logits = _split_head(head, values.shape[1], jnp)
            gaussian = 0.5 * ((values - means) * jnp.exp(-log_stds)) ** 2 + log_stds
            # Without these weights, the hardest steps would be explained away as noise (β-NLL).
            total = (gaussian * jax.lax.stop_gradient(jnp.exp(log_stds)) * known).sum()
            total -= (chosen * jax.nn.log_softmax(heads[..., 0])).sum()
            if self.sizes:
                normalisers = jnp.log(jnp.exp(logits) @ variable_of_level) @ variable_of_level.T
                total += (flags * (normalisers - logits)).sum()
            return total / len(inputs)

        rate = warmup_cosine(LEARNING_RATE, context.progress)
        return state.gradient_step(loss, rate, WEIGHT_DECAY)


def _split_head(head: Any, count: int, xp: Any) -> tuple[Any, Any, Any]:
    """Returns the means and log standard deviations of `count` values, and the levels' logits."""
    _, means, raw_stds, logits = xp.split(head, [1, 1 + count, 1 + 2 * count], axis=1)
    low, high = LOG_STD_RANGE
    log_stds = (low + high) / 2 + (high - low) / 2 * xp.tanh(raw_stds / 4 + 0.5)
    return means, log_stds, MAX_LOGIT * xp.tanh(logits / MAX_LOGIT)


def _sample(logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    cumulative = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    return (cumulative[:, :-1] < rng.random((len(logits), 1)) * cumulative[:, -1:]).sum(1)


def _moments(values: np.ndarray, known: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Returns the mean and standard deviation of the known values, each as [event, column]."""
    moments = np.zeros((2, events.max() + 1, values.shape[1]), np.float32)
    for event in range(moments.shape[1]):
        own, weights = values[events == event].astype(float), known[events == event]
        counts = np.maximum(weights.sum(0), 1)
        mean = (own * weights).sum(0) / counts
        moments[:, event] = mean, np.sqrt(((own - mean) ** 2 * weights).sum(0) / counts)
    return moments
