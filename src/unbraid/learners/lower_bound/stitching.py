"""Stitching styles together: follow the best credible style, and move its action slightly uphill.

The slope is that of the styles' own Q, which needs no value of an action that nobody played.
"""

from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from unbraid.data.trajectories import Trajectories
from unbraid.learners.lower_bound.candidates import (
    ACTOR_STAGE,
    NO_GAIN,
    Candidates,
    credible_in,
)
from unbraid.learners.lower_bound.falls import charge_falls, fall_cost
from unbraid.learners.style_selector import ValueData, fit_style_values
from unbraid.models.mlp import outputs_of
from unbraid.policy.layers import Layers, apply_layers
from unbraid.policy.residual_actor import ResidualActor
from unbraid.policy.support import Support
from unbraid.training.loop import StepContext, Trainer, batched_map
from unbraid.training.returns import return_scale
from unbraid.training.train_state import TrainState, warmup_cosine

# One action's effect on rewards much later than this is lost in the errors of the values.
SLOPE_DISCOUNT, SLOPE_N_STEP = 0.98, 2
SAFE_RISK, SAFE_WEIGHT = 0.03, 3.0  # The risk is the discounted chance of a fall.
MIN_PENALTY = 0.02
BREAK_EVEN = 0.5  # A step to a parabola's top loses if the true slope is under half of the fitted.
STRETCH, HELD_OUT_ONE_IN = 250, 5
MAX_Z_SCORE = 4.0
MARGIN = 3.0  # In TD errors. A value's own error is the sum of many.
MIN_TAKEOVERS = 0.05
LOWEST_RAW_STD = -10.0  # A sampled residual gets the least noise that the format allows.


class Confirmation(NamedTuple):
    """The fraction of the predicted gains that held-out returns showed, and its standard error."""

    fraction: float
    error: float

    @classmethod
    def of(cls, gains: np.ndarray, outcomes: np.ndarray, stretches: np.ndarray) -> "Confirmation":
        """Regresses through the origin. The steps of one stretch are not independent."""
        if len(np.unique(stretches)) < 2 or not (size := float(gains @ gains)):
            return cls(0.0, 1.0)
        outcomes = outcomes - outcomes.mean()
        fraction = float(gains @ outcomes) / size
        sums = np.bincount(stretches, gains * (outcomes - fraction * gains))
        return cls(fraction, float(np.linalg.norm(sums)) / size)

    def exceeds(self, fraction: float) -> bool:
        """Whether the gain is clearly above zero, and probably above `fraction`."""
        return self.fraction > max(2 * self.error, fraction + self.error)


