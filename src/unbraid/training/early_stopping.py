"""Ending a stage early, once its loss on held-out steps has settled."""

from collections.abc import Mapping, Sequence

HELD_OUT_LOSS = "held_out_loss"
MIN_GAIN = 0.01  # In nats for each action column, over the later half of the steps so far.
MIN_STEPS = 1000
ANNEALING = 1.5  # The stage goes on to this multiple of its steps, so that its rate can decay.


def shortened(steps: int, records: Sequence[Mapping[str, float]]) -> int:
    """Returns the stage's length. It depends only on the records, so a resumed stage agrees."""
    curve = [(int(x["step"]), x[HELD_OUT_LOSS]) for x in records if HELD_OUT_LOSS in x]
    for now, _ in curve:
        earlier = [loss for step, loss in curve if 2 * step <= now]
        later = [loss for step, loss in curve if now < 2 * step <= 2 * now]
        if now >= MIN_STEPS and earlier and min(earlier) - min(later) < MIN_GAIN:
            return min(steps, int(ANNEALING * now))
    return steps
