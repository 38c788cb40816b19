"""Judging a run by its logs alone: the verdict, the metrics that need no environment, the norms."""

import numpy as np

from unbraid.clustering.styles import Styles
from unbraid.data.image_states import states_for
from unbraid.data.indexing import rows_within, spread_rows
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation import diversity
from unbraid.evaluation.anomaly import fit_novelty_models
from unbraid.evaluation.consistency import consistency, greedy_actions
from unbraid.evaluation.findings import Assessment, Consistency, StyleFindings
from unbraid.evaluation.held_out import HeldOut
from unbraid.evaluation.intervals import interval
from unbraid.evaluation.novelty import NoveltyModels
from unbraid.evaluation.verdict import verdict_on
from unbraid.learners.best_style import episode_returns
from unbraid.policy.likelihood import log_likelihood
from unbraid.policy.mlp import MLP
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor

MAX_ROWS = 10_000  # For the consistency of one policy.


def assess(
    data: Trajectories,
    styles: Styles,
    policies: tuple[Policy, ...],
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[Assessment, NoveltyModels]:
    with monitor.progress("judging styles", 3) as advance:
        held_out = HeldOut(data, styles, rng)
        advance(1)
        verdict = verdict_on(styles, data, held_out, rng)
        advance(1)
        returns = episode_returns(data, styles.labels) if data.has_rewards else None
        findings = tuple(
            StyleFindings(
                None if returns is None else interval(returns[styles.labels == style]),
                _held_out_consistency(held_out, style),
                _consistency(held_out, [(policy, held_out.labels == style)]),
            )
            for style, policy in enumerate(policies)
        )
        most = data.chunk_rows // (diversity.POINTS * styles.count) + 2
        episodes = [_some_episodes(held_out, style, most, rng) for style in range(styles.count)]
        transport = diversity.transport(episodes, data.state_size, rng)
        assessment = Assessment(
            verdict, findings, transport, diversity.discrimination(episodes, rng)
        )
        novelty_models = fit_novelty_models(held_out, styles.frequencies)
        advance(1)
    return assessment, novelty_models


def _held_out_consistency(held_out: HeldOut, style: int) -> Consistency | None:
    trials = [
        (Policy.for_data(held_out.data, MLP(clone)), held)
        for clone, _, held in held_out.halves(style)
    ]
    return _consistency(held_out, trials)


def _consistency(held_out: HeldOut, trials: list[tuple[Policy, np.ndarray]]) -> Consistency | None:
    """Of each policy on its part of the sample, pooled."""
    data, recorded, likeliest, likelihoods = held_out.data, [], [], []
    for policy, chosen in trials:
        if not chosen.any():
            continue
        episodes = held_out.sample.episodes[chosen]
        rows, _ = spread_rows(data, episodes, rows_within(data.lengths[episodes], MAX_ROWS, 2))
        recorded.append(data.encoded_actions(rows))
        likeliest.append(greedy_actions(policy, data, rows))
        outputs = policy.network.distribution(states_for(policy.normaliser, data, rows))
        if outputs is not None:
            legal = data.legal_actions(rows)
            likelihoods.append(log_likelihood(data.action_space, outputs, recorded[-1], legal))
    if not recorded:
        return None
    pooled = np.concatenate(likelihoods) if likelihoods else None
    return consistency(data.action_space, np.vstack(recorded), np.vstack(likeliest), pooled)


def _some_episodes(
    held_out: HeldOut, style: int, most: int, rng: np.random.Generator
) -> list[np.ndarray]:
    data, own = held_out.data, held_out.sample.episodes[held_out.labels == style]
    episodes = []
    for episode in rng.permutation(own)[: min(most, diversity.MAX_EPISODES)]:
        rows = data.starts[episode] + diversity.thinned(np.arange(data.lengths[episode]))
        vectors = data.action_space.as_vectors(data.encoded_actions(rows))
        episodes.append(np.hstack([data.states(rows), vectors]))
    return episodes
