"""Estimates each policy's return per episode from the logs alone, by two independent methods."""

from collections.abc import Sequence

import numpy as np

from unbraid.clustering.styles import Styles
from unbraid.data.chunks import subsample
from unbraid.data.trajectories import Trajectories
from unbraid.evaluation.findings import Estimate, Estimates, Obstacle
from unbraid.evaluation.off_policy.checks import (
    Evidence,
    Recorded,
    checked_estimate,
    uncensored_length,
    unchecked_estimate,
)
from unbraid.evaluation.off_policy.dynamics import Dynamics
from unbraid.evaluation.off_policy.features import Features
from unbraid.evaluation.off_policy.fitted_returns import FittedQ
from unbraid.evaluation.off_policy.model_rollouts import Rollouts, Simulator
from unbraid.policy.policy import Policy
from unbraid.training.monitor import Monitor

MAX_FITTED_STEPS = 2**20  # The networks are never trained on more steps than this.
MAX_STATE_SIZE = 512
MAX_HORIZON = 5000
MIN_EPISODES = 5
# In a deterministic task, the noise that a model predicts is only its own error.
NOISE_SCALES = (1.0, 0.5, 0.25)
CLOSE_MATCH = 1 / 3  # The noise is lowered until the errors are this fraction of their limits.


def estimate_returns(
    data: Trajectories,
    styles: Styles,
    policies: Sequence[Policy],
    actor: tuple[Policy, int] | None,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Estimates:
    """Evaluates each policy on its style's episodes. `actor` is a policy and the style to use."""
    data, labels = _with_time_limit(data), styles.labels
    sample, sampled = subsample(data, min(data.chunk_rows, MAX_FITTED_STEPS), labels, rng)
    features, results = Features.fit(sample, labels[sampled], rng, monitor), []
    dynamics = _obstacle_to_modelling(data) or Dynamics(sample, rng, monitor)
    with monitor.progress("checking estimates", len(policies)) as advance:
        for style, (clone, policy) in enumerate(zip(styles.clones, policies, strict=True)):
            evaluated = [clone, *([] if policy is clone else [policy])]
            actors = [actor[0]] if actor and actor[1] == style else []
            own = _estimate_style(data, labels, style, evaluated, actors, features, dynamics, rng)
            results.append((own[0], own[len(evaluated) - 1], own[-1]))
            advance(1)
    clones, improved, lasts = zip(*results, strict=True)
    return Estimates(clones, improved, lasts[actor[1]] if actor else None)


def _estimate_style(
    data: Trajectories,
    labels: np.ndarray,
    style: int,
    policies: Sequence[Policy],
    actors: Sequence[Policy],
    features: Features,
    dynamics: Dynamics | Obstacle,
    rng: np.random.Generator,
) -> list[Estimate]:
    """The first of `policies` is the style's clone. `actors` may take any style's actions."""
    assert data.returns is not None
    episodes, clone, evaluated = np.flatnonzero(labels == style), policies[0], [*policies, *actors]
    fitted_clone, *fitted = FittedQ(data, episodes, features, rng).estimate(evaluated, clone)
    if isinstance(dynamics, str):
        return [unchecked_estimate(each, dynamics) for each in fitted]
    if len(episodes) < MIN_EPISODES:
        return [unchecked_estimate(each, "few episodes") for each in fitted]

    lengths, horizon = data.lengths[episodes], int(data.lengths.max())
    recorded = Recorded(
        data.returns[episodes],
        float(lengths.mean()),
        return_range=float(np.ptp(np.append(data.returns, 0))),
        shows_time_limit=not data.terminated[data.lengths == horizon].all(),
    )
    simulator = Simulator(data, labels, style, dynamics, rng)
    noise, imitation = _calibrate_noise(simulator, clone, recorded)
    # Fitted Q stops where the recorded episodes were truncated, whereas a rollout goes on.
    scale = uncensored_length(lengths, data.terminated[episodes], horizon) / recorded.mean_length
    return [
        checked_estimate(
            recorded,
            Evidence(fitted_clone, imitation),
            Evidence(each.scaled(scale), simulator.play(policy, noise)),
            keeps_to_style=policy not in actors,
        )
        for policy, each in zip(evaluated, fitted, strict=True)
    ]


def _calibrate_noise(
    simulator: Simulator, clone: Policy, recorded: Recorded
) -> tuple[float, Rollouts]:
    """Returns the scale of noise at which the sampled clone best reproduces the recorded return."""
    tried = []
    for noise in NOISE_SCALES:
        rollouts = simulator.imitate(clone, noise)
        if recorded.matches(rollouts.mean_return, rollouts.mean_length, CLOSE_MATCH):
            return noise, rollouts
        tried.append((noise, rollouts))
    # Less noise must halve the error, or chance alone would often choose it.
    errors = [recorded.error_of(rollouts.mean_return) for _, rollouts in tried]
    return tried[int(np.argmin([errors[0] / 2, *errors[1:]]))]


def _with_time_limit(data: Trajectories) -> Trajectories:
    """Many logs mark a time limit as a termination, which no state would explain."""
    longest = data.lengths == data.lengths.max()
    if longest.sum() < MIN_EPISODES or data.unit == "segment":
        return data
    return data.replace(terminated=data.terminated & ~longest)


def _obstacle_to_modelling(data: Trajectories) -> Obstacle | None:
    obstacles: dict[Obstacle, bool] = {
        "images": bool(data.observation_space.images),
        "segments": data.unit == "segment",
        "few episodes": data.episodes < MIN_EPISODES,
        "too large": data.state_size + data.legal_actions(slice(1)).shape[1] > MAX_STATE_SIZE
        or data.lengths.max() > MAX_HORIZON,
    }
    return next((obstacle for obstacle, applies in obstacles.items() if applies), None)
