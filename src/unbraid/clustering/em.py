"""Clustering by expectation-maximisation (SORL, Mao et al., 2024, section 4.1)."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta, Struct, structs, to_builtins

from unbraid.clustering.crossfit import held_out_gain
from unbraid.clustering.likelihoods import row_log_likelihoods
from unbraid.clustering.linear import LinearPolicies
from unbraid.clustering.sample import Sample
from unbraid.clustering.search import search, slots_for
from unbraid.clustering.starts import Starts
from unbraid.clustering.styles import Styles
from unbraid.clustering.visits import centres_of, closeness, embed, random_frequencies
from unbraid.clustering.weighing import Weighing, posterior_from
from unbraid.data.trajectories import Trajectories
from unbraid.errors import InputError
from unbraid.policy.policy import Policy
from unbraid.training.cloning import CloneStep, CloningRows, new_network, policies_of, weight_decay
from unbraid.training.loop import Stage, draw_table, stage_seed, train
from unbraid.training.monitor import Monitor
from unbraid.training.options import Count, Hidden, Rank

BATCH_SIZE = 256
LEARNING_RATE = 5e-3
MOST_STYLES = 256


class EM(Struct, frozen=True, forbid_unknown_fields=True):
    """One behaviour policy per style, as low-rank adapters on a shared network.

    E-step: `p(k | episode) ∝ exp(tempering · Σ_t log π_k(a_t | s_t) + visits · closeness_k)`.
    M-step: cloning, with each episode weighted by that posterior. Fields: docs/settings.md.
    """

    name: ClassVar[str] = "em"

    posterior: Literal["exact", "paper"] = "exact"
    tempering: Annotated[float, Meta(gt=0, le=1)] | None = None
    visits: Annotated[float, Meta(ge=0, le=1e6)] = 5.0
    start: Literal["search", "random"] = "search"
    starts: Count = 3
    rounds: Count = 4
    hidden: Hidden = (64, 64)
    rank: Rank = 9

    def check(self, data: Trajectories, count: int | None) -> None:
        if count is None and self.start == "random":
            raise InputError("em.start=random cannot find the number of styles. Give --styles.")
        episodes = data.acted_part()[0].episodes
        if count is not None and count > episodes:
            raise InputError(
                f"{count} styles were asked for, but the data has only {episodes} episodes "
                "with actions. Ask for fewer, or leave the number out to have it found."
            )
        if count is not None and count > MOST_STYLES:
            raise InputError(f"{count} styles were asked for, and the limit is {MOST_STYLES}.")

    def find(
        self, data: Trajectories, count: int | None, rng: np.random.Generator, monitor: Monitor
    ) -> Styles:
        whole, (data, judged) = data, data.acted_part()
        sample = Sample.of(data, rng)
        linear = LinearPolicies(sample)
        weighing = Weighing(self.posterior, self.tempering or linear.tempering, self.visits)
        frequencies = random_frequencies(data.observation_space.size, rng)
        embeddings = embed(data, np.arange(data.episodes), frequencies)
        if count is not None and self.start == "random":
            firsts = [rng.dirichlet(np.ones(count), data.episodes) for _ in range(self.starts)]
        else:
            starts = Starts(sample, linear, embeddings[sample.episodes], weighing, rng)
            labels = search(sample, starts, self.starts, count, rng, monitor)
            firsts = [np.zeros((data.episodes, labels.max() + 1))]
            firsts[0][sample.episodes, labels] = 1
        fits = [self._iterate(data, first, embeddings, weighing, rng, monitor) for first in firsts]
        fit = max(fits, key=lambda each: each.score)
        labels, found = fit.posterior.argmax(1), len(fit.clones)
        order = np.argsort(-np.bincount(labels, whole.lengths[judged], found), kind="stable")
        # An episode without a single action could be anyone's.
        posterior = np.full((whole.episodes, found), 1 / found)
        posterior[judged] = fit.posterior[:, order]
        return Styles(
            posterior=posterior,
            held_out_gain=held_out_gain(sample, labels[sample.episodes], slots_for(found), rng),
            fingerprint=data.fingerprint,
            method=self.name,
            settings=to_builtins(structs.replace(self, tempering=weighing.tempering)),
            clones=tuple(fit.clones[style] for style in order),
            weighing=weighing,
            frequencies=frequencies,
            centres=fit.centres[order],
        )

    def _iterate(
        self,
        data: Trajectories,
        posterior: np.ndarray,
        embeddings: np.ndarray,
        weighing: Weighing,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> "_Fit":
        """M-steps and E-steps on the whole log. Episodes with a posterior of zeros join later."""
        count = posterior.shape[1]
        steps = int(np.clip(8 * data.steps // BATCH_SIZE, 250, 750))
        network = new_network(data, self.hidden, count, self.rank, rng)
        update = CloneStep(data.action_space, LEARNING_RATE, weight_decay(data, data.steps))
        with monitor.progress("fitting styles", self.rounds * steps) as advance:
            for _ in range(self.rounds):
                # Halfway to equal shares, so that a rare style is learned too.
                rows = CloningRows.of(data, posterior / np.sqrt(data.lengths @ posterior + 1))
                stage = Stage("fitting styles", steps, BATCH_SIZE, stage_seed(rng))
                draws = draw_table(rows.style_weights.sum(1))
                network = train(stage, update, network, rows, draws, monitor, advance)
                clones = policies_of(network.model, data)
                centres = centres_of(embeddings, posterior)
                likelihoods = [
                    row_log_likelihoods(data.action_space, clone.layers, *rows[:3])
                    for clone in clones
                ]
                evidence = weighing.evidence(
                    np.stack(likelihoods, 1), data.lengths, closeness(embeddings, centres)
                )
                posterior = _none_empty(posterior_from(evidence), posterior)
        return _Fit(posterior, clones, centres, float(np.logaddexp.reduce(evidence, 1).sum()))


@dataclass(frozen=True, eq=False)
class _Fit:
    posterior: np.ndarray
    clones: tuple[Policy, ...]
    centres: np.ndarray
    score: float


def _none_empty(posterior: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A style that would lose its last episode keeps the one that suits it best."""
    for style in np.setdiff1d(np.arange(posterior.shape[1]), posterior.argmax(1)):
        labels = posterior.argmax(1)
        spare = np.bincount(labels)[labels] > 1
        episode = np.where(spare, posterior[:, style] + before[:, style], -1).argmax()
        posterior[episode] *= 0.49
        posterior[episode, style] += 0.51
    return posterior
