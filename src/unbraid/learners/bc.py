"""Behaviour cloning of each style."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from msgspec import structs

from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.learners.best_style import best_style
from unbraid.learners.skill import train_dials
from unbraid.learners.style_cloner import StyleCloner
from unbraid.models.kinds import POLICY_KINDS
from unbraid.models.mlp_policy import MLPPolicy
from unbraid.models.policy_model import Weights
from unbraid.training.budget import minimums_for, steps_for_epochs
from unbraid.training.cloning import CloningStep, weight_decay
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import Hidden, Positive, Rank, Steps

# The default number of epochs, and the range of the number of gradient steps.
BUDGETS = {"mlp": (16, 1000, 20_000), "flow": (250, 3000, 25_000), "recurrent": (8, 1500, 12_000)}
# The hidden layers and the learning rate. Six joints need the large network to match an expert.
SMALL_NETWORK, LARGE_NETWORK = ((128, 128, 128), 3e-3), ((192, 192, 192), 2e-3)
SMALL_STATE, SMALL_ACTION, SMALL_STEPS = 64, 3, 8000
EPOCHS_ON_IMAGES = 6  # An mlp trains the image encoder too, but that is already pretrained.


class BC(Learner, frozen=True):
    """Maximises `Σ_k p(k | step) · log π_k(action | state)`. Steps are sampled by their weights."""

    name = "bc"
    needs_rewards = False
    on_images: ClassVar[Mapping[str, int]] = {"batch_size": 64}
    on_accelerator: ClassVar[Mapping[str, int]] = {"batch_size": 1024}
    regularised: ClassVar[bool] = True  # Whether to use β-NLL and weight decay.
    chooses_policy: ClassVar[bool] = True  # Whether the job chooses a `policy` that is not given.

    steps: Steps | None = None  # type: ignore[assignment]
    hidden: Hidden | None = None  # type: ignore[assignment]
    learning_rate: Positive | None = None
    rank: Rank = 9
    policy: Literal["mlp", "flow", "recurrent"] | None = None  # None is trained as mlp.
    dial: bool | None = None
    early_stopping: bool | None = None

    def with_defaults(self, data: Trajectories) -> Self:
        if self.policy == "flow" and data.action_kind != "continuous":
            raise InputError(
                f"--policy flow needs continuous actions, and these are {data.action_kind}. Use "
                "--policy recurrent or, if they are continuous values, --action-kind continuous."
            )
        if self.dial and not data.has_rewards:
            raise InputError("A skill dial needs rewards. Give scores with --scores FILE.csv.")
        epochs, least, most = BUDGETS[self.policy or "mlp"]
        if self._trains_encoder(data):
            if self.dial:
                raise InputError("With images, a skill dial needs --policy recurrent or flow.")
            epochs = EPOCHS_ON_IMAGES
        hidden, learning_rate = LARGE_NETWORK
        if self._is_small(data):
            hidden, learning_rate = SMALL_NETWORK
            most = steps_for_epochs(data.steps, 2, self.batch_size, SMALL_STEPS, most)
        with minimums_for(data):
            steps = steps_for_epochs(data.steps, epochs, self.batch_size, least, most)
        stops = not self.steps if self.early_stopping is None else self.early_stopping
        return structs.replace(
            self,
            steps=self.steps or steps,
            hidden=hidden if self.hidden is None else self.hidden,
            learning_rate=self.learning_rate or learning_rate,
            early_stopping=stops,
        )

    def _is_small(self, data: Trajectories) -> bool:
        few = data.state_size <= SMALL_STATE and len(data.action_space.columns) <= SMALL_ACTION
        return few and self.policy in (None, "mlp") and not data.observation_space.images

    def _trains_encoder(self, data: Trajectories) -> bool:
        return bool(data.observation_space.images) and self.policy in (None, "mlp")

    def _has_dial(self, data: Trajectories) -> bool:
        """By default, only the logs of people pay for the training of a dial."""
        has_players = data.groups is not None and self.chooses_policy
        of_people = has_players or self.policy in ("flow", "recurrent")
        wanted = of_people if self.dial is None else self.dial
        return wanted and data.has_rewards and not self._trains_encoder(data)

    def learn(
        self, data: Trajectories, styles: Assignment, rng: np.random.Generator, monitor: Monitor
    ) -> LearnedPolicies:
        trainer, model_for = self._trainer(rng, monitor), POLICY_KINDS[self.policy or "mlp"].model
        assert model_for and self.hidden is not None and self.learning_rate
        step_weights, model_type = self.step_weights(data, styles, trainer), model_for(data)
        examples = model_type.examples(data, rng)
        sizes = self.hidden, styles.count, self.rank
        model = model_type.create(data, *sizes, rng, examples.constants)

        # The best style gets half of the samples, and the other styles share the rest equally.
        shares = np.ones(styles.count)
        if (best := best_style(data, styles)) is not None:
            shares[best] = max(styles.count - 1, 1)
        decay = float(np.clip(weight_decay(data.state_size, data.steps), *model.weight_decay_range))
        update = CloningStep(self.learning_rate, balanced=self.regularised)
        posterior = examples.style_posterior(styles, rng)
        stops, decay = (
            bool(self.early_stopping) and model_type is MLPPolicy,
            decay * self.regularised,
        )
        cloner = StyleCloner(data, examples, posterior, shares, update, decay, stops)

        model = cloner.train("training policies", model, trainer, step_weights)
        policies = model.policies(data, examples.constants)
        if self._has_dial(data):
            dials = train_dials(cloner, model, styles.labels, trainer, step_weights)
            policies = tuple(replace(x, dial=dial) for x, dial in zip(policies, dials, strict=True))
        return LearnedPolicies(policies).require_finite(data)

    def step_weights(self, data: Trajectories, styles: Assignment, trainer: Trainer) -> Weights:
        return np.ones_like
