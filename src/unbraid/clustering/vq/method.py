"""Clustering by a quantised sequence encoder (the lower-bound paper, sections 4.1.2 and 4.3)."""

from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
from msgspec import Meta, field, structs

from unbraid.clustering.base import Clusterer, fill_empty_clusters
from unbraid.clustering.geometry import majority, one_hot, renumber
from unbraid.clustering.linear_policies import k_means
from unbraid.clustering.mixture import Mixture
from unbraid.clustering.styles import Styles
from unbraid.clustering.vq.autoencoder import (
    Autoencoder,
    AutoencoderStep,
    Codebook,
    SequenceBuffer,
    encode_episodes,
)
from unbraid.data.chunks import subsample
from unbraid.data.normaliser import Normaliser
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.training.loop import Stage, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.setting_types import NonNegative, Steps

WINDOWS_PER_BATCH = 24


class VQ(Clusterer, frozen=True):
    """An episode's style is the code nearest to the encoding of its states and rewards.

    Training maximises `log β(a | s, code) + transition_weight · log P(s' | s, code) +
    reward_weight · log R(r | s, s', code)`.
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
        labels = mixture.cut_tree(count) if self.merge or count == 1 else None
        if labels is None or labels.max():
            labels = resolved._train(mixture, labels, count)
        mixture.calibrate(labels)
        return mixture.styles(mixture.fit(one_hot(labels), free=self.merge), resolved)

    def _train(self, mixture: Mixture, cut: np.ndarray | None, count: int | None) -> np.ndarray:
        """Runs both phases, and returns labels. `cut` holds the search's labels, if it ran."""
        data, lengths, rng = mixture.full_data, mixture.data.lengths, mixture.rng
        weights = (self.transition_weight, self.reward_weight, self.commitment)
        sample, episodes = subsample(data, data.chunk_rows, np.zeros(data.episodes, int), rng)
        rewards = None
        if data.has_rewards:
            rewards = Normaliser.of(sample.step_rewards()[:, None].astype(np.float32))

        def run_phase(
            state: Autoencoder, buffer: SequenceBuffer, first: bool
        ) -> tuple[Autoencoder, np.ndarray, np.ndarray]:
            name = "learning codes" if first else "refining codes"
            steps = self.steps if first else -(-self.steps // 2)
            stage = Stage(name, steps, WINDOWS_PER_BATCH, stage_seed(rng))
            step = AutoencoderStep(data.action_space, data.state_size, *weights, first)
            rows = np.arange(sample.steps)
            state = train(stage, step, state, rows, rows, mixture.monitor, constants=buffer)
            encoder = state.networks.model.encoder
            points = encode_episodes(encoder, data, rewards)[mixture.with_actions]
            return state, points, np.asarray(state.codebook.nearest(points))

        buffer = SequenceBuffer.of(sample, rewards)
        state = Autoencoder.create(data, self.codebook_size, rng)
        state, points, codes = run_phase(state, buffer, first=True)
        labels = self._prune(codes, mixture, count) if cut is None else cut
        used = labels.max() + 1
        if used == 1 and count is None:
            return np.zeros(len(codes), int)
        if count is not None and used < count:
            mixture.monitor.note(f"vq found only {used} of {count} styles, so it uses k-means.")
            labels = fill_empty_clusters(k_means(points, count, lengths, rng), count)
        forced = np.full(data.episodes, -1)
        forced[mixture.with_actions] = labels
        members = one_hot(labels) * lengths[:, None]
        members /= members.sum()
        codebook = Codebook(jnp.array(members.T @ points), jnp.array(members.sum(0)))
        state, buffer = state._replace(codebook=codebook), buffer._replace(forced=forced[episodes])
        _, _, codes = run_phase(state, buffer, first=False)
        labels = majority(codes, mixture.players, lengths)
        if cut is None:
            return fill_empty_clusters(renumber(labels), count or 1)[mixture.players]
        # The encoder reads short windows, so it can miss a late fork. EM decides where they differ.
        labels = labels[mixture.players]
        agreed = np.where((cut < 0) | (cut == labels), labels, -1)
        disputed = np.bincount(cut[(cut >= 0) & (agreed < 0)], minlength=members.shape[1])
        return cut if (disputed > np.bincount(cut[cut >= 0]) / 4).any() else agreed

    def _prune(self, codes: np.ndarray, mixture: Mixture, count: int | None) -> np.ndarray:
        """Drops the little-used codes. Returns each episode's code, renumbered, or -1."""
        usage = np.bincount(codes, mixture.data.lengths, self.codebook_size) / mixture.data.steps
        ranks = np.argsort(np.argsort(-usage))
        kept = (usage > 0) & (ranks < count if count else (usage >= self.min_share) | (ranks == 0))
        mixture.monitor.record("pruning", shares=usage.tolist(), kept=kept.tolist())
        return np.where(kept, kept.cumsum() - 1, -1)[codes]
