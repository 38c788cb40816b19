"""What all methods share: the search for styles, calibration, EM and the resulting `Styles`."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from msgspec import structs, to_builtins

from unbraid.clustering.crossfit import HeldOutGains
from unbraid.clustering.e_step import EStep, posterior_from
from unbraid.clustering.embedding.discriminant import Discriminant
from unbraid.clustering.embedding.embedder import Embedder, current_size
from unbraid.clustering.embedding.fitting import fit_embedder
from unbraid.clustering.geometry import group_means
from unbraid.clustering.kernel_means import FREQUENCIES, random_frequencies
from unbraid.clustering.labelling import pooled_evidence, pooled_occupancy
from unbraid.clustering.linear_policies import LinearPolicies
from unbraid.clustering.m_step import HIDDEN, RANK, STAGE, MStep
from unbraid.clustering.sample import Sample, players_of
from unbraid.clustering.search.tree_search import search
from unbraid.clustering.search.units import Units
from unbraid.clustering.styles import Styles, Tree
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor

OCCUPANCY_WEIGHT = 5.0
DEFAULT_E_STEP = EStep("exact", 1.0, OCCUPANCY_WEIGHT)
N_ITER = 4
EARLY_ROWS = 250_000  # Every E-step but the last uses about this many steps.


class Method(Protocol):
    """The part of a `Clusterer` that `Styles` records, beside its settings."""

    name: ClassVar[str]


class Fit(NamedTuple):
    posterior: np.ndarray
    clones: tuple[Policy, ...]
    discriminant: Discriminant | None
    log_likelihood: float  # SORL, equation 1, with the E-step's terms.


class Mixture:
    """`data` is `full_data` without unknown actions. `with_actions` lists the episodes it keeps."""

    def __init__(
        self,
        full_data: Trajectories,
        rng: np.random.Generator,
        monitor: Monitor,
        e_step: EStep = DEFAULT_E_STEP,
    ) -> None:
        self.full_data, self.rng, self.monitor, self.e_step = full_data, rng, monitor, e_step
        self.data, self.with_actions = full_data.with_known_actions()
        self.sample, self.players = Sample.of(self.data, rng), players_of(self.data)
        self.tree: Tree | None = None
        self._owners = np.zeros(0, int)  # The search's unit of each sampled episode.
        self._gain: float | None = None

    @cached_property
    def embedder(self) -> Embedder:
        return fit_embedder(self.sample, self.rng, self.monitor)

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.embedder.embed(self.data)

    def cut_tree(self, count: int | None) -> np.ndarray:
        """Searches for styles, and returns the labels of the level with `count` styles.

        The default is the last supported level. An episode outside the sample gets -1.
        """
        if count == 1:
            return np.zeros(self.data.episodes, int)
        sample = self.sample
        units = Units.of(sample, self.embedder, self.embeddings[sample.episodes])
        self.tree, self._owners = search(units, count, self.rng, self.monitor), units.owners
        if self.tree.supported == 1 and current_size(self.data) < self.data.state_size:
            # A history hides most styles, but some styles show only in the history.
            embedder = fit_embedder(sample, self.rng, self.monitor, history=True)
            embeddings = embedder.embed(self.data)
            units = Units.of(sample, embedder, embeddings[sample.episodes])
            if (tree := search(units, count, self.rng, self.monitor)).supported > 1:
                self.embedder, self.embeddings, self.tree = embedder, embeddings, tree
        labels = np.full(self.data.episodes, -1)
        labels[sample.episodes] = self.tree.levels[self._owners, (count or self.tree.supported) - 1]
        return labels

    def calibrate(self, labels: np.ndarray) -> None:
        """Sets the tempering from how well clones predict the labels of held-out episodes."""
        known = np.flatnonzero(labels[self.sample.episodes] >= 0)
        sample = self.sample.subset(known) if len(known) else self.sample
        sampled = labels[sample.episodes]
        tempering = LinearPolicies(sample).tempering(sampled.clip(0))
        if sampled.min() < sampled.max():
            gains = HeldOutGains.of(sample, sampled, self.rng)
            self._gain = gains.mixture_gain
            nearest = self._occupancy(self._discriminant(labels))[sample.episodes].argmax(1)
            if gains.accuracy() < sample.steps @ (nearest == sampled) / sample.steps.sum():
                tempering = min(tempering, gains.tempering())
        self.e_step = structs.replace(self.e_step, tempering=tempering)

    def fit(
        self,
        posterior: np.ndarray,
        free: np.ndarray | bool,
        n_iter: int = N_ITER,
        hidden: tuple[int, ...] = HIDDEN,
        rank: int = RANK,
        hard: bool = False,
    ) -> Fit:
        """Runs EM (SORL, algorithm 1) on the `free` rows of `posterior`. Zeros mean unlabelled."""
        data, count = self.data, posterior.shape[1]
        m_step = MStep(data, count, hidden, rank, self.rng, self.monitor)
        free, occupancy = np.broadcast_to(free, data.episodes), np.zeros(posterior.shape)
        log_likelihood, discriminant = 0.0, None
        with self.monitor.progress(STAGE, n_iter * m_step.steps) as advance:
            for remaining in reversed(range(n_iter)):
                clones = m_step.fit(data, Timeline.of_episodes(data.lengths, posterior), advance)
                if count > 1 and self.e_step.occupancy_weight and (free.any() or not remaining):
                    posterior = _keep_all_styles(posterior, posterior, self.players)
                    labels = np.where(posterior.any(1), posterior.argmax(1), -1)
                    discriminant = self._discriminant(labels)
                    occupancy = self._occupancy(discriminant)
                if count > 1 and free.any():
                    max_rows = EARLY_ROWS if remaining else None
                    evidence = pooled_evidence(data, clones, self.e_step, occupancy, max_rows)
                    updated = np.where(free[:, None], posterior_from(evidence), posterior)
                    posterior = _keep_all_styles(updated, posterior, self.players)
                    posterior = np.eye(count)[posterior.argmax(1)] if hard else posterior
                    log_likelihood = float(np.logaddexp.reduce(evidence, 1).sum())
        posterior = posterior if count > 1 else np.ones(posterior.shape)
        return Fit(posterior, clones, discriminant, log_likelihood)

    def styles(self, fit: Fit, method: Method, by_size: bool = True) -> Styles:
        data, labels, count = self.full_data, fit.posterior.argmax(1), len(fit.clones)
        steps = np.bincount(labels, data.lengths[self.with_actions], count)
        order = np.argsort(-steps, kind="stable") if by_size else np.arange(count)
        # An episode without actions gets its player's posterior, or else a uniform one.
        players, posterior = players_of(data), np.full((data.episodes, count), 1 / count)
        posterior[players[self.with_actions]] = fit.posterior[:, order]
        if self._gain is None and count > 1:
            sampled = labels[self.sample.episodes]
            self._gain = HeldOutGains.of(self.sample, sampled, self.rng).mixture_gain
        unordered = fit.discriminant
        return Styles(
            posterior=posterior[players],
            held_out_gain=self._gain or 0.0,
            fingerprint=self.data.fingerprint,
            method=method.name,
            settings=to_builtins(method),
            clones=tuple(fit.clones[style] for style in order),
            e_step=self.e_step,
            frequencies=random_frequencies(data.state_size, self.rng),
            centres=np.zeros((count, 2 * FREQUENCIES), np.float32),
            discriminant=unordered and replace(unordered, centres=unordered.centres[order]),
            tree=self.tree and self._tree_of_episodes(self.tree, labels, order),
        )

    def _discriminant(self, labels: np.ndarray) -> Discriminant:
        """Fits a discriminant to the sample's labelled players and each style's first episode."""
        used, firsts = np.unique(labels, return_index=True)
        episodes = np.union1d(self.sample.episodes, firsts)
        episodes = episodes[labels[episodes] >= 0]
        keys = self.players[episodes] * len(used) + labels[episodes]
        _, firsts, owners = np.unique(keys, return_index=True, return_inverse=True)
        if len(firsts) < 4 * len(used):  # So few players cannot show a style's variance.
            firsts = owners = np.arange(len(episodes))
        embeddings = group_means(self.embeddings[episodes], owners, self.data.lengths[episodes])
        return Discriminant.fit(self.embedder, embeddings, labels[episodes[firsts]])

    def _occupancy(self, discriminant: Discriminant) -> np.ndarray:
        return pooled_occupancy(discriminant, self.embeddings, self.data)

    def _tree_of_episodes(self, tree: Tree, labels: np.ndarray, order: np.ndarray) -> Tree:
        """Puts each episode in the nearest leaf of its style, because EM may have moved it."""
        level, sampled = len(order) - 1, self.sample.episodes
        leaves = np.full(self.data.episodes, -1)
        leaves[sampled] = tree.leaves[self._owners]
        scores = self._occupancy(self._discriminant(leaves))
        scores[sampled, leaves[sampled]] = np.inf
        scores[labels[:, None] != tree.ancestors[:, level]] = -np.inf
        ancestors = tree.ancestors.copy()
        ancestors[:, level] = np.argsort(order)[ancestors[:, level]]
        players = players_of(self.full_data)
        leaves = np.full(len(players), ancestors[:, level].argmin())
        leaves[players[self.with_actions]] = scores.argmax(1)
        return Tree.of_levels(ancestors[leaves[players]], tree.splits)


def _keep_all_styles(posterior: np.ndarray, before: np.ndarray, players: np.ndarray) -> np.ndarray:
    """Lets a style that would lose its last player keep the player who fits it best."""
    firsts = np.unique(players, return_index=True)[1]
    for style in np.setdiff1d(np.arange(posterior.shape[1]), posterior.argmax(1)):
        labels = posterior.argmax(1)
        spare = np.bincount(labels[firsts], minlength=posterior.shape[1])[labels] > 1
        best = players[np.where(spare, posterior[:, style] + before[:, style], -1).argmax()]
        posterior[players == best] *= 0.49
        posterior[players == best, style] += 0.51
    return posterior
