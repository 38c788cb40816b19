"""The first and last stage of every clusterer: from a log to a policy for each of its clusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs, to_builtins

from unbraid.clustering.cloner import STAGE, Cloner
from unbraid.clustering.clusterer import Clusterer
from unbraid.clustering.crossfit import held_out_gain
from unbraid.clustering.labelling import evidence_of
from unbraid.clustering.linear import LinearPolicies
from unbraid.clustering.sample import Sample
from unbraid.clustering.search import EPISODES_PER_CLUSTER, FIRST_CLUSTERS
from unbraid.clustering.starts import Starts, k_means
from unbraid.clustering.styles import Styles
from unbraid.clustering.timeline import Timeline
from unbraid.clustering.visits import centres_of, closeness, embed, embed_all, random_frequencies
from unbraid.clustering.weighing import Weighing, posterior_from
from unbraid.data.trajectories import Trajectories
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor

VISITS = 5.0
HIDDEN = (64, 64)
RANK = 9
ROUNDS = 4
SUSPECT_TEMPERING = 0.1
EARLY_ROWS = 250_000  # For the E-steps before the last.


@dataclass(frozen=True, eq=False)
class Fit:
    posterior: np.ndarray
    clones: tuple[Policy, ...]
    centres: np.ndarray
    score: float


class Survey:
    """`data` is the steps that have actions, in the episodes `judged`."""

    def __init__(
        self,
        whole: Trajectories,
        rng: np.random.Generator,
        posterior: str = "exact",
        tempering: float | None = None,
        visits: float = VISITS,
    ) -> None:
        self.whole, self._rng = whole, rng
        self.data, self.judged = whole.acted_part()
        self.sample = Sample.of(self.data, rng)
        self._linear = LinearPolicies(self.sample)
        self.weighing = Weighing(posterior, tempering or self._first_tempering(), visits)
        self._frequencies = random_frequencies(whole.state_size, rng)

    def _first_tempering(self) -> float:
        """A pooled policy's, unless its residuals are steady only because the styles are."""
        sample, linear = self.sample, self._linear
        pooled = linear.tempering(np.zeros(len(sample)))
        many = min(FIRST_CLUSTERS, len(sample) // EPISODES_PER_CLUSTER)
        if pooled > SUSPECT_TEMPERING or many < 2:
            return pooled
        labels = k_means(linear.departures(), many, sample.steps, np.random.default_rng(0))
        within = linear.tempering(labels)
        return within if within > 5 * pooled else pooled

    @cached_property
    def _embeddings(self) -> np.ndarray:
        return embed_all(self.data, self._frequencies)

    def starts(self) -> Starts:
        embeddings = (
            self._embeddings
            if len(self.sample) == self.data.episodes
            else embed(self.data, self.sample.episodes, self._frequencies)
        )
        return Starts(self.sample, self._linear, embeddings, self.weighing, self._rng)

    def retemper(self, labels: np.ndarray) -> None:
        """Once the sampled episodes have `labels`."""
        self.weighing = structs.replace(self.weighing, tempering=self._linear.tempering(labels))

    def fitted(
        self,
        posterior: np.ndarray,
        monitor: Monitor,
        relabel: bool,
        rounds: int = ROUNDS,
        hidden: tuple[int, ...] = HIDDEN,
        rank: int = RANK,
        hard: bool = False,
    ) -> Fit:
        """M-steps and, to `relabel`, E-steps. Episodes with a posterior of zeros join at those."""
        data, score = self.data, 0.0
        cloner = Cloner(data, posterior.shape[1], hidden, rank, self._rng, monitor)
        with monitor.progress(STAGE, rounds * cloner.steps) as advance:
            for left in reversed(range(rounds)):
                clones = cloner.fitted(data, Timeline.of_episodes(data.lengths, posterior), advance)
                centres = centres_of(self._embeddings, posterior)
                if relabel:
                    near = closeness(self._embeddings, centres)
                    most = EARLY_ROWS if left else None
                    evidence = evidence_of(data, clones, self.weighing, near, most)
                    posterior = _none_empty(posterior_from(evidence), posterior)
                    if hard:
                        posterior = np.eye(len(clones))[posterior.argmax(1)]
                    score = float(np.logaddexp.reduce(evidence, 1).sum())
        return Fit(posterior, clones, centres, score)

    def styles(self, fit: Fit, method: Clusterer) -> Styles:
        labels, found, sample = fit.posterior.argmax(1), len(fit.clones), self.sample
        steps = np.bincount(labels, self.whole.lengths[self.judged], found)
        order = np.argsort(-steps, kind="stable")
        # An episode without a single action could be anyone's.
        posterior = np.full((self.whole.episodes, found), 1 / found)
        posterior[self.judged] = fit.posterior[:, order]
        gain = held_out_gain(sample, labels[sample.episodes], self._rng)
        return Styles(
            posterior=posterior,
            held_out_gain=gain,
            fingerprint=self.data.fingerprint,
            method=method.name,
            settings=to_builtins(method),
            clones=tuple(fit.clones[style] for style in order),
            weighing=self.weighing,
            frequencies=self._frequencies,
            centres=fit.centres[order],
        )


def _none_empty(posterior: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A style that would lose its last episode keeps the one that suits it best."""
    for style in np.setdiff1d(np.arange(posterior.shape[1]), posterior.argmax(1)):
        labels = posterior.argmax(1)
        spare = np.bincount(labels)[labels] > 1
        episode = np.where(spare, posterior[:, style] + before[:, style], -1).argmax()
        posterior[episode] *= 0.49
        posterior[episode, style] += 0.51
    return posterior