@dataclass(frozen=True)
class Stitching:
    steps: int
    discount: float
    n_step: int
    residual_penalty: float
    learning_rate: float
    radius: float
    best_style: int

    def train(
        self,
        data: Trajectories,
        labels: np.ndarray,
        support: Support,
        anchors: tuple[Layers, ...],
        trainer: Trainer,
    ) -> ResidualActor:
        log = ValueData.of(data, labels, self.discount, self.n_step)
        credible = credible_in(support, log.states)
        values, value_network = fit_style_values(log, credible, trainer)
        error = log.lookahead.td_error(values[np.arange(len(values)), log.labels])
        is_best = np.arange(len(anchors)) == self.best_style
        choose = partial(Candidates.of, support, log.states[: data.steps], most=1)
        chosen = choose(values[: data.steps] + error * is_best).styles[:, 0]
        takeovers = float(np.mean(~is_best[chosen][is_best[data.per_step(labels)]]))
        # The margin stops noise from choosing. Where routes meet, it would cause dithering.
        margins = (MARGIN * error * is_best * (takeovers < MIN_TAKEOVERS)).astype(np.float32)
        *hidden, (weight, bias) = value_network
        value_network = *hidden, (weight, bias + margins / return_scale(log.returns))
        best = choose(values[: data.steps] + margins)
        if takeovers < MIN_TAKEOVERS:
            # A poor style's value is a guess in the best one's states, so it needs real returns.
            rival = (values + margins)[: data.steps, self.best_style]
            wins = credible[: data.steps, self.best_style] & (log.returns > rival)
            proven = proven_styles(np.logical_or.reduceat(wins, data.starts), labels, len(anchors))
            anchors = tuple(anchors[k if ok else self.best_style] for k, ok in enumerate(proven))

        layers, confirmed = self._fit_residual(data, labels, best, anchors, trainer)
        trainer.monitor.record(
            ACTOR_STAGE,
            confirmed_gain=confirmed.fraction,
            confirmed_gain_error=confirmed.error,
            takeovers=takeovers,
        )
        # A push for reward needs more evidence than one for safety, as no log shows what it risks.
        holds = confirmed.exceeds(0 if fall_cost(data) else BREAK_EVEN)
        if takeovers < MIN_TAKEOVERS and not (holds and self.radius):
            trainer.monitor.note(NO_GAIN)

        # The slopes are those of each style's own route, which an actor that stitches leaves.
        trust = (holds and takeovers < MIN_TAKEOVERS) * min(confirmed.fraction, 1.0)
        push = trust / max(self.radius, 1e-3)
        *hidden, (weight, bias) = layers
        weight = np.hstack([push * weight, 0 * weight]).astype(np.float32)
        bias = np.append(push * bias, [LOWEST_RAW_STD] * len(bias)).astype(np.float32)
        residual = *hidden, (weight, bias)
        return ResidualActor(self.radius, support, anchors, value_network, residual)

    def _fit_residual(
        self,
        data: Trajectories,
        labels: np.ndarray,
        best: Candidates,
        anchors: tuple[Layers, ...],
        trainer: Trainer,
    ) -> tuple[Layers, Confirmation]:
        """Fits a parabola about the anchor's action to the advantages, and returns the residual."""
        discount = min(self.discount, SLOPE_DISCOUNT)
        log = ValueData.of(data, labels, discount, min(self.n_step, SLOPE_N_STEP))
        # A steady push for reward builds up until a fall, so where falls happen it is for safety.
        log = charge_falls(log, data, discount, reward_weight=float(not (cost := fall_cost(data))))
        values, _ = fit_style_values(log, np.zeros((1, len(anchors)), bool), trainer)
        own, ahead = values[np.arange(len(values)), log.labels], log.lookahead
        advantages = ahead.rewards + ahead.discounts * own[ahead.next_rows] - own[ahead.rows]
        actions, stds = data.encoded_actions(), best.stds[:, 0]
        z = ((actions - best.means[:, 0]) / stds).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        moves = ((actions - _anchor_actions(anchors, best)) / stds).clip(-MAX_Z_SCORE, MAX_Z_SCORE)

        followed = np.flatnonzero(data.action_known & (best.styles[:, 0] == data.per_step(labels)))
        followed = followed if len(followed) else np.flatnonzero(data.action_known)
        stretches = np.arange(len(followed)) // np.clip(len(followed) // 50, 1, STRETCH)
        held_out = stretches % HELD_OUT_ONE_IN == 1
        unit = return_scale(advantages[followed])
        advantages = (advantages - advantages[followed].mean()) / unit
        # Where no fall is near, a residual could only be an error of the fit. A push for reward
        # stops in the better half of a style's states, or it would lead beyond all of them.
        enough = -SAFE_RISK * cost if cost else _medians(own, log.labels) + unit
        rows = best.states, moves, advantages.astype(np.float32), (own > enough)[: data.steps]
        state = TrainState.of(trainer.network(data.state_size, 2 * z.shape[1] + 1))
        trainer = trainer._replace(steps=self.steps)
        state = trainer.train(ACTOR_STAGE, self.update, state, rows, followed[~held_out])

        # The check uses the recorded returns, because the values have slopes of their own making.
        model, test, width = jax.device_get(state.model), followed[held_out], z.shape[1]
        slopes = self._parabola(apply_layers(model, best.states[test]), np)[0]
        outcomes = (log.returns[test] - own[test]) / unit
        confirmed = Confirmation.of((slopes * z[test]).sum(1), outcomes, stretches[held_out])
        *hidden, (weight, bias) = model
        return (*hidden, (weight[:, :width], bias[:width])), confirmed

    def _parabola(self, outputs: Any, xp: ModuleType) -> tuple[Any, Any]:
        """Returns the slopes and the curvatures that make the first outputs the best residual.

        A residual δ gains `slope · δ − (curvature + penalty) · δ² / 2`.
        """
        residuals, raw = xp.split(outputs[:, :-1], 2, axis=1)
        curvatures = xp.logaddexp(raw - 3, 0)
        penalty = max(self.residual_penalty, MIN_PENALTY)
        return residuals * (curvatures + penalty), curvatures

    def update(
        self, state: TrainState[Layers], batch: tuple[Array, ...], context: StepContext
    ) -> tuple[TrainState[Layers], Array]:
        states, moves, advantages, is_safe = batch

        def loss(layers: Layers) -> Array:
            outputs = apply_layers(layers, states, jnp)
            slopes, curvatures = self._parabola(outputs, jnp)
            gains = (slopes * moves - curvatures * (moves**2 - 1) / 2).sum(1)
            squares = (outputs[:, : moves.shape[1]] ** 2).sum(1)
            return (
                (outputs[:, -1] + gains - advantages) ** 2 + SAFE_WEIGHT * is_safe * squares
            ).mean()

        return state.gradient_step(loss, warmup_cosine(self.learning_rate, context.progress))


def proven_styles(wins: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Flags the styles in which most episodes somewhere beat the best style's value."""
    return 2 * np.bincount(labels, wins, count) > np.bincount(labels, minlength=count)


def _medians(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the median value of each row's style."""
    styles, owners = np.unique(labels, return_inverse=True)
    return np.array([np.median(values[labels == style]) for style in styles])[owners]


def _anchor_actions(anchors: tuple[Layers, ...], best: Candidates) -> np.ndarray:
    actions = np.empty_like(best.means[:, 0])
    for style in np.unique(best.styles):
        rows = best.styles[:, 0] == style
        outputs = batched_map(partial(outputs_of, anchors[style]), best.states[rows])
        actions[rows] = outputs[:, : actions.shape[1]]
    return actions
