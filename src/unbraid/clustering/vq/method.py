"""Clustering by a quantised sequence encoder (the lower-bound paper, sections 4.1.2 and 4.3)."""

from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
from msgspec import Meta, structs

from unbraid.clustering.clusterer import Clusterer
from unbraid.clustering.crossfit import CrossFit
from unbraid.clustering.merging import Merger
from unbraid.clustering.search import filled
from unbraid.clustering.starts import k_means
from unbraid.clustering.styles import Styles
from unbraid.clustering.survey import Survey
from unbraid.clustering.vq.autoencoder import Autoencoder, AutoencoderStep, Tape
from unbraid.clustering.vq.codebook import Codebook
from unbraid.clustering.vq.encoder import episode_points
from unbraid.data.normaliser import Normaliser
from unbraid.data.parts import sample_of
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.options import NonNegative, Steps

WINDOWS = 24  # In a batch.


class VQ(Clusterer, frozen=True, forbid_unknown_fields=True):
    """An episode's style is the code that its states and rewards snap to.

    The code is trained to explain the episode: `log β(a | s, code) + transition_weight ·
    log P(s' | s, code) + reward_weight · log R(r | s, s', code)`. Fields: docs/settings.md.
    """

    name: ClassVar[str] = "vq"

    codes: Annotated[int, Meta(ge=2, le=512)] = 12
    steps: Steps = 1500
    transition_weight: NonNegative = 1.0
    reward_weight: NonNegative = 0.0
    commitment: NonNegative = 0.25
    least_share: Annotated[float, Meta(ge=0, le=1)] = 0.005
    merge: bool = True

    def check(self, data: Trajectories, count: int | None) -> None:
        if self.reward_weight and not data.has_rewards:
            raise InputError("vq.reward_weight needs rewards, and the data has none. Leave it out.")
        super().check(data, count)

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        resolved, survey = (
            structs.replace(self, codes=max(self.codes, 2 * (count or 0))),
            Survey(data, rng),
        )
        labels = np.zeros(len(survey.judged), int)
        if count != 1:
            labels = resolved._labels(data, survey, count, rng, monitor)
        survey.retemper(labels[survey.sample.episodes])
        posterior = np.eye(labels.max() + 1)[labels]
        return survey.styles(survey.fitted(posterior, monitor, relabel=False), resolved)

    def _labels(
        self,
        data: Trajectories,
        survey: Survey,
        count: int | None,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> np.ndarray:
        weights = (self.transition_weight, self.reward_weight, self.commitment)

        taped, episodes = sample_of(data, data.rows_at_once, np.zeros(data.episodes, int), rng)
        rewards = None
        if data.has_rewards:
            rewards = Normaliser.of(taped.step_rewards()[:, None].astype(np.float32))

        def phase(
            state: Autoencoder, tape: Tape, first: bool
        ) -> tuple[Autoencoder, np.ndarray, np.ndarray]:
            name, steps = (
                ("learning codes", self.steps) if first else ("settling codes", -(-self.steps // 2))
            )
            step = AutoencoderStep(data.action_space, data.state_size, *weights, first)
            stage, rows = Stage(name, steps, WINDOWS, stage_seed(rng)), np.arange(taped.steps)
            state = train(stage, step, state, rows, rows, monitor, lookup=tape)
            points = episode_points(state.networks.model.encoder, data, rewards)[survey.judged]
            return state, points, np.asarray(state.codebook.nearest(points))

        tape = Tape.of(taped, rewards)
        state, points, codes = phase(Autoencoder.create(data, self.codes, rng), tape, first=True)
        groups = self._pruned(codes, survey, count, rng, monitor)
        found = groups.max() + 1
        if found == 1 and count is None:
            return np.zeros(len(codes), int)
        if count is not None and found < count:
            monitor.note(
                f"Only {found} of {count} styles stand out; k-means on the codes fills in."
            )
            groups, found = filled(k_means(points, count, survey.data.lengths, rng), count), count
        taught = np.full(data.episodes, -1)
        taught[survey.judged] = groups
        members = (groups[:, None] == np.arange(found)) * survey.data.lengths[:, None]
        members = members / members.sum()
        codebook = Codebook(jnp.array(members.T @ points), jnp.array(members.sum(0)))
        _, _, codes = phase(
            state._replace(codebook=codebook), tape._replace(taught=taught[episodes]), False
        )
        used, labels = np.unique(codes, return_inverse=True)
        return labels if len(used) >= (count or 0) else np.where(groups < 0, codes, groups)

    def _pruned(
        self,
        codes: np.ndarray,
        survey: Survey,
        count: int | None,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> np.ndarray:
        """Each episode's group, from 0, or -1 where its code is dropped."""
        sample = survey.sample
        shares = np.bincount(codes, survey.data.lengths, self.codes) / survey.data.steps
        ranks = np.argsort(np.argsort(-shares))
        kept = (shares > 0) & ((shares >= self.least_share) | (ranks < (count or 1)))
        groups = np.arange(self.codes)
        if self.merge:
            own = codes[sample.episodes]
            with monitor.progress("comparing codes", len(np.unique(own))) as advance:
                networks = CrossFit(sample, own, own.max() + 1, rng)
                merger = Merger(networks, survey.starts(), rng, monitor, moves=False)
                merged = merger.run(own, count, advance)
                advance(len(np.unique(merged)))
            votes = np.zeros((self.codes, self.codes))
            np.add.at(votes, (own, merged), sample.steps)
            groups, kept = votes.argmax(1), votes.any(1) & (kept | (count is not None))
        elif count is not None:
            kept &= ranks < count
        found = np.full(len(codes), -1)
        found[kept[codes]] = np.unique(groups[codes[kept[codes]]], return_inverse=True)[1]
        monitor.record(
            "pruning", shares=shares.tolist(), kept=kept.tolist(), groups=groups.tolist()
        )
        return found
