"""Estimating a live player's style with the forward algorithm, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unbraid.data.actions import encode_single_action
from unbraid.data.masks import encode_mask
from unbraid.errors import InputError
from unbraid.policy.likelihood import clip_log_likelihoods, log_likelihood
from unbraid.policy.policy import ObservationHistory, Policy


class Tracker:
    """Follows one player: call `update` at every step, and `reset` before each episode.

    `probabilities` holds the probability of each style, given the steps since the last reset.
    """

    def __init__(self, clones: Sequence[Policy], transitions: np.ndarray, tempering: float) -> None:
        self._clone, self._transitions, self._tempering = clones[0], transitions, tempering
        self._networks = [clone.network for clone in clones]
        self.reset()

    def reset(self) -> None:
        """Starts a new episode, in which all styles are equally likely."""
        self._recent = ObservationHistory(self._clone.observation_space)
        self.probabilities = np.full(len(self._networks), 1 / len(self._networks))
        self._prior = self.probabilities

    def update(self, observation: Any, action: Any, *, mask: Any = None) -> np.ndarray:
        """Takes an observation and the player's action, and returns the new `probabilities`.

        The arguments have the same form as for `Policy.act`. An action that is None, or that is
        not in the log, gives no evidence about the style.
        """
        clone, space = self._clone, self._clone.action_space
        features = clone.observation_space.features(observation)
        if features.ndim != 1:
            raise InputError("A tracker takes one observation at a time. Make one for each player.")
        encoded = None if action is None else encode_single_action(space, action)
        legal = None if mask is None else encode_mask(space, mask, 1)
        inputs, belief = self._recent.push(features), self._prior
        if encoded is not None:
            states = clone.normaliser(inputs[None])
            outputs = [np.asarray(net.distribution(states), float) for net in self._networks]
            if columns := list(space.continuous):  # An action beyond a bound counts as the bound.
                encoded[columns] = encoded[columns].clip(*space.bounds)
            scores = log_likelihood(space, np.vstack(outputs), encoded[None], legal)
            scores = clip_log_likelihoods(scores[None])[0]
            belief = belief * np.exp(self._tempering * (scores - scores.max()))
        self.probabilities = belief / belief.sum()
        self._prior = self.probabilities @ self._transitions
        return self.probabilities.copy()
