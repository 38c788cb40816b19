"""The table of estimated returns, why some cannot be told, and warnings about stalling."""

from collections.abc import Iterator

from unbraid.evaluation.findings import Estimate, Obstacle
from unbraid.report.formatting import with_interval
from unbraid.report.tables import Table, sole_best, style_label
from unbraid.storage.results import Results

MAX_STALLS = 0.2
CANNOT_TELL = "cannot tell"
EXPLANATIONS: dict[Obstacle, str] = {
    "unchecked": "An earlier version stored this estimate without checks. Pass the logs as --data.",
    "images": "The dynamics of images cannot be learned well enough to check an estimate.",
    "segments": "The styles switch, so the logs do not show one style playing a whole episode.",
    "too large": "The observations are too wide, or the episodes too long, to simulate.",
    "few episodes": "The style has too few episodes to check an estimate on.",
    "model fails": "Simulating the style's clone does not reproduce its recorded episodes.",
    "fitted Q fails": "Fitted Q evaluation does not reproduce the style's recorded episodes.",
    "new actions": "The policy often takes actions that its players did not.",
    "new states": "The policy often reaches states that are unlike any in the logs.",
    "no time limit": "The policy outlasts every recorded episode, and the time limit is unknown.",
    "methods disagree": "The simulation and fitted Q evaluation give very different returns.",
    "imprecise": "The interval would be too wide to be useful.",
}


def estimate_tables(run: Results) -> list[Table]:
    """Returns the table of estimates, if the run has any."""
    if not ((assessment := run.manifest.assessment) and (estimates := assessment.estimates)):
        return []
    obstacles: list[Obstacle] = []

    def cell(estimate: Estimate) -> str:
        if not (obstacle := estimate.cannot_tell):
            return with_interval(estimate.mean_return, estimate.interval)
        if obstacle not in obstacles:
            obstacles.append(obstacle)
        return f"{CANNOT_TELL} ({obstacles.index(obstacle) + 1})"

    rows = [
        [
            style_label(run.styles.names, style, sole_best(run)),
            with_interval(record.mean_return, assessment.styles[style].return_interval),
            cell(estimates.clones[style]),
            cell(estimates.policies[style]),
            f"{estimates.policies[style].outside:.0%}",
        ]
        for style, record in enumerate(run.manifest.styles)
    ]
    if actor := estimates.actor:
        rows.append(["best", "-", "-", cell(actor), f"{actor.outside:.0%}"])
    sentences = [
        *(f"({i}) {EXPLANATIONS[obstacle]}" for i, obstacle in enumerate(obstacles, 1)),
        "The policies are simulated in dynamics that were learned from the logs, for as long as "
        "the longest recorded episode, and checked against fitted Q evaluation. Outside is the "
        "fraction of states in which the policy's action is unusual for its style.",
    ]
    header = ["style", "recorded", "its clone", "its policy", "outside"]
    return [Table("Returns estimated without an environment", header, rows, " ".join(sentences))]


def how_to_estimate(run: Results, command: str) -> str | None:
    """Says how to get the estimates, if the run could have them but has none."""
    assessment = run.manifest.assessment
    if not run.manifest.has_rewards or (assessment and assessment.estimates):
        return None
    return f"To estimate the policies' returns from the logs alone, run: unbraid {command}"


def stalling_warnings(run: Results) -> list[str]:
    return [
        f"{name} would probably stall. In {estimate.stalls:.0%} of its simulated episodes, "
        "it stays still for far longer than any of its players did."
        for name, estimate in _played_policies(run)
        if (estimate.stalls or 0) >= MAX_STALLS
    ]


def _played_policies(run: Results) -> Iterator[tuple[str, Estimate]]:
    if estimates := run.manifest.assessment and run.manifest.assessment.estimates:
        for style, estimate in enumerate(estimates.policies):
            yield f"The policy of style {style_label(run.styles.names, style)}", estimate
        if estimates.actor:
            yield "The actor", estimates.actor
