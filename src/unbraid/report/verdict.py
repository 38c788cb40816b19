"""The verdict on the styles, in words."""

from unbraid.errors import abridged
from unbraid.evaluation.findings import LEAST_AGREEMENT, LEAST_GAIN, Verdict
from unbraid.storage.manifest import Manifest

CAUSES = {
    "too few": "Too few episodes to be tested are in style {}.",
    "no gap": "No gap parts styles {}: they are slices of one cloud of episodes.",
    "act alike": "In states that both visit, no difference was shown between styles {}: they may "
    "be one player in different situations.",
}


def verdict_lines(manifest: Manifest, verdict: Verdict) -> list[str]:
    """A headline, and then the reasons."""
    count, gain, agreement = len(manifest.styles), manifest.held_out_gain, verdict.restart_agreement
    if verdict.real is None or agreement is None:
        return ["There is only one style.", "So there is no split to judge."]
    lines = [f"The {count} styles are {'real' if verdict.real else 'not real'}."]
    for cause, wording in CAUSES.items():
        joint = ", " if cause == "too few" else " and "
        groups = [
            joint.join(map(str, each.styles)) for each in verdict.doubts if each.cause == cause
        ]
        lines += [wording.format(abridged(groups, "; ", 6))] if groups else []
    if not verdict.doubts:
        lines.append("Each lies apart from its neighbours, and acts in a way of its own.")
    lines.append(
        f"On unseen episodes they foresee the actions {abs(gain):.3f} nats a step "
        f"{'better' if gain >= 0 else 'worse'} than one policy does"
        f"{', which speaks against them' if gain < LEAST_GAIN else ''}."
    )
    lines.append(
        f"Restarts agree with them {'only ' if agreement < LEAST_AGREEMENT else ''}at ARI "
        f"{agreement:.2f}, where 1 is the same split and 0 is chance."
    )
    if not verdict.real:
        lines.append("At least as far as these logs show: try fewer styles, or more episodes.")
    return lines


def warning_lines(verdict: Verdict) -> list[str]:
    meaning = (
        "Check that they differ in more than that." if verdict.real else "They may be no more."
    )
    return [
        f"The styles track {'episode length' if each.column is None else repr(each.column)}: it "
        f"alone gives the style of {each.accuracy:.0%} of the episodes. {meaning}"
        for each in verdict.tracked
    ]
