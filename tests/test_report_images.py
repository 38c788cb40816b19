import numpy as np

from unbraid import Trajectories
from unbraid.report import sentences
from unbraid.report.formatting import unquote
from unbraid.report.step_features import StepSample
from unbraid.report.style_figures import plot_mean_frame, plot_typical_frames, summarise_cameras

LABELS = np.arange(8) % 2


def cameras(**more):
    """A dark thing stands left for one style and right for the other, in the second camera."""
    styles, top = np.repeat(LABELS, 30), np.full((240, 32, 40, 3), 200, np.uint8)
    for step, style in enumerate(styles):
        top[step, 10:14, 20 * style + step % 10] = 0
    seen = {"blank": np.zeros((240, 32, 32), np.uint8), "top": top}
    return Trajectories.from_arrays(seen, styles, episode_length=30, **more)


def test_each_camera_is_tinted_where_the_style_has_something_that_the_others_lack():
    data = cameras(history=2)
    blank, top = summarise_cameras(data, StepSample.of(data, LABELS))
    assert not blank.tints[0].any()
    for style in (0, 1):
        wanted = np.zeros((32, 40), bool)
        wanted[10:14, 20 * style : 20 * style + 10] = True
        np.testing.assert_array_equal(top.tints[style] > 0.5, wanted)
    assert "What it sees: top" in plot_mean_frame(top, 1, "style 1")
    assert "from step 0 to step 29" in plot_typical_frames(data, 1, "style 1")


def test_actions_and_rewards_are_described_for_a_log_with_images_only(monkeypatch):
    monkeypatch.setattr(sentences, "BLOCK_STEPS", 7)
    data = cameras(rewards=5.0 * (np.arange(240) % 60 < 9))
    told, _ = sentences.summarise_styles(data, LABELS, StepSample.of(data, LABELS), "ab")
    earns, chooses = map(unquote, [told.headline, told.details[0]])
    assert earns == "It receives a reward of 5 more often: 9 times an episode (the others: 0)."
    assert chooses.startswith("It chooses action = 0 more often: in 100% of its steps")
