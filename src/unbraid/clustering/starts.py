"""Starting clusters: k-means on several views of the episodes, each refined by linear EM."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from unbraid.clustering.linear import LinearPolicies
from unbraid.clustering.sample import Sample, deal_folds
from unbraid.clustering.visits import embed, held_out_closeness, random_frequencies
from unbraid.clustering.weighing import Weighing

FOLDS = 5
MOST_ROUNDS = 15


class Starts:
    def __init__(
        self,
        sample: Sample,
        linear: LinearPolicies,
        embeddings: np.ndarray,
        weighing: Weighing,
        rng: np.random.Generator,
    ) -> None:
        self._sample, self.linear, self.embeddings = sample, linear, embeddings
        self.weighing, self._rng = weighing, rng
        data = sample.data
        width = data.state_size + sum(data.action_space.output_sizes[1:])
        joint = embed(data, sample.episodes, random_frequencies(width, rng), with_actions=True)
        self._views = (joint, embeddings, linear.departures())

    def best(self, count: int, tries: int) -> np.ndarray:
        """Labels below `count`, from the try with the best held-out score. Some may be unused."""
        if count == 1:
            return np.zeros(len(self._sample), int)
        views = (self._views[number % len(self._views)] for number in range(tries))
        results = [
            self._refined(k_means(view, count, self._sample.steps, self._rng), count)
            for view in views
        ]
        return max(results, key=lambda result: result[0])[1]

    def _evidence(self, labels: np.ndarray, count: int, folds: np.ndarray) -> np.ndarray:
        members = labels[:, None] == np.arange(count)
        closeness = held_out_closeness(self.embeddings, members, folds)
        likelihoods = self.linear.held_out_log_likelihoods(members, folds)
        return np.where(members.any(0), self.weighing.combined(likelihoods, closeness), -np.inf)

    def _refined(self, labels: np.ndarray, count: int) -> tuple[float, np.ndarray]:
        folds = deal_folds(labels, FOLDS, self._rng)
        for _ in range(MOST_ROUNDS):
            evidence = self._evidence(labels, count, folds)
            labels, previous = evidence.argmax(1), labels
            if (labels == previous).all():
                break
        return float(self._sample.weights @ evidence.max(1)), labels


def k_means(
    view: np.ndarray, count: int, steps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    # Many small clusters have many local optima, and few episodes make a restart cheap.
    restarts = int(np.clip(3000 // len(view), 3, 30))
    search = KMeans(count, n_init=restarts, random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings():
        # Identical episodes give fewer clusters than were asked for, which callers allow for.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return search.fit_predict(view, sample_weight=steps)
