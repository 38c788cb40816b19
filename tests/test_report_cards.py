"""What the report says and draws, against figures worked out from the log."""

import re
from dataclasses import replace

import numpy as np
import pages
import pytest
import synthetic
from pages import LABELS, TREE

import unbraid
from unbraid.report import step_features
from unbraid.report.episodes import Episodes
from unbraid.report.formatting import unquote
from unbraid.report.metadata import Players, metadata_tables
from unbraid.report.rendering import colour_of
from unbraid.report.sentences import NO_DIFFERENCE, summarise_styles
from unbraid.report.step_features import StepSample
from unbraid.report.tree import levels_of

NAMES = ["left", "right", "gunner"]


@pytest.fixture(scope="module")
def game():
    return pages.read(pages.game())


def cards(data, labels):
    """Each style's sentences, the headline first."""
    names = [f"style {style}" for style in range(labels.max() + 1)]
    found = summarise_styles(data, labels, StepSample.of(data, labels), names)
    return [list(map(unquote, [each.headline, *each.details])) for each in found]


def axes_of(data, labels):
    plane = StepSample.of(data, labels).plane
    return [*map(unquote, plane.names), plane.is_position]


def test_the_others_are_the_rest_of_the_log_however_unequal_the_styles(game, monkeypatch):
    # Samples of one size, as in a large log: pooled unweighted, the gunner's others fire in 25%.
    monkeypatch.setattr(step_features, "MAX_ROWS", 180)
    columns, checked = pages.game(), set()
    truths = {
        r"^It presses action_fire .* in (\S+)% of its steps \(the others: (\S+)%": (
            100 * columns["action_fire"].mean(1),
            4,
        ),
        r"^action_steer .* average (\S+) \(the others: (\S+)\)": (
            columns["action_steer"].mean(1),
            0.12,
        ),
        r"^It receives .*: (\S+) times an episode \(the others: (\S+)\)": (game.returns, 0.06),
        r"and return (\S+) \(the others: (\S+)\)": (game.returns, 0.06),
    }
    for style, sentences in enumerate(cards(game, LABELS)):
        for at, (pattern, (values, slack)) in enumerate(truths.items()):
            for told in filter(None, (re.search(pattern, each) for each in sentences)):
                wanted = values[style == LABELS].mean(), values[style != LABELS].mean()
                assert list(map(float, told.groups())) == pytest.approx(wanted, abs=slack)
                checked.add((style, at))
    assert checked >= {(0, 0), (0, 1), (1, 1), (2, 0), (2, 2), (0, 3), (1, 3), (2, 3)}


def test_a_card_opens_with_a_difference_and_says_where_the_style_spends_its_time(game):
    left, right, gunner = found = cards(game, LABELS)
    assert re.search("action_steer is lower|on the left", left[0])
    assert re.search("action_steer is higher|on the right", right[0])
    assert gunner[0].startswith(
        ("It presses action_fire more often", "It receives a reward of 1 more")
    )
    for sentences, place in zip(found, ("left", "right", "middle|centre"), strict=True):
        assert any(re.search(f"of its time .*({place})", each) for each in sentences)
        assert not any(re.search(r"wind|\d \d", each) for each in sentences)


def test_a_card_opens_with_what_no_other_style_does():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [40, 10, 10])
    actions = rng.normal(size=(60, 30, 2)) + np.array([[0, 0], [2, 0], [2, 1.1]])[labels, None]
    data = synthetic.as_data(rng.normal(size=(60, 30, 1)), actions)
    assert cards(data, labels)[2][0].startswith("action 1 is higher")


