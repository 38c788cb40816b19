"""The verdict on the styles, in words."""

from unbraid.evaluation.findings import Verdict
from unbraid.storage.manifest import Manifest

MAX_DOUBTS = 3  # Of each cause.
CAUSES = {
    "too few": "Style {} has too few episodes or players to be tested.",
    "no gap": "Styles {} overlap: they look like slices of one cloud of episodes.",
    "narrow gap": "Styles {} differ, but the gap between them is too narrow to be sure of.",
    "act alike": "Styles {} begin alike: they may be one player in different situations.",
}


def verdict_lines(manifest: Manifest, verdict: Verdict) -> list[str]:
    """A headline, and then the reasons."""
    count, gain, agreement = len(manifest.styles), manifest.held_out_gain, verdict.restart_agreement
    counts = " or ".join(map(str, verdict.candidates))
    if verdict.real is None or agreement is None:
        if verdict.candidates:
            return [
                f"One style is shown, but that is unsure: there may be {counts}.",
                f"See them with --styles {verdict.candidates[-1]}.",
            ]
        if verdict.doubts:
            return [
                "There is only one style.",
                "There are too few episodes or players to find more.",
            ]
        return ["There is only one style.", "No split of these episodes is clearer than chance."]
    lines = [f"The {count} styles are {verdict.status}{f': there may be {counts}' * bool(counts)}."]
    names = [name or str(at) for at, name in enumerate(manifest.names or [""] * count)]
    for cause, wording in CAUSES.items():
        doubted = [each.styles for each in verdict.doubts if each.cause == cause]
        sentences = [wording.format(" and ".join(names[at] for at in each)) for each in doubted]
        lines += sentences[:MAX_DOUBTS]
        if len(sentences) > MAX_DOUBTS:
            lines.append(f"The same holds in {len(sentences) - MAX_DOUBTS} more cases.")
    if not verdict.doubts:
        lines.append("Each lies apart from its neighbours.")
    if verdict.real and verdict.separation:
        apart = f"{verdict.separation:.1f}" if verdict.separation < 100 else "over 100"
        lines.append(f"The two nearest are {apart} standard deviations apart.")
    if not verdict.real:
        given = manifest.job and manifest.job.settings.get("--styles-by")
        remedy = "more episodes" if given else "fewer styles, or more episodes"
        lines.append(f"That is as far as these logs show: try {remedy}.")
    return [
        *lines,
        f"On unseen episodes the styles predict the actions {abs(gain):.3f} nats a step "
        f"{'better' if gain >= 0 else 'worse'} than one policy does.",
        f"A second search agrees with them at ARI {agreement:.2f}, where 1 is the same split and 0 "
        "is chance.",
    ]


def warning_lines(verdict: Verdict) -> list[str]:
    meaning = (
        "Check that they differ in more than that." if verdict.real else "They may be no more."
    )
    return [
        f"The styles track {'episode length' if each.column is None else repr(each.column)}: it "
        f"alone gives the style of {each.accuracy:.0%} of the episodes. {meaning}"
        for each in verdict.tracked
    ]
