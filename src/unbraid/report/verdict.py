"""The verdict on the styles, in words."""

from unbraid.evaluation.findings import Verdict
from unbraid.report.tables import style_label
from unbraid.storage.manifest import Manifest

MAX_DOUBTS_PER_CAUSE = 3
CAUSES = {
    "too few": "Style {} has too few episodes or players to be tested.",
    "no gap": "Styles {} overlap: they look like arbitrary parts of one style.",
    "narrow gap": "Styles {} differ, but the gap between them is too narrow to be sure of.",
    "act alike": "Styles {} begin alike: they may be one player in different situations.",
}


def verdict_lines(manifest: Manifest, verdict: Verdict) -> list[str]:
    """Returns a headline, followed by the reasons."""
    count, gain, agreement = len(manifest.styles), manifest.held_out_gain, verdict.restart_agreement
    counts = " or ".join(map(str, verdict.candidates))
    if verdict.real is None or agreement is None:
        if verdict.candidates:
            hint = f"See them with --styles {verdict.candidates[-1]}."
            return [f"One style is shown, but that is unsure: there may be {counts}.", hint]
        reason = "No split of these episodes is clearer than chance."
        if verdict.doubts:
            reason = "There are too few episodes or players to find more."
        return ["There is only one style.", reason]
    lines = [f"The {count} styles are {verdict.status}{f': there may be {counts}' * bool(counts)}."]
    names = [style_label(manifest.names, style) for style in range(count)]
    for cause, wording in CAUSES.items():
        doubted = [doubt.styles for doubt in verdict.doubts if doubt.cause == cause]
        for styles in doubted[:MAX_DOUBTS_PER_CAUSE]:
            lines.append(wording.format(" and ".join(names[style] for style in styles)))
        if more := doubted[MAX_DOUBTS_PER_CAUSE:]:
            lines.append(f"The same holds in {len(more)} more cases.")
    if not verdict.doubts:
        lines.append("Each is clearly separated from its neighbours.")
    if verdict.real and verdict.separation:
        apart = f"{verdict.separation:.1f}" if verdict.separation < 100 else "over 100"
        lines.append(f"The two nearest are {apart} standard deviations apart.")
    if not verdict.real:
        given = manifest.job and manifest.job.settings.get("--styles-by")
        lines.append(f"Try {'more episodes' if given else 'fewer styles, or more episodes'}.")
    return [
        *lines,
        f"On held-out episodes, the styles predict the actions {abs(gain):.3f} nats per step "
        f"{'better' if gain >= 0 else 'worse'} than a single policy does.",
        f"A second search agrees with them at ARI {agreement:.2f} (1 is identical, 0 is chance).",
    ]


def warning_lines(verdict: Verdict) -> list[str]:
    advice = "Check that they differ in other ways" if verdict.real else "They may not be real"
    return [
        f"The styles track {'episode length' if factor.column is None else repr(factor.column)}, "
        f"which alone predicts the style of {factor.accuracy:.0%} of the episodes. {advice}."
        for factor in verdict.confounders
    ]
