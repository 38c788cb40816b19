"""Assesses a run from its logs alone: the verdict, the metrics and the novelty models."""

import numpy as np
from msgspec import structs

from unbraid.clustering.sample import Sample
from unbraid.clustering.styles import Styles
from unbraid.data.chunks import evenly_spaced_rows
from unbraid.data.image_encoder import states_for
from unbraid.data.indexing import max_rows_per_episode
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation import diversity
from unbraid.evaluation.anomaly import fit_novelty_models
from unbraid.evaluation.consistency import consistency, greedy_actions
from unbraid.evaluation.findings import Assessment, Consistency, StyleFindings
from unbraid.evaluation.held_out import HeldOut
from unbraid.evaluation.novelty import NoveltyModels
from unbraid.evaluation.second_search import SecondSearch
from unbraid.evaluation.statistics import interval
from unbraid.evaluation.verdict import verdict_on
from unbraid.learners.best_style import episode_returns
from unbraid.policy.likelihood import log_likelihood
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor

CONSISTENCY_ROWS = 10_000


def assess(
    data: Trajectories,
    styles: Styles,
    seed: int,
    rng: np.random.Generator,
    monitor: Monitor,
    search: SecondSearch | None = None,
) -> tuple[Assessment, NoveltyModels]:
    """Assesses the styles, without their policies. `search` may have been run beforehand."""
    history = bool(styles.discriminant and styles.discriminant.embedder.actions.history)
    with monitor.progress("assessing styles", 3) as advance:
        if search is None or history:
            search = SecondSearch.of(data.replace(groups=styles.groups), seed, history)
        advance(1)
        held_out = HeldOut(data, styles, search.units.sample, rng)
        verdict = verdict_on(styles, data, held_out, search)
        advance(1)
        returns = episode_returns(data, styles.labels) if data.has_rewards else None
        findings, known = [], held_out.data
        for style in range(styles.count):
            clones = [
                (Policy.for_data(known, MLP(network)), held_out.sample.episodes[test])
                for network, _, test in held_out.folds(style)
            ]
            margin = None if returns is None else interval(returns[styles.labels == style])
            findings.append(StyleFindings(margin, _consistency(known, clones), None))
        count = data.chunk_rows // (diversity.POINTS * styles.count) + 2
        episodes = [_sample_episodes(held_out, style, count, rng) for style in range(styles.count)]
        transport = diversity.transport(episodes, data.state_size, rng)
        discrimination = diversity.discrimination(episodes, rng)
        novelty_models = fit_novelty_models(held_out, styles.frequencies)
        advance(1)
    return Assessment(verdict, tuple(findings), transport, discrimination), novelty_models


def with_policies(
    assessment: Assessment, data: Trajectories, styles: Styles, policies: tuple[Policy, ...]
) -> Assessment:
    """Adds how well each policy predicts its style's actions."""
    (known, with_actions), findings = data.with_known_actions(), []
    sample = Sample.of(known, np.random.default_rng(0)).episodes
    labels = styles.labels[with_actions[sample]]
    for style, (own, policy) in enumerate(zip(assessment.styles, policies, strict=True)):
        score = _consistency(known, [(policy, sample[labels == style])])
        findings.append(structs.replace(own, policy=score))
    return structs.replace(assessment, styles=tuple(findings))


def _consistency(data: Trajectories, trials: list[tuple[Policy, np.ndarray]]) -> Consistency | None:
    """Scores each policy on its episodes, and pools the steps."""
    recorded, greedy, likelihoods = [], [], []
    for policy, episodes in trials:
        if not len(episodes):
            continue
        cap = max_rows_per_episode(data.lengths[episodes], CONSISTENCY_ROWS, 2)
        rows, _ = evenly_spaced_rows(data, episodes, cap)
        recorded.append(data.encoded_actions(rows))
        greedy.append(greedy_actions(policy, data, rows))
        outputs = policy.network.distribution(states_for(policy.normaliser, data, rows))
        if outputs is not None:
            legal = data.legal_actions(rows)
            likelihoods.append(log_likelihood(data.action_space, outputs, recorded[-1], legal))
    if not recorded:
        return None
    pooled = np.concatenate(likelihoods) if likelihoods else None
    return consistency(data.action_space, np.vstack(recorded), np.vstack(greedy), pooled)


def _sample_episodes(
    held_out: HeldOut, style: int, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    data, members, episodes = held_out.data, held_out.sample.episodes[held_out.labels == style], []
    for episode in rng.permutation(members)[: min(count, diversity.MAX_EPISODES)]:
        rows = data.starts[episode] + diversity.resample(np.arange(data.lengths[episode]))
        vectors = data.action_space.as_vectors(data.encoded_actions(rows))
        episodes.append(np.hstack([data.states(rows), vectors]))
    return episodes
