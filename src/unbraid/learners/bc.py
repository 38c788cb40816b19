"""Behaviour cloning of each style."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from msgspec import structs

from unbraid.data.chunks import gather, map_episodes
from unbraid.data.stores.lazy import LazyRows
from unbraid.data.timeline import Assignment
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError, abridged
from unbraid.learners.base import LearnedPolicies, Learner
from unbraid.learners.best_style import best_style
from unbraid.learners.skill import measure_skills
from unbraid.models.kinds import POLICY_KINDS
from unbraid.models.policy_model import Examples, PolicyModel, Weights
from unbraid.policy.dial import Dial
from unbraid.training.budget import steps_for_epochs
from unbraid.training.cloning import CloningConstants, CloningStep, weight_decay
from unbraid.training.loop import Trainer
from unbraid.training.monitor import Monitor
from unbraid.training.samplers import step_sampler
from unbraid.training.setting_types import Hidden, Positive, Rank, Steps
from unbraid.training.train_state import TrainState

# The default number of epochs, and the range of the number of gradient steps.
BUDGETS = {"mlp": (16, 1000, 20_000), "flow": (250, 3000, 25_000), "recurrent": (8, 1500, 12_000)}
EPOCHS_ON_IMAGES = 6  # An mlp trains the image encoder too, but that is already pretrained.
MAX_WEIGHT = 4.0  # Of a step, in the training of the dial.
DIAL_FRACTION = 0.5  # The dial starts from the trained policies, so it needs fewer steps.


class BC(Learner, frozen=True):
    """Maximises `Σ_k p(k | step) · log π_k(action | state)`. Steps are sampled by their weights."""

    name = "bc"
    needs_rewards = False
    on_images: ClassVar[Mapping[str, int]] = {"batch_size": 64}
    regularised: ClassVar[bool] = True  # Whether to use β-NLL and weight decay.
    chooses_policy: ClassVar[bool] = True  # Whether the job chooses a `policy` that is not given.

    steps: Steps | None = None  # type: ignore[assignment]
    hidden: Hidden = (192, 192, 192)
    learning_rate: Positive = 2e-3
    rank: Rank = 9
    policy: Literal["mlp", "flow", "recurrent"] | None = None  # None is trained as mlp.
    dial: bool | None = None

    def with_defaults(self, data: Trajectories) -> Self:
        if self.policy == "flow" and data.action_kind != "continuous":
            raise InputError(
                f"--policy flow needs continuous actions, and these are {data.action_kind}. Use "
                "--policy recurrent or, if they are continuous values, --action-kind continuous."
            )
        if self.dial and not data.has_rewards:
            raise InputError("A skill dial needs rewards. Give scores with --scores FILE.csv.")
        epochs, *step_range = BUDGETS[self.policy or "mlp"]
        if self._trains_encoder(data):
            if self.dial:
                raise InputError("With images, a skill dial needs --policy recurrent or flow.")
            epochs = EPOCHS_ON_IMAGES
        steps = steps_for_epochs(data.steps, epochs, self.batch_size, *step_range)
        return structs.replace(self, steps=self.steps or steps)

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
        assert model_for
        step_weights, model_type = self.step_weights(data, styles, trainer), model_for(data)
        examples = model_type.examples(data, rng)
        model = model_type.create(
            data, self.hidden, styles.count, self.rank, rng, examples.constants
        )
        problem = data, styles, examples, examples.style_posterior(styles, rng)
        model = self._clone("training policies", model, *problem, trainer, step_weights)
        policies = model.policies(data, examples.constants)
        if self._has_dial(data):
            skills, model = measure_skills(data, styles.labels), model.with_extra_input()
            if flat := np.flatnonzero(~skills.dials.any(1)).tolist():
                monitor.note(
                    f"Scores do not vary in style {abridged(flat)}, so its dial does nothing."
                )

            def tilted(rows: np.ndarray) -> np.ndarray:
                logs = np.log(np.clip(step_weights(rows), 1 / MAX_WEIGHT, MAX_WEIGHT))
                return np.exp(logs * skills.tilts[data.episode_of(rows)]).clip(max=MAX_WEIGHT)

            trainer = trainer._replace(steps=max(int(DIAL_FRACTION * trainer.steps), 1))
            name = "training the dial"
            model = self._clone(name, model, *problem, trainer, tilted, skills.of_episodes)
            dials = zip(
                policies, model.policies(data, examples.constants), skills.dials, strict=True
            )
            policies = tuple(replace(own, dial=Dial(x.network, codes)) for own, x, codes in dials)
        return LearnedPolicies(policies).require_finite(data)

    def step_weights(self, data: Trajectories, styles: Assignment, trainer: Trainer) -> Weights:
        return np.ones_like

    def _clone(
        self,
        stage: str,
        model: PolicyModel,
        data: Trajectories,
        styles: Assignment,
        examples: Examples,
        posterior: Weights,
        trainer: Trainer,
        step_weights: Weights,
        skills: np.ndarray | None = None,
    ) -> PolicyModel:
        """Trains `model`. If each episode has one of `skills`, that is its last input."""

        def weights(rows: np.ndarray) -> np.ndarray:
            return examples.sampling_weights(rows, step_weights) * data.action_known[rows]

        def episode_totals(chunk: Trajectories, episodes: slice) -> np.ndarray:
            rows = data.starts[episodes.start] + np.arange(chunk.steps)
            return np.add.reduceat(weights(rows)[:, None] * posterior(rows), chunk.starts)

        # The best style gets half of the samples, and the other styles share the rest equally.
        balance = np.ones(styles.count)
        if (best := best_style(data, styles)) is not None:
            balance[best] = max(styles.count - 1, 1)
        balance /= map_episodes(data, episode_totals).sum(0)

        def style_weights(rows: np.ndarray) -> np.ndarray:
            return posterior(rows) * balance

        def batch_at(rows: np.ndarray) -> tuple[Any, np.ndarray]:
            batch = examples.batch(rows, step_weights)
            if skills is not None:
                codes = np.broadcast_to(skills[data.episode_of(rows)], batch.inputs.T[:1].shape).T
                batch = batch._replace(inputs=np.concatenate([batch.inputs, codes], -1))
            return batch, style_weights(rows).astype(np.float32)

        length = examples.length
        sampler = step_sampler(
            data, lambda rows: weights(rows) * style_weights(rows).sum(1), length
        )
        rows = LazyRows(data.steps, batch_at) if examples.lazy else gather(data, batch_at)
        decay = float(np.clip(weight_decay(data.state_size, data.steps), *model.weight_decay_range))
        constants = CloningConstants.of(
            data.action_space, decay * self.regularised, examples.constants
        )
        update, state = CloningStep(self.learning_rate, self.regularised), TrainState.of(model)
        # A sequence's steps are alike, so a batch has twice as many of them.
        trainer = trainer._replace(batch_size=-(-self.batch_size * min(length, 2) // length))
        return trainer.train(stage, update, state, rows, sampler, constants=constants).model
