"""Telling the user what the lower-bound learner's signs of trouble say."""

from collections.abc import Mapping

from unbraid.training.monitor import Monitor

MAX_SHORTFALL = 0.1
MAX_OUTSIDE = 0.2


def report_coverage(covered: float | None, alpha: float, monitor: Monitor) -> None:
    monitor.record("fitting the support", held_out_coverage=covered, wanted_coverage=1 - alpha)
    if covered is None:
        monitor.note("No style has ten episodes, so none is held out to check the support on.")
        return
    monitor.note(
        f"The support covers {covered:.1%} of held-out actions, for {1 - alpha:.1%} wanted."
    )
    if covered < 1 - alpha - MAX_SHORTFALL:
        monitor.note("Warning: that is too few, so in_support is too strict. Record more episodes.")


def report_actor(signs: Mapping[str, float], monitor: Monitor) -> None:
    outside, most = signs["outside_support"], signs["largest_return"]
    monitor.note(
        f"{outside:.1%} of the actor's actions lie outside the support. Its Q averages "
        f"{signs['mean_q']:.4g} and reaches {signs['largest_q']:.4g}; no discounted return can "
        f"pass {most:.4g}."
    )
    if outside > MAX_OUTSIDE:
        monitor.note(
            "Warning: the actor often leaves the logs. Raise penalty, or lower max_residual."
        )
    if signs["mean_q"] > most + 0.01 * abs(most) + 1e-3:
        monitor.note("Warning: Q is higher than is possible. Raise lipschitz or penalty.")
