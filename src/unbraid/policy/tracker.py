"""Naming a player's style while they play: the forward filter, one step at a time, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unbraid.data.given_actions import encoded_action
from unbraid.data.masks import encode_mask
from unbraid.errors import InputError
from unbraid.policy.likelihood import clip_log_likelihoods, log_likelihood
from unbraid.policy.policy import ObservationHistory, Policy


class Tracker:
    """Follows one player: call `update` at every step, and `reset` before each episode.

    `probabilities` has one for each style, given all the steps since then.
    """

    def __init__(self, clones: Sequence[Policy], transitions: np.ndarray, tempering: float) -> None:
        self._first, self._transitions, self._tempering = clones[0], transitions, tempering
        self._networks = [clone.network for clone in clones]
        self.reset()

    def reset(self) -> None:
        """Forgets the steps so far. Every style is then as likely as another."""
        self._recent = ObservationHistory(self._first.observation_space)
        self.probabilities = np.full(len(self._networks), 1 / len(self._networks))
        self._expected = self.probabilities

    def update(self, observation: Any, action: Any, *, mask: Any = None) -> np.ndarray:
        """Takes what the player saw and then did, and gives the new `probabilities`.

        All three are as `Policy.act` takes and gives them. An action of None, or one that the
        logs never had, says nothing about the style.
        """
        first, space = self._first, self._first.action_space
        now = first.observation_space.features(observation)
        if now.ndim != 1:
            raise InputError("A tracker takes one observation at a time. Make one for each player.")
        done = None if action is None else encoded_action(space, action)
        legal = None if mask is None else encode_mask(space, mask, 1)
        inputs, belief = self._recent.with_newest(now), self._expected
        if done is not None:
            states = first.normaliser(inputs[None])
            outputs = np.vstack(
                [np.asarray(net.distribution(states), float) for net in self._networks]
            )
            fits = clip_log_likelihoods(log_likelihood(space, outputs, done[None], legal)[None])[0]
            belief = belief * np.exp(self._tempering * (fits - fits.max()))
        self.probabilities = belief / belief.sum()
        self._expected = self.probabilities @ self._transitions
        return self.probabilities.copy()
