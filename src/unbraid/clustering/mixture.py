"""The first and last stage of every clusterer: from a log to a policy for each of its clusters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import structs, to_builtins

from unbraid.clustering.crossfit import HeldOutFits
from unbraid.clustering.e_step import EStep, posterior_from
from unbraid.clustering.embedding.activity import current_size
from unbraid.clustering.embedding.discriminant import Discriminant
from unbraid.clustering.embedding.embedder import Embedder
from unbraid.clustering.embedding.fitting import fit_embedder
from unbraid.clustering.geometry import means_of
from unbraid.clustering.labelling import evidence_of, pooled_occupancy_score
from unbraid.clustering.linear_policies import LinearPolicies
from unbraid.clustering.m_step import STAGE, MStep
from unbraid.clustering.occupancy import FREQUENCIES, random_frequencies
from unbraid.clustering.sample import Sample, players_of
from unbraid.clustering.search.tree_search import search
from unbraid.clustering.search.units import Units
from unbraid.clustering.styles import Styles
from unbraid.clustering.tree import Tree
from unbraid.data.timeline import Timeline
from unbraid.data.trajectories import Trajectories
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor

OCCUPANCY_WEIGHT = 5.0
DEFAULT_E_STEP = EStep("exact", 1.0, OCCUPANCY_WEIGHT)
HIDDEN = (64, 64)
RANK = 9
ROUNDS = 4
EARLY_ROWS = 250_000  # For the E-steps before the last.


@dataclass(frozen=True, eq=False)
class Fit:
    posterior: np.ndarray
    clones: tuple[Policy, ...]
    discriminant: Discriminant | None
    score: float


class Mixture:
    """`data` is the steps that have actions, in the episodes `judged`."""

    def __init__(
        self,
        whole: Trajectories,
        rng: np.random.Generator,
        monitor: Monitor,
        e_step: EStep = DEFAULT_E_STEP,
    ) -> None:
        self.whole, self._rng, self._monitor = whole, rng, monitor
        self.data, self.judged = whole.with_known_actions()
        self.sample, self.players = Sample.of(self.data, rng), players_of(self.data)
        self.e_step = e_step
        self.tree: Tree | None = None
        self._gain: float | None = None

    @cached_property
    def views(self) -> Embedder:
        return fit_embedder(self.sample, self._rng, self._monitor)

    @cached_property
    def features(self) -> np.ndarray:
        return self.views.of(self.data)

    @cached_property
    def units(self) -> Units:
        return Units.of(self.sample, self.views, self.features[self.sample.episodes])

    def cut(self, count: int | None) -> np.ndarray:
        """The episodes' labels at that level of the tree, or else at the finest that is supported.

        An episode outside the sample has -1.
        """
        if count == 1:
            return np.zeros(self.data.episodes, int)
        self.tree = search(self.units, count, self._rng, self._monitor)
        if self.tree.supported == 1 and current_size(self.data) < self.data.state_size:
            # A history hides most styles, but some show in nothing else.
            views = fit_embedder(self.sample, self._rng, self._monitor, history=True)
            features = views.of(self.data)
            units = Units.of(self.sample, views, features[self.sample.episodes])
            if (tree := search(units, count, self._rng, self._monitor)).supported > 1:
                self.views, self.features, self.units, self.tree = views, features, units, tree
        level = count - 1 if count else self.tree.supported - 1
        labels = np.full(self.data.episodes, -1)
        labels[self.sample.episodes] = self.tree.levels[self.units.owners, level]
        return labels

    def calibrate(self, labels: np.ndarray) -> None:
        """Sets the tempering from how well clones tell the labels of episodes they did not see."""
        known = np.flatnonzero(labels[self.sample.episodes] >= 0)
        known = known if len(known) else np.arange(len(self.sample))
        sample, own = self.sample.only(known), labels[self.sample.episodes[known]]
        tempering = LinearPolicies(sample).tempering(own.clip(0))
        if own.min() < own.max():
            fits = HeldOutFits.of(sample, own, self._rng)
            self._gain = fits.gain
            near = self._occupancy_score(self._discriminant(labels))[sample.episodes]
            owners = np.unique(self.players[sample.episodes], return_inverse=True)[1]
            if fits.accuracy(owners) < sample.steps @ (near.argmax(1) == own) / sample.steps.sum():
                tempering = min(tempering, fits.tempering(owners))
        self.e_step = structs.replace(self.e_step, tempering=tempering)

    def fitted(
        self,
        posterior: np.ndarray,
        free: np.ndarray | bool,
        rounds: int = ROUNDS,
        hidden: tuple[int, ...] = HIDDEN,
        rank: int = RANK,
        hard: bool = False,
    ) -> Fit:
        """M-steps, and E-steps for the episodes that are `free`. These may start with zeros."""
        data, count, score, discriminant = self.data, posterior.shape[1], 0.0, None
        m_step = MStep(data, count, hidden, rank, self._rng, self._monitor)
        free, near = np.broadcast_to(free, data.episodes), np.zeros(posterior.shape)
        with self._monitor.progress(STAGE, rounds * m_step.steps) as advance:
            for left in reversed(range(rounds)):
                clones = m_step.fitted(data, Timeline.of_episodes(data.lengths, posterior), advance)
                if count > 1 and self.e_step.occupancy_weight and (free.any() or not left):
                    posterior = _none_empty(posterior, posterior, self.players)
                    discriminant = self._discriminant(
                        np.where(posterior.any(1), posterior.argmax(1), -1)
                    )
                    near = self._occupancy_score(discriminant)
                if count > 1 and free.any():
                    most = EARLY_ROWS if left else None
                    evidence = evidence_of(data, clones, self.e_step, near, most)
                    found = np.where(free[:, None], posterior_from(evidence), posterior)
                    posterior = _none_empty(found, posterior, self.players)
                    posterior = np.eye(count)[posterior.argmax(1)] if hard else posterior
                    score = float(np.logaddexp.reduce(evidence, 1).sum())
        return Fit(
            posterior if count > 1 else np.ones(posterior.shape), clones, discriminant, score
        )

    def styles(self, fit: Fit, method: Any, by_size: bool = True) -> Styles:
        whole, labels, count = self.whole, fit.posterior.argmax(1), len(fit.clones)
        steps = np.bincount(labels, whole.lengths[self.judged], count)
        order = np.argsort(-steps, kind="stable") if by_size else np.arange(count)
        # An episode without a single action is its player's, or else could be anyone's.
        players, posterior = players_of(whole), np.full((whole.episodes, count), 1 / count)
        posterior[players[self.judged]] = fit.posterior[:, order]
        if self._gain is None and count > 1:
            self._gain = HeldOutFits.of(self.sample, labels[self.sample.episodes], self._rng).gain
        found = fit.discriminant
        return Styles(
            posterior=posterior[players],
            held_out_gain=self._gain or 0.0,
            fingerprint=self.data.fingerprint,
            method=method.name,
            settings=to_builtins(method),
            clones=tuple(fit.clones[style] for style in order),
            e_step=self.e_step,
            frequencies=random_frequencies(whole.state_size, self._rng),
            centres=np.zeros((count, 2 * FREQUENCIES), np.float32),
            discriminant=found and replace(found, centres=found.centres[order]),
            tree=self.tree and self._tree_of_episodes(self.tree, labels, order),
        )

    def _discriminant(self, labels: np.ndarray) -> Discriminant:
        """From the sampled players that have labels, and an episode of any style that they lack."""
        used, firsts = np.unique(labels, return_index=True)
        episodes = np.union1d(self.sample.episodes, firsts)
        episodes = episodes[labels[episodes] >= 0]
        keys = self.players[episodes] * len(used) + labels[episodes]
        _, typical, owners = np.unique(keys, return_index=True, return_inverse=True)
        if len(typical) < 4 * len(used):  # Too few players to show a style's spread.
            typical = owners = np.arange(len(episodes))
        features = means_of(self.features[episodes], owners, self.data.lengths[episodes])
        return Discriminant.fit(self.views, features, labels[episodes[typical]])

    def _occupancy_score(self, discriminant: Discriminant) -> np.ndarray:
        return pooled_occupancy_score(discriminant, self.features, self.data)

    def _tree_of_episodes(self, tree: Tree, labels: np.ndarray, order: np.ndarray) -> Tree:
        """Each episode goes to the nearest leaf of its style, since EM has moved some."""
        level, sampled = len(order) - 1, self.sample.episodes
        leaves = np.full(self.data.episodes, -1)
        leaves[sampled] = tree.leaves[self.units.owners]
        near = self._occupancy_score(self._discriminant(leaves))
        near[sampled, leaves[sampled]] = np.inf
        near[labels[:, None] != tree.ancestors[:, level]] = -np.inf
        ancestors = tree.ancestors.copy()
        ancestors[:, level] = np.argsort(order)[ancestors[:, level]]
        players, leaves = (
            players_of(self.whole),
            np.full(self.whole.episodes, ancestors[:, level].argmin()),
        )
        leaves[players[self.judged]] = near.argmax(1)
        return Tree.of_levels(ancestors[leaves[players]], tree.splits)


def _none_empty(posterior: np.ndarray, before: np.ndarray, players: np.ndarray) -> np.ndarray:
    """A style that would lose its last player keeps the one that suits it best."""
    firsts = np.unique(players, return_index=True)[1]
    for style in np.setdiff1d(np.arange(posterior.shape[1]), posterior.argmax(1)):
        labels = posterior.argmax(1)
        spare = np.bincount(labels[firsts], minlength=posterior.shape[1])[labels] > 1
        kept = (
            players == players[np.where(spare, posterior[:, style] + before[:, style], -1).argmax()]
        )
        posterior[kept] *= 0.49
        posterior[kept, style] += 0.51
    return posterior
