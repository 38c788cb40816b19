"""Clustering by a quantised sequence encoder (the lower-bound paper, sections 4.1.2 and 4.3)."""

from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
from msgspec import Meta, field, structs

from unbraid.clustering.base import Clusterer, filled
from unbraid.clustering.geometry import means_of
from unbraid.clustering.linear_policies import k_means
from unbraid.clustering.mixture import Mixture
from unbraid.clustering.styles import Styles
from unbraid.clustering.vq.autoencoder import Autoencoder, AutoencoderStep, SequenceBuffer
from unbraid.clustering.vq.codebook import Codebook
from unbraid.clustering.vq.encoder import episode_points
from unbraid.data.chunks import subsample
from unbraid.data.normaliser import Normaliser
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import NonNegative, Steps

WINDOWS = 24  # In a batch.


class VQ(Clusterer, frozen=True):
    """An episode's style is the code that its states and rewards snap to.

    The code is trained to explain the episode: `log β(a | s, code) + transition_weight ·
    log P(s' | s, code) + reward_weight · log R(r | s, s', code)`. Fields: docs/settings.md.
    """

    name: ClassVar[str] = "vq"

    codebook_size: Annotated[int, Meta(ge=2, le=512)] = field(default=12, name="codes")
    steps: Steps = 1500
    transition_weight: NonNegative = 1.0
    reward_weight: NonNegative = 0.0
    commitment: NonNegative = 0.25
    min_share: Annotated[float, Meta(ge=0, le=1)] = field(default=0.005, name="least_share")
    merge: bool = True

    def check(self, data: Trajectories, count: int | None) -> None:
        if self.reward_weight and not data.has_rewards:
            raise InputError("vq.reward_weight needs rewards, and the data has none. Leave it out.")
        super().check(data, count)

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        resolved = structs.replace(self, codebook_size=max(self.codebook_size, 2 * (count or 0)))
        mixture = Mixture(data, rng, monitor)
        labels = mixture.cut(count) if self.merge or count == 1 else None
        if labels is None or labels.max():
            labels = resolved._labels(data, mixture, labels, count, rng, monitor)
        mixture.calibrate(labels)
        first = 1.0 * (labels[:, None] == np.arange(labels.max() + 1))
        return mixture.styles(mixture.fitted(first, free=self.merge), resolved)

    def _labels(
        self,
        data: Trajectories,
        mixture: Mixture,
        cut: np.ndarray | None,
        count: int | None,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> np.ndarray:
        """The styles are the tree's `cut` or, without one, the codes that are used enough."""
        weights = (self.transition_weight, self.reward_weight, self.commitment)

        buffered, episodes = subsample(data, data.chunk_rows, np.zeros(data.episodes, int), rng)
        rewards = None
        if data.has_rewards:
            rewards = Normaliser.of(buffered.step_rewards()[:, None].astype(np.float32))

        def phase(
            state: Autoencoder, buffer: SequenceBuffer, first: bool
        ) -> tuple[Autoencoder, np.ndarray, np.ndarray]:
            name, steps = (
                ("learning codes", self.steps) if first else ("settling codes", -(-self.steps // 2))
            )
            step = AutoencoderStep(data.action_space, data.state_size, *weights, first)
            stage, rows = Stage(name, steps, WINDOWS, stage_seed(rng)), np.arange(buffered.steps)
            state = train(stage, step, state, rows, rows, monitor, constants=buffer)
            points = episode_points(state.networks.model.encoder, data, rewards)[mixture.judged]
            return state, points, np.asarray(state.codebook.nearest(points))

        buffer = SequenceBuffer.of(buffered, rewards)
        state, points, codes = phase(
            Autoencoder.create(data, self.codebook_size, rng), buffer, first=True
        )
        groups = self._pruned(codes, mixture.data, count, monitor) if cut is None else cut
        found = groups.max() + 1
        if found == 1 and count is None:
            return np.zeros(len(codes), int)
        if count is not None and found < count:
            monitor.note(
                f"Only {found} of {count} styles stand out; k-means on the codes fills in."
            )
            groups, found = filled(k_means(points, count, mixture.data.lengths, rng), count), count
        taught = np.full(data.episodes, -1)
        taught[mixture.judged] = groups
        members = (groups[:, None] == np.arange(found)) * mixture.data.lengths[:, None]
        members = members / members.sum()
        codebook = Codebook(jnp.array(members.T @ points), jnp.array(members.sum(0)))
        _, _, codes = phase(
            state._replace(codebook=codebook), buffer._replace(taught=taught[episodes]), False
        )
        votes = means_of(np.eye(found)[codes], mixture.players, mixture.data.lengths)
        labels = votes.argmax(1)
        if cut is None:
            return filled(np.unique(labels, return_inverse=True)[1], count or 1)[mixture.players]
        # The encoder reads short windows, and so can miss a late fork. EM settles the disputed.
        labels = labels[mixture.players]
        agreed = np.where((cut < 0) | (cut == labels), labels, -1)
        lost = (
            np.bincount(cut[(cut >= 0) & (agreed < 0)], minlength=found)
            > np.bincount(cut[cut >= 0]) / 4
        )
        return cut if lost.any() else agreed

    def _pruned(
        self, codes: np.ndarray, data: Trajectories, count: int | None, monitor: Monitor
    ) -> np.ndarray:
        """Each episode's code, from 0, or -1 where that is dropped."""
        shares = np.bincount(codes, data.lengths, self.codebook_size) / data.steps
        ranks = np.argsort(np.argsort(-shares))
        kept = (shares > 0) & (
            ranks < count if count else (shares >= self.min_share) | (ranks == 0)
        )
        monitor.record("pruning", shares=shares.tolist(), kept=kept.tolist())
        return np.where(kept, kept.cumsum() - 1, -1)[codes]