def test_styles_that_do_not_differ_are_not_said_to(game):
    for headline, *_ in cards(game, np.arange(60) // 30):
        assert headline == NO_DIFFERENCE


def test_a_card_repeats_nothing_and_does_not_report_a_constant_as_a_final_state():
    columns = pages.game()
    level = np.broadcast_to(1.5 + LABELS[:, None], columns["x"].shape)
    data = pages.read(columns | {"action_wheel": 2 * columns["action_steer"], "gravity": level})
    for sentences in cards(data, LABELS):
        assert sum(bool(re.match("action_(steer|wheel) is", each)) for each in sentences) <= 1
        assert not any("last step gravity" in each for each in sentences)


def test_an_angle_that_wraps_is_not_averaged_across_the_wrap():
    columns = pages.game()
    heading = np.pi + 0.2 * columns["wind"] - (LABELS[:, None] == 2)
    columns = {name: columns[name] for name in ("episode", "action_fire")}
    data = pages.read(columns | {"heading": np.angle(np.exp(1j * heading))})
    told = re.search(
        r"heading is lower: on average (\S+) \(the others: (\S+)\)", str(cards(data, LABELS)[2])
    )
    assert float(told[2]) - float(told[1]) == pytest.approx(1, abs=0.15)


def test_only_anomalous_episodes_are_listed_as_anomalous(game):
    class NoveltyModel:
        """Every style has a tail beyond 1, and the smallest has two episodes far beyond."""

        def __init__(self, run):
            self.clone, self.centre = run.styles.clones[0].network.layers, np.zeros(512)

        def anomaly_score(self, signs, _):
            return np.resize([0.2, 1.1, 4.0] if len(signs) == 6 else [0.2, 1.1], len(signs))

    run = pages.run_of(game, LABELS)
    run.novelty_models = (NoveltyModel(run),) * 3
    episodes = Episodes(run, game, *game.with_known_actions())
    assert [episodes.unusual(style) for style in range(3)] == [[], [], [29, 59]]
    assert set(episodes.typical(2)) <= {9, 19, 39, 49}


def test_routes_are_drawn_in_the_players_position_and_never_in_one_coordinate_twice():
    columns = pages.game()
    rest = {name: columns[name] for name in ("episode", "action_steer")}
    x, y, lag = columns["x"], columns["y"], 0.1 * columns["wind"]
    named = {"target_x": x + lag, "target_y": y + lag, "arm_vel_x": lag, "eef_x": x, "eef_y": y}
    assert axes_of(pages.read(rest | named), LABELS) == ["eef_x", "eef_y", True]

    # Without names: the commanded point, and then the arm that lags behind it.
    seen = np.stack([x, y, x + lag, y + lag], 2)
    moves = np.diff(seen[..., :2], axis=1, append=seen[:, -1:, :2])
    steered = axes_of(synthetic.as_data(seen, moves), LABELS)
    unsteered = axes_of(synthetic.as_data(seen, lag[..., None]), LABELS)
    assert (steered[2], unsteered[2]) == (True, False)
    joints = np.diff(seen, axis=1, append=seen[:, -1:])[..., [0, 1, 2, 3, 0, 1]]
    assert not axes_of(synthetic.as_data(seen, joints), LABELS)[2]
    for across, up, _ in (steered, unsteered):
        assert (int(across[-1]) - int(up[-1])) % 2


def test_the_avoiding_task_is_drawn_from_above(real_files):
    data = unbraid.read(real_files / "avoiding-human.npz")
    routes = np.unique(data.metadata["episode_mode"], return_inverse=True)[1]
    across, up, is_position = axes_of(data, routes)
    assert (across[-1], up[-1], is_position) == ("0", "1", True)


def test_ids_are_neither_scored_nor_averaged(game):
    players = Players.of(pages.run_of(game, LABELS).styles, np.arange(60), game.metadata)
    assert (players.column, players.sizes) == ("player", [7, 2, 1])
    tables, agreement = metadata_tables(game, LABELS, NAMES, players.column)
    assert {table.title: [row[0] for row in table.rows] for table in tables} == {
        "Means": ["meta_ping"],
        "Columns with many values": ["match_id"],
    }
    assert agreement is None


def test_players_with_several_styles_are_counted_and_group_is_suggested(game):
    styles = pages.run_of(game, np.where(np.arange(60) == 0, 1, LABELS)).styles
    told = unquote(Players.of(styles, np.arange(60), game.metadata).describe("episode"))
    assert "9 keep to one style and 1 " in told
    assert "--group player" in told


def test_the_tree_names_both_sides_of_each_split_and_its_kind():
    assert [unquote(level.sentence) for level in levels_of(TREE, NAMES)[1:]] == [
        "Splits left and right from gunner: they act differently. The logs show this clearly.",
        "Splits left from right: they end elsewhere. The logs show this clearly.",
        "Splits 57% of left from 43% of left. Any difference between them may be chance.",
    ]


def test_no_two_of_many_styles_share_a_colour():
    assert len(set(map(colour_of, range(200)))) == 200


def test_one_style_has_a_page_without_others(game):
    one = np.zeros(60, int)
    tree = replace(TREE, leaves=one, ancestors=np.zeros((1, 1), int), splits=())
    page = pages.html_of(pages.run_of(game, one, tree=tree), game)
    assert "(the others" not in page
    assert 'id="tree"' not in page


def test_a_run_from_before_trees_and_groups_gets_a_report():
    run, rng = unbraid.load(pages.RUNS / "version-4-switching"), np.random.default_rng(0)
    page = pages.html_of(run, synthetic.as_data(*rng.normal(size=(2, 12, 200, 3))))
    assert 'id="timelines"' in page
    assert "A typical segment" in page
    assert 'id="tree"' not in page
    assert 'id="players"' not in page
